//===- Reach.h - Which blocks touch which elements --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_REACH_H
#define MONOGRAPH_ANALYSIS_REACH_H

#include "monograph/Analysis/Schedule.h"

namespace monograph {

/// How the blocks of a resident node touch a buffer in one step.
struct Reach {
  static constexpr int64_t anywhere = 0;

  bool isOnlyFirstBlock() const { return slice == getNumElements(buffer); }
  int64_t getSliceBytes() const {
    return slice * getByteSize(mlir::getElementTypeOrSelf(buffer));
  }

  mlir::Value buffer;
  /// Each block keeps to its own run of this many elements, or goes `anywhere`.
  int64_t slice = anywhere;
  bool isWrite = false;
  /// Every block could write the whole for itself, and all would get the same.
  bool isRepeatable = false;
  /// A read may go this many elements past either end of the slice.
  int64_t halo = 0;
};

/// A run in a resident node of `numBlocks`.
class SharedRun {
public:
  SharedRun(RunOp run, KernelOp kernel, Grid grid, int64_t numBlocks)
      : run(run), kernel(kernel), grid(std::move(grid)), numBlocks(numBlocks) {}

  /// Returns true if every block does all of it, given the buffers of which
  /// each has a whole copy.
  bool isRepeated(const llvm::DenseSet<mlir::Value> &whole) const;
  /// Leaves out the buffers that have no elements.
  llvm::SmallVector<Reach> getReaches(bool isRepeated) const;

  mutable RunOp run;
  mutable KernelOp kernel;
  Grid grid;

private:
  Reach getReadReach(mlir::Value buffer, mlir::Value argument) const;
  std::optional<int64_t> findHalo(LoadOp load, int64_t slice) const;
  bool isRepeatable(StageOp writer) const;

  int64_t numBlocks;
};

/// Returns the buffers of which each block of `node` holds a whole copy.
llvm::DenseSet<mlir::Value> getWholeBuffers(ResidentOp node);

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_REACH_H
