//===- Rewrites.h - Small rewrites on tensors -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_REWRITES_H
#define MONOGRAPH_TRANSFORMS_REWRITES_H

#include "monograph/Transforms/StageBuilder.h"

namespace monograph {

/// Annotates `op` with `pool` if it may allocate and names no pool yet.
void inheritPool(mlir::Operation *op, mlir::FlatSymbolRefAttr pool);

/// Returns `tensor` in another shape, which takes an op only if it differs.
mlir::Value createReshape(mlir::OpBuilder &builder, mlir::Location location,
                          mlir::Value tensor, llvm::ArrayRef<int64_t> shape);

/// Returns a tensor whose every element is `element`.
mlir::Value createSplat(mlir::OpBuilder &builder, mlir::Location location,
                        mlir::TypedAttr element, llvm::ArrayRef<int64_t> shape);

/// Returns the constant that a map fills `tensor` with, if there is one.
mlir::TypedAttr getSplatElement(mlir::Value tensor);

/// Makes `stage` use a constant wherever it would load from a splat.
void foldSplatLoads(StageBuilder &stage);

/// Makes `stage` compute the elements of the maps that `filter` accepts, and
/// not load them, as far back as keeps its body of a modest size.
void inlineMaps(StageBuilder &stage, std::function<bool(MapOp)> filter = {});

/// Builds the body of `stage` anew, folded and without dead code.
void rebuildBody(StageOp stage);

/// Returns a copy of `op` that has other results, and moves the regions to it.
mlir::Operation *cloneWithResults(mlir::Operation *op, mlir::TypeRange types);

/// Returns true if a stage or a scalar op holds a check, or a loop that can
/// pass the trip limit.
bool canFault(mlir::Operation *op);

inline bool isBranchOrLoop(mlir::Operation *op) {
  return llvm::isa<CondOp, SwitchOp, WhileOp>(op);
}

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_REWRITES_H
