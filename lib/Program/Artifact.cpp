//===- Artifact.cpp - The .mgx container ----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Program/Artifact.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>

#define XXH_INLINE_ALL
#include <xxhash.h>

using namespace monograph;

static_assert(std::endian::native == std::endian::little);

/// Like PNG's, it shows a transfer that rewrote line ends or high bits.
static constexpr std::array<uint8_t, 8> magic = {0x89, 'M',  'G',  'X',
                                                 '\r', '\n', 0x1a, '\n'};
static constexpr uint64_t sectionAlignment = 64;

namespace {
struct Header {
  std::array<uint8_t, 8> magic;
  uint64_t version;
  /// XXH3 of all that follows this field.
  uint64_t checksum;
  uint64_t programSize;
  uint64_t tensorsSize;
  std::array<uint64_t, 3> reserved;
};
} // namespace
static_assert(sizeof(Header) == sectionAlignment);

static constexpr size_t checkedOffset = offsetof(Header, programSize);

static uint64_t getPadding(uint64_t size) { return -size % sectionAlignment; }

static Bytes asBytes(const void *data, size_t size) {
  return {static_cast<const uint8_t *>(data), size};
}

void monograph::writeArtifact(Bytes program, std::vector<NamedTensor> tensors,
                              const std::function<void(Bytes)> &sink) {
  static constexpr std::array<uint8_t, sectionAlignment> zeros = {};
  std::string index = tensors.empty() ? "" : layOutSafetensors(tensors);
  Header header = {magic, artifactVersion, 0, program.size(), index.size(), {}};
  std::vector<Bytes> pieces = {program,
                               Bytes(zeros).first(getPadding(program.size())),
                               asBytes(index.data(), index.size())};
  for (const NamedTensor &tensor : tensors) {
    pieces.push_back(tensor.bytes);
    header.tensorsSize += tensor.bytes.size();
  }
  std::erase_if(pieces, [](Bytes piece) { return piece.empty(); });

  Bytes headerBytes = asBytes(&header, sizeof header);
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  XXH3_64bits_update(&hash, &headerBytes[checkedOffset],
                     sizeof header - checkedOffset);
  for (Bytes piece : pieces)
    XXH3_64bits_update(&hash, piece.data(), piece.size());
  header.checksum = XXH3_64bits_digest(&hash);

  sink(headerBytes);
  for (Bytes piece : pieces)
    sink(piece);
}

static std::optional<std::string> findTensorError(const ArtifactParts &parts) {
  std::map<std::string_view, const fb::TensorType *> types;
  for (const fb::Global *global :
       Items(fb::GetProgram(parts.program.data())->globals()))
    types[view(global->name())] = global->type();
  for (const NamedTensor &tensor : parts.tensors) {
    auto found = types.find(tensor.name);
    if (found == types.end())
      return "tensor '" + tensor.name + "' belongs to no global";
    std::string expected = formatType(*found->second);
    if (formatType(getName(tensor.element), tensor.shape) != expected)
      return "tensor '" + tensor.name + "' is not of type " + expected;
  }
  return std::nullopt;
}

std::optional<ArtifactParts> monograph::parseArtifact(Bytes file,
                                                      std::string &error) {
  auto fail = [&](const std::string &message) {
    error = message;
    return std::nullopt;
  };
  Bytes start = file.first(std::min(file.size(), magic.size()));
  if (file.empty() || !std::equal(start.begin(), start.end(), magic.begin()))
    return fail("this is not a Monograph artifact");
  Header header;
  if (file.size() < sizeof header)
    return fail("the artifact is cut short in its header");
  std::memcpy(&header, file.data(), sizeof header);
  if (header.version > artifactVersion)
    return fail("the artifact has format version " +
                std::to_string(header.version) + ", and this runtime reads " +
                "up to version " + std::to_string(artifactVersion) +
                "; use a newer Monograph");
  if (header.version == 0 || header.programSize > maxByteSize ||
      header.tensorsSize > maxByteSize)
    return fail("the artifact's header is damaged");

  uint64_t tensorsOffset =
      sizeof header + header.programSize + getPadding(header.programSize);
  uint64_t size = tensorsOffset + header.tensorsSize;
  if (file.size() != size)
    return fail(std::string("the artifact is ") +
                (file.size() < size ? "cut short" : "damaged") + ": it has " +
                std::to_string(file.size()) + " bytes, and should have " +
                std::to_string(size));
  if (XXH3_64bits(&file[checkedOffset], size - checkedOffset) !=
      header.checksum)
    return fail("the artifact is damaged: its checksum does not match");

  const std::string invalid = "the artifact is not valid: ";
  ArtifactParts parts = {
      file.subspan(sizeof header, header.programSize), {}, header.checksum};
  if (auto message = findProgramError(parts.program))
    return fail(invalid + *message);
  if (header.tensorsSize == 0)
    return parts;
  auto index = parseSafetensors(file.subspan(tensorsOffset), error);
  if (!index)
    return fail(invalid + "in its tensor section, " + error);
  parts.tensors = std::move(index->tensors);
  if (auto message = findTensorError(parts))
    return fail(invalid + *message);
  return parts;
}
