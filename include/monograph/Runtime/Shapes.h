//===- Shapes.h - The shapes of one call ------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_SHAPES_H
#define MONOGRAPH_RUNTIME_SHAPES_H

#include "monograph/Runtime/Tensor.h"

namespace monograph::runtime {

using Tensors = std::span<const DLTensor>;

/// Names an input, or a result by its place after the inputs.
std::string describeArgument(const fb::Entry &entry, size_t index);

/// Returns true if a call of `entry` takes or gives a tensor whose shape
/// varies.
bool hasVaryingShapes(const fb::Entry &entry);

/// Writes a type with "?" for each extent that varies.
std::string formatType(const fb::Entry &entry, const fb::TensorType &type,
                       std::span<const int32_t> extents);

/// What the shapes of a call's inputs imply.
class Shapes {
public:
  /// Throws if the entry does not take such inputs. Their data is not needed.
  Shapes(const fb::Entry &entry, Tensors inputs);

  /// An extent that depends on data is its bound.
  std::vector<int64_t> getResultShape(size_t result) const;
  /// Returns what kernels find in the space of sizes.
  std::vector<int32_t> getSizes() const;

private:
  void checkInput(size_t index, const DLTensor &tensor) const;
  [[noreturn]] void refuse(const fb::Requirement &requirement,
                           Tensors inputs) const;

  const fb::Entry &entry;
  /// What each step gives.
  std::vector<int64_t> values;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_SHAPES_H
