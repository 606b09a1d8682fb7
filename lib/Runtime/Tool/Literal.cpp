//===- Literal.cpp - Tensors on the command line --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Float8.h"
#include "monograph/Runtime/BFloat16.h"
#include "monograph/Runtime/Error.h"
#include "monograph/Runtime/Tool.h"

#include <array>
#include <charconv>
#include <cstring>
#include <limits>
#include <unistd.h>

using namespace monograph;
using namespace monograph::runtime;

HostTensor::HostTensor(fb::ElementType element, std::vector<int64_t> extents)
    : element(element), shape(std::move(extents)) {
  std::optional<uint64_t> size = getByteSize(element, shape);
  if (!size ||
      *size / sysconf(_SC_PAGESIZE) > uint64_t(sysconf(_SC_PHYS_PAGES)))
    fail(MG_INVALID_ARGUMENT, "a tensor of ",
         formatType(getName(element), shape), " is too large");
  bytes.resize(*size);
}

/// Calls `action` with a value of the C++ type that stores the element.
template <typename Action>
static void dispatch(fb::ElementType element, Action action) {
  switch (element) {
  case fb::ElementType::I1:
  case fb::ElementType::U8:
    return action(uint8_t());
  case fb::ElementType::U16:
    return action(uint16_t());
  case fb::ElementType::U32:
    return action(uint32_t());
  case fb::ElementType::U64:
    return action(uint64_t());
  case fb::ElementType::I8:
    return action(int8_t());
  case fb::ElementType::I16:
    return action(int16_t());
  case fb::ElementType::I32:
    return action(int32_t());
  case fb::ElementType::I64:
    return action(int64_t());
  case fb::ElementType::F8E4M3FN:
    return action(Float8E4M3FN());
  case fb::ElementType::F8E5M2:
    return action(Float8E5M2());
  case fb::ElementType::F16:
    return action(_Float16());
  case fb::ElementType::BF16:
    return action(BFloat16());
  case fb::ElementType::F32:
    return action(float());
  case fb::ElementType::F64:
    return action(double());
  }
}

/// The type that text is read into and written from.
template <typename T>
using Wide =
    std::conditional_t<std::is_integral_v<T> || sizeof(T) >= 4, T, float>;

static std::string_view trim(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

static std::vector<std::string_view> split(std::string_view text,
                                           char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(trim(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  parts.push_back(trim(text));
  return parts;
}

template <typename T>
static std::optional<T> parseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-"))
    text.remove_prefix(1);
  T value;
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    return std::nullopt;
  return value;
}

template <typename T>
static std::optional<T> parseValue(std::string_view text,
                                   fb::ElementType element) {
  if (element == fb::ElementType::I1) {
    bool isTrue = text == "1" || text == "true";
    if (!isTrue && text != "0" && text != "false")
      return std::nullopt;
    return T(isTrue);
  }
  if (auto value = parseNumber<Wide<T>>(text))
    return T(*value);
  // MLIR's integers have no sign, so 255 is an i8 as much as -1 is.
  if constexpr (std::is_integral_v<T>)
    if (auto value = parseNumber<std::make_unsigned_t<T>>(text))
      return T(*value);
  return std::nullopt;
}

static HostTensor parseType(std::string_view text) {
  std::vector<int64_t> shape;
  for (size_t end; !text.empty() && text[0] >= '0' && text[0] <= '9' &&
                   (end = text.find('x')) != std::string_view::npos;) {
    auto extent = parseNumber<int64_t>(text.substr(0, end));
    if (!extent)
      fail(MG_INVALID_ARGUMENT, '\'', text.substr(0, end), "' is not a size");
    shape.push_back(*extent);
    text.remove_prefix(end + 1);
  }
  std::string names;
  for (fb::ElementType element : fb::EnumValuesElementType()) {
    if (getName(element) == (text == "index" ? "i64" : text))
      return {element, std::move(shape)};
    names += concat(getName(element), ", ");
  }
  fail(MG_INVALID_ARGUMENT, '\'', text,
       "' is not an element type; the types are ", names, "and index");
}

HostTensor runtime::parseLiteral(std::string_view text) {
  size_t equals = text.find('=');
  if (equals == std::string_view::npos)
    fail(MG_INVALID_ARGUMENT,
         "expected a type and values, as in 2x2xf32=1,2,3,4, "
         "or a file, as in @x.npy");
  HostTensor tensor = parseType(trim(text.substr(0, equals)));
  std::vector<std::string_view> values = split(text.substr(equals + 1), ',');
  if (values.size() == 1 && values[0].empty())
    values.clear();
  size_t width = getByteWidth(tensor.element),
         count = tensor.bytes.size() / width;
  if (values.size() != count && (values.size() != 1 || count == 0))
    fail(MG_INVALID_ARGUMENT, "expected ", count, " values, got ",
         values.size());

  dispatch(tensor.element, [&]<typename T>(T) {
    std::optional<T> value;
    for (size_t i = 0; i < count; ++i) {
      if (i < values.size())
        value = parseValue<T>(values[i], tensor.element);
      if (!value)
        fail(MG_INVALID_ARGUMENT, '\'', values[i], "' is not a value of type ",
             getName(tensor.element));
      std::memcpy(&tensor.bytes[i * width], &*value, width);
    }
  });
  return tensor;
}

std::string runtime::formatLiteral(const HostTensor &tensor) {
  std::string text = formatType(getName(tensor.element), tensor.shape) + '=';
  dispatch(tensor.element, [&]<typename T>(T stored) {
    for (size_t at = 0; at < tensor.bytes.size(); at += sizeof stored) {
      std::memcpy(static_cast<void *>(&stored), &tensor.bytes[at],
                  sizeof stored);
      auto value = Wide<T>(stored);
      // The sign of a NaN differs between devices, and means nothing.
      if constexpr (!std::is_integral_v<T>)
        if (std::isnan(value))
          value = std::numeric_limits<Wide<T>>::quiet_NaN();
      std::array<char, 32> digits;
      text += at == 0 ? "" : ",";
      text.append(digits.data(),
                  std::to_chars(digits.begin(), digits.end(), value).ptr);
    }
  });
  return text;
}
