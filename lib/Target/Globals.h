//===- Globals.h - Weights and state in an artifact -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_GLOBALS_H
#define MONOGRAPH_LIB_TARGET_GLOBALS_H

#include "monograph/Program/Safetensors.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

#include <deque>

namespace monograph {

std::unique_ptr<fb::TensorTypeT> serializeType(mlir::Type type,
                                               bool isUnsigned = false);

/// The contents of the globals that have them in the IR.
class EmbeddedTensors {
public:
  /// Adds the contents of `global`, unless they come from the caller.
  mlir::LogicalResult add(mlir::ml_program::GlobalOp global);

  /// They point into this object and into the IR.
  const std::vector<NamedTensor> &get() const { return tensors; }

private:
  std::vector<NamedTensor> tensors;
  std::deque<std::vector<uint8_t>> expanded;
  size_t expandedBytes = 0;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_GLOBALS_H
