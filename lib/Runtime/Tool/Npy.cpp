//===- Npy.cpp - NumPy's .npy format --------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A file is a magic string, a version, the length of a header, the header as a
// Python dictionary, and the elements.
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Tensor.h"
#include "monograph/Runtime/Tool.h"

#include <algorithm>
#include <charconv>

using namespace monograph;
using namespace monograph::runtime;

static constexpr std::string_view magic = "\x93NUMPY";

/// Those of bf16 and of the 8-bit floats are what ml_dtypes writes.
static constexpr std::string_view typeCodes[] = {"b1", "i1", "i2", "i4", "i8",
                                                 "f2", "V2", "f4", "f8", "u1",
                                                 "V1", "f1", "u2", "u4", "u8"};
static_assert(std::size(typeCodes) == size_t(fb::ElementType::MAX) + 1);

namespace {
struct Header {
  std::optional<std::string_view> type;
  std::optional<bool> isFortranOrder;
  std::optional<std::vector<int64_t>> shape;
};

class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : text(text) {}

  Header parse() {
    Header header;
    expect("{");
    parseList("}", [&] {
      std::string_view key = parseString();
      expect(":");
      if (key == "descr")
        header.type = parseString();
      else if (key == "fortran_order")
        header.isFortranOrder = parseBoolean();
      else if (key == "shape")
        header.shape = parseShape();
      else
        reject();
    });
    if (!header.type || !header.isFortranOrder || !header.shape)
      reject();
    return header;
  }

private:
  [[noreturn]] static void reject() {
    fail(MG_INVALID_FILE,
         "its header does not describe a plain array of numbers");
  }

  void skipSpaces() {
    text.remove_prefix(
        std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  }

  bool consume(std::string_view token) {
    skipSpaces();
    if (!text.starts_with(token))
      return false;
    text.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!consume(token))
      reject();
  }

  template <typename ParseItem>
  void parseList(std::string_view end, ParseItem parseItem) {
    while (!consume(end)) {
      parseItem();
      if (!consume(","))
        return expect(end);
    }
  }

  std::string_view parseString() {
    std::string_view quote = consume("\"") ? "\"" : (expect("'"), "'");
    std::string_view string = text.substr(0, text.find(quote));
    text.remove_prefix(string.size());
    expect(quote);
    return string;
  }

  bool parseBoolean() {
    if (consume("True"))
      return true;
    expect("False");
    return false;
  }

  std::vector<int64_t> parseShape() {
    std::vector<int64_t> shape;
    expect("(");
    parseList(")", [&] {
      auto [end, error] = std::from_chars(
          text.data(), text.data() + text.size(), shape.emplace_back());
      if (error != std::errc())
        reject();
      text.remove_prefix(end - text.data());
      consume("L"); // Python 2 wrote one.
    });
    return shape;
  }

  std::string_view text;
};
} // namespace

/// Returns the header's text, and leaves the elements in `file`.
static std::string_view takeHeader(Bytes &file) {
  auto take = [&](size_t size) {
    if (size > file.size())
      fail(MG_INVALID_FILE,
           "it is not a .npy file, or its header is cut short");
    std::string_view taken(reinterpret_cast<const char *>(file.data()), size);
    file = file.subspan(size);
    return taken;
  };
  if (take(magic.size()) != magic)
    fail(MG_INVALID_FILE, "it is not a .npy file");
  int version = uint8_t(take(2)[0]);
  if (version < 1 || version > 3)
    fail(MG_INVALID_FILE, "it has .npy version ", version, ", not 1, 2 or 3");
  size_t length = 0, shift = 0;
  for (uint8_t byte : take(version == 1 ? 2 : 4))
    length |= size_t(byte) << 8 * shift++;
  return take(length);
}

HostTensor runtime::parseNpy(Bytes file) {
  Header header = HeaderParser(takeHeader(file)).parse();
  std::string_view code = *header.type;
  bool isBigEndian = code.starts_with('>');
  code.remove_prefix(code.find_first_of("<>|=") == 0);
  const auto *known =
      std::find(std::begin(typeCodes), std::end(typeCodes), code);
  if (known == std::end(typeCodes))
    fail(MG_INVALID_FILE, "its type '", *header.type,
         "' is not a boolean, a signed integer, a uint8 or a float");
  auto element = fb::ElementType(known - typeCodes);
  const std::vector<int64_t> &shape = *header.shape;
  if (getByteSize(element, shape) != file.size())
    fail(MG_INVALID_FILE, "its ", file.size(),
         " bytes of data do not fit its type, ",
         formatType(getName(element), shape));

  DLTensor stored = makeTensor(element, shape, {kDLCPU, 0}, file.data());
  std::vector<int64_t> strides = {1};
  for (int64_t extent : shape)
    strides.push_back(strides.back() * extent);
  if (*header.isFortranOrder)
    stored.strides = strides.data();
  SharedBytes dense = download(stored);

  HostTensor tensor(element, shape);
  std::copy(dense.bytes.begin(), dense.bytes.end(), tensor.bytes.begin());
  size_t width = getByteWidth(element);
  for (auto at = tensor.bytes.begin(); isBigEndian && at != tensor.bytes.end();
       at += width)
    std::reverse(at, at + width);
  if (element == fb::ElementType::I1)
    for (uint8_t &byte : tensor.bytes)
      byte = byte != 0;
  return tensor;
}

void runtime::writeNpy(const HostTensor &tensor, const Sink &sink) {
  std::string header =
      concat("{'descr': '", getByteWidth(tensor.element) == 1 ? '|' : '<',
             typeCodes[size_t(tensor.element)],
             "', 'fortran_order': False, 'shape': (");
  for (int64_t extent : tensor.shape)
    header += concat(extent, ',');
  header += ")}";
  constexpr size_t prefixSize = magic.size() + 4, alignment = 64;
  header.append(-(prefixSize + header.size() + 1) % alignment, ' ') += '\n';

  std::string start = concat(magic, char(1), char(0), char(header.size() % 256),
                             char(header.size() / 256), header);
  sink({reinterpret_cast<const uint8_t *>(start.data()), start.size()});
  sink(tensor.bytes);
}
