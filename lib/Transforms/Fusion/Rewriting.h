//===- Rewriting.h - Shared by the fusion passes ----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_FUSION_REWRITING_H
#define MONOGRAPH_LIB_TRANSFORMS_FUSION_REWRITING_H

#include "monograph/Transforms/StageBuilder.h"

namespace monograph {

/// Builds the body of `stage` again, with its loads going through `hook`.
void rebuildStage(StageOp stage,
                  llvm::function_ref<mlir::Value(
                      StageBuilder &, mlir::Value tensor, StageBuilder::Point)>
                      hook = nullptr);

/// Erases `op` if it is pure and nothing but dead reshapes uses it. Returns
/// true if it did.
bool eraseIfDead(mlir::Operation *op);

/// Returns the stages under `root`, in order.
llvm::SmallVector<StageOp> collectStages(mlir::Operation *root);

using Readers =
    llvm::MapVector<mlir::Operation *, llvm::SmallVector<LoadOp, 2>>;

/// Returns the loads of the results of `op`, by the stage that they are in.
Readers getReaders(mlir::Operation *op);

/// Returns `reader` if it is a plain map beside `producer`, of the same size
/// and in the same pool.
MapOp getFollower(mlir::Operation *reader, mlir::Operation *producer);

/// Returns true if nothing but loads uses the results of `op`.
inline bool isOnlyLoaded(mlir::Operation *op) {
  return llvm::all_of(op->getUsers(), llvm::IsaPred<LoadOp>);
}

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_FUSION_REWRITING_H
