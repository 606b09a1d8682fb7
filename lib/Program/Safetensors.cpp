//===- Safetensors.cpp - The safetensors format ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A file is a 64-bit length, that many bytes of JSON, and the tensors' bytes.
//
//===----------------------------------------------------------------------===//

#include "monograph/Program/Safetensors.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

using namespace monograph;
using nlohmann::json;

static constexpr uint64_t alignment = 64;
static constexpr uint64_t maxHeaderSize = 100'000'000;

static constexpr std::string_view typeNames[] = {
    "BOOL", "I8", "I16",     "I32",     "I64", "F16", "BF16", "F32",
    "F64",  "U8", "F8_E4M3", "F8_E5M2", "U16", "U32", "U64"};
static_assert(std::size(typeNames) == size_t(fb::ElementType::MAX) + 1);

static std::optional<std::vector<int64_t>> getNumbers(const json &object,
                                                      const char *key) {
  auto list = object.find(key);
  if (list == object.end() || !list->is_array())
    return std::nullopt;
  std::vector<int64_t> numbers;
  for (const json &item : *list) {
    if (!item.is_number_unsigned() || item.get<uint64_t>() > maxByteSize)
      return std::nullopt;
    numbers.push_back(item.get<int64_t>());
  }
  return numbers;
}

std::optional<SafetensorsIndex>
monograph::parseSafetensors(Bytes file, std::string &error) {
  auto fail = [&](const std::string &message) {
    error = message;
    return std::nullopt;
  };
  uint64_t headerSize = 0;
  if (file.size() < sizeof headerSize)
    return fail("it is too short to be a safetensors file");
  std::memcpy(&headerSize, file.data(), sizeof headerSize);
  file = file.subspan(sizeof headerSize);
  if (headerSize > std::min<uint64_t>(file.size(), maxHeaderSize))
    return fail("it is not a safetensors file, or its header is cut short");

  json header = json::parse(file.data(), file.data() + headerSize, nullptr,
                            /*allow_exceptions=*/false);
  if (!header.is_object())
    return fail("its header is not a JSON object");
  Bytes data = file.subspan(headerSize);

  SafetensorsIndex index;
  for (auto item = header.begin(); item != header.end(); ++item) {
    const std::string &name = item.key();
    if (name == "__metadata__")
      continue;
    auto type = item->find("dtype");
    auto shape = getNumbers(*item, "shape");
    auto range = getNumbers(*item, "data_offsets");
    if (type == item->end() || !type->is_string() || !shape || !range ||
        range->size() != 2)
      return fail("tensor '" + name + "' has no valid dtype, shape or offsets");

    uint64_t begin = range->front(), end = range->back();
    if (begin > end || end > data.size())
      return fail("tensor '" + name + "' lies outside the file");
    const auto *known = std::find(std::begin(typeNames), std::end(typeNames),
                                  type->get_ref<const std::string &>());
    if (known == std::end(typeNames)) {
      index.unusable[name] = *type;
      continue;
    }
    auto element = fb::ElementType(known - typeNames);
    if (getByteSize(element, *shape) != end - begin)
      return fail("the size of tensor '" + name + "' does not fit its shape");
    index.tensors.push_back(
        {name, element, *shape, data.subspan(begin, end - begin)});
  }
  return index;
}

std::string monograph::layOutSafetensors(std::vector<NamedTensor> &tensors) {
  auto rank = [](const NamedTensor &tensor) {
    return std::pair(alignment / std::gcd(tensor.bytes.size(), alignment),
                     std::string_view(tensor.name));
  };
  std::sort(tensors.begin(), tensors.end(),
            [&](const auto &a, const auto &b) { return rank(a) < rank(b); });

  json header = json::object();
  uint64_t offset = 0;
  for (const NamedTensor &tensor : tensors) {
    header[tensor.name] = {
        {"dtype", typeNames[size_t(tensor.element)]},
        {"shape", tensor.shape},
        {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text =
      header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append(-(sizeof(uint64_t) + text.size()) % alignment, ' ');
  uint64_t size = text.size();
  return std::string(reinterpret_cast<const char *>(&size), sizeof size) + text;
}
