//===- Timeline.h - A line of time through a function -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_TIMELINE_H
#define MONOGRAPH_ANALYSIS_TIMELINE_H

#include "monograph/Planner/Buffer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph {

/// The times of an op, from its first. A branch, a loop or a call has these
/// three on entry, then its bodies, and then three more on exit.
enum Moment : int64_t { Before, During, After, NumMoments };

/// How an op runs its regions or its callee.
enum class Flow { None, Branch, Loop, Call };

Flow getFlow(mlir::Operation *op);

/// Returns true for tensors and buffers. Scalars take no memory.
inline bool holdsMemory(mlir::Value value) {
  return llvm::isa<mlir::TensorType, mlir::BaseMemRefType>(value.getType());
}

/// Gives times to the ops of functions, each counted from the start of its own
/// function, and finds when single values are live. It knows nothing of
/// aliases.
class Timeline {
public:
  /// Numbers `function` and all that it calls.
  llvm::LogicalResult addFunction(mlir::func::FuncOp function);

  /// Returns the times of a function or an op, with all that is nested in it.
  /// Ops that only declare memory, or only work on scalars, have none.
  std::optional<planner::Interval> getTime(mlir::Operation *op) const;

  /// Returns the function that `call` runs.
  mlir::func::FuncOp getCallee(mlir::Operation *call);

  /// Returns the ops with a time that take `value`, or hold an op that does but
  /// do not steer it.
  llvm::SmallVector<mlir::Operation *> getUsers(mlir::Value value) const;

  /// Returns the times at which `value` holds something that is still needed.
  llvm::SmallVector<planner::Interval> getLiveTimes(mlir::Value value) const;

private:
  llvm::LogicalResult addRegion(mlir::Region &region, int64_t &now);
  llvm::LogicalResult addOp(mlir::Operation *op, int64_t &now);

  void addLiveTimes(mlir::Block &block,
                    llvm::ArrayRef<mlir::Operation *> accesses,
                    std::optional<int64_t> liveSince, bool isLiveOut,
                    llvm::SmallVectorImpl<planner::Interval> &live) const;
  void addLiveTimes(mlir::Operation *op,
                    llvm::ArrayRef<mlir::Operation *> accesses, bool isLiveIn,
                    bool isLiveOut,
                    llvm::SmallVectorImpl<planner::Interval> &live) const;

  llvm::DenseMap<mlir::Operation *, planner::Interval> opTimes;
  llvm::DenseMap<mlir::Block *, planner::Interval> blockTimes;
  /// Neighbouring IF nodes of which at most one runs, and the list that each is
  /// in.
  std::vector<llvm::SmallVector<mlir::Operation *, 2>> pairedBranches;
  llvm::DenseMap<mlir::Operation *, size_t> branchOf;
  llvm::SmallPtrSet<mlir::Operation *, 8> unfinishedFunctions;
  mlir::SymbolTableCollection symbols;
};

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_TIMELINE_H
