//===- Types.cpp - Element and tensor types -------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Program/Types.h"

#include <algorithm>
#include <iterator>

using namespace monograph;

namespace {
struct ElementInfo {
  std::string_view name;
  size_t width;
};
} // namespace

static constexpr ElementInfo elements[] = {
    {"i1", 1},       {"i8", 1},     {"i16", 2},  {"i32", 4},  {"i64", 8},
    {"f16", 2},      {"bf16", 2},   {"f32", 4},  {"f64", 8},  {"ui8", 1},
    {"f8E4M3FN", 1}, {"f8E5M2", 1}, {"ui16", 2}, {"ui32", 4}, {"ui64", 8}};
static_assert(std::size(elements) == size_t(fb::ElementType::MAX) + 1);

size_t monograph::getByteWidth(fb::ElementType element) {
  return elements[size_t(element)].width;
}

bool monograph::isFloat(fb::ElementType element) {
  return element >= fb::ElementType::F16 && element <= fb::ElementType::F64;
}

std::string_view monograph::getName(fb::ElementType element) {
  return elements[size_t(element)].name;
}

std::optional<uint64_t> monograph::getByteSize(fb::ElementType element,
                                               Shape shape) {
  if (element > fb::ElementType::MAX || shape.size() > maxRank)
    return std::nullopt;
  // Empty dimensions are left out, so that no stride overflows either.
  uint64_t size = getByteWidth(element);
  for (int64_t extent : shape)
    if (extent < 0 ||
        __builtin_mul_overflow(size, std::max<int64_t>(extent, 1), &size) ||
        size > maxByteSize)
      return std::nullopt;
  return std::count(shape.begin(), shape.end(), 0) ? 0 : size;
}

uint64_t monograph::getByteSize(const fb::TensorType &type) {
  return *getByteSize(type.element(), view(type.shape()));
}

size_t monograph::countMeasured(const fb::Entry &entry) {
  size_t count = 0;
  for (const fb::Result *result : Items(entry.results()))
    count += std::ranges::count(view(result->extents()), -1);
  return count;
}

std::string monograph::formatType(std::string_view element, Shape shape) {
  std::string text;
  for (int64_t extent : shape)
    text += std::to_string(extent) + 'x';
  return text += element;
}

std::string monograph::formatType(const fb::TensorType &type) {
  return formatType(getName(type.element()), view(type.shape()));
}

std::string monograph::formatCheck(std::string_view location,
                                   std::string_view message, int64_t value) {
  std::string text(message);
  for (size_t at; (at = text.find("{}")) != std::string::npos;)
    text.replace(at, 2, std::to_string(value));
  return location.empty() ? text : std::string(location) + ": " + text;
}
