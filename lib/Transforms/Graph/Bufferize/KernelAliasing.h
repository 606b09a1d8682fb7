//===- KernelAliasing.h - What a kernel can do in place ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_KERNELALIASING_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_KERNELALIASING_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// Says which of a dispatch's operands and results may, or must, be one buffer.
class KernelAliasing {
public:
  explicit KernelAliasing(const mlir::SymbolTable &symbols)
      : symbols(symbols) {}

  /// Gives a kernel that also loads from a scatter's destination a second
  /// argument for those loads, so that the two can be in different buffers.
  /// Reports an error if a scatter is not from an argument to a result.
  llvm::LogicalResult separateDestinations(mlir::ModuleOp module);

  /// Returns the operand that `result` is an update of, if any.
  mlir::OpOperand *getDestination(mlir::Value result) const;

  /// Returns true if the op that makes `result` can write it over `operand`.
  bool canOverwrite(mlir::OpOperand &operand, mlir::OpResult result);

private:
  KernelOp getKernel(DispatchOp dispatch) const {
    return symbols.lookup<KernelOp>(dispatch.getKernelAttr().getAttr());
  }

  const mlir::SymbolTable &symbols;
  /// For a kernel's argument and a value that it yields.
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, bool> answers;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_KERNELALIASING_H
