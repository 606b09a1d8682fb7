//===- ReductionEmitter.h - One reduction in one block ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_REDUCTIONEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_REDUCTIONEMITTER_H

#include "RunEmitter.h"

namespace monograph {

/// Each thread combines its values, then each warp its threads' by shuffles,
/// and then the block its warps' through shared memory.
class ReductionEmitter {
public:
  ReductionEmitter(RunEmitter &run, ReduceOp reduce, const Tiling &tiling);

  void emit();

private:
  using Values = RunEmitter::Values;

  mlir::Value combine(mlir::Value a, mlir::Value b);
  mlir::Value combineAll(Values values);
  /// Adds one step's values for an output to its accumulators.
  void accumulate(mlir::AffineExpr output, mlir::AffineExpr step,
                  llvm::MutableArrayRef<mlir::Value> accumulators);
  /// Returns this thread's part of each of its outputs in some passes.
  Values combineInThread(llvm::ArrayRef<mlir::AffineExpr> outputs);
  mlir::Value shuffle(mlir::Value value, int64_t mask);
  void combineInWarp(Values &values);
  mlir::Value combineAndDeal(Values values);
  void combineInBlock(llvm::ArrayRef<mlir::AffineExpr> outputs,
                      mlir::ValueRange values);
  void deliver(mlir::AffineExpr output, Values values, mlir::Value isWriter);

  RunEmitter &run;
  KernelBuilder &builder;
  Indexer &indexer;
  ReduceOp reduce;
  const Tiling &tiling;
  /// The type of the result's elements, and that of the accumulators.
  mlir::Type element, wide;
  /// The outputs that a thread has in each pass.
  int64_t width;
  int64_t numTeams;
  /// The thread's team, and its place in that team.
  mlir::AffineExpr team, member;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_REDUCTIONEMITTER_H
