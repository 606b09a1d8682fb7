//===- Types.h - Element and tensor types -----------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PROGRAM_TYPES_H
#define MONOGRAPH_PROGRAM_TYPES_H

#include "monograph/Program/Program_generated.h"

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace monograph {

using Bytes = std::span<const uint8_t>;
using Shape = std::span<const int64_t>;

/// No tensor or arena is larger, so sums of a few sizes cannot overflow.
inline constexpr uint64_t maxByteSize = uint64_t(1) << 48;
inline constexpr size_t maxRank = 64;

/// Views a vector of the schema. An absent one is empty.
template <typename T>
std::span<const T> view(const flatbuffers::Vector<T> *v) {
  return v ? std::span<const T>(v->data(), v->size()) : std::span<const T>();
}

inline std::string_view view(const flatbuffers::String *text) {
  return text ? std::string_view(text->c_str(), text->size()) : "";
}

/// A range over a vector of tables or structs. An absent one is empty.
template <typename T>
class Items {
public:
  using Vector = flatbuffers::Vector<T>;
  using Iterator = typename Vector::const_iterator;

  explicit Items(const Vector *vector) : vector(vector) {}
  uint32_t size() const { return vector ? vector->size() : 0; }
  auto operator[](uint32_t index) const { return vector->Get(index); }
  Iterator begin() const { return vector ? vector->begin() : Iterator(); }
  Iterator end() const { return vector ? vector->end() : Iterator(); }

private:
  const Vector *vector;
};

size_t getByteWidth(fb::ElementType element);
/// Floats of 8 bits, which are only stored, do not count.
bool isFloat(fb::ElementType element);

/// The name that MLIR gives the type, such as "bf16".
std::string_view getName(fb::ElementType element);

/// The size of a dense tensor, unless its shape is negative or too large.
std::optional<uint64_t> getByteSize(fb::ElementType element, Shape shape);

/// The size of a tensor whose type has been validated.
uint64_t getByteSize(const fb::TensorType &type);

/// Counts the extents of an entry's results that depend on data.
size_t countMeasured(const fb::Entry &entry);

/// Writes a type as "2x3xf32", or as "f32" if it has no dimensions.
std::string formatType(std::string_view element, Shape shape);
std::string formatType(const fb::TensorType &type);

/// Writes the message of a failed check, with `value` in place of each "{}".
std::string formatCheck(std::string_view location, std::string_view message,
                        int64_t value);

} // namespace monograph

#endif // MONOGRAPH_PROGRAM_TYPES_H
