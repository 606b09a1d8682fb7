//===- Schedule.h - How a kernel's work goes to threads ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_SCHEDULE_H
#define MONOGRAPH_LIB_TARGET_KERNEL_SCHEDULE_H

#include "monograph/Dialect/Ops.h"
#include "monograph/Target/Target.h"

namespace monograph {

constexpr int64_t warpSize = 32;

/// How the threads of a block cover its share of one stage. The block computes
/// its outputs in passes, and a reduction takes some steps in each pass.
struct Tiling {
  /// The outputs of one block, and the values that are reduced into each.
  int64_t numOutputs = 0, length = 1;
  /// The neighbouring points that a thread evaluates together.
  int64_t lanes = 1;
  /// Whether the lanes, and neighbouring threads, go along the reduced values
  /// and not along the outputs.
  bool isRowWise = false;
  /// The threads that share each output.
  int64_t teamSize = 1;
  int64_t outputsPerPass = 1, valuesPerStep = 1;
  /// The warps, or threads in different warps, that share each output.
  int64_t numParts = 1;
  int64_t unrolledPasses = 1, unrolledSteps = 1;

  int64_t getNumPasses() const {
    return llvm::divideCeil(numOutputs, outputsPerPass);
  }
  int64_t getNumSteps() const {
    return llvm::divideCeil(length, valuesPerStep);
  }
};

/// Returns how far to unroll `trips`, leaving few of the copies idle. It passes
/// `limit` only to do without a loop.
int64_t chooseUnrolling(int64_t trips, int64_t limit);

/// The part of a matrix product that a block computes.
struct Tile {

  int64_t height, width;
  /// The size of the whole matrix.
  int64_t numRows, numColumns;

  /// Returns the first row and column of a block's tile.
  std::pair<mlir::AffineExpr, mlir::AffineExpr>
  getCorner(mlir::AffineExpr block) const {
    int64_t numDown = llvm::divideCeil(numRows, height);
    return {block % numDown * height, block.floorDiv(numDown) * width};
  }
  /// Returns the row and column of one of a block's outputs.
  std::pair<mlir::AffineExpr, mlir::AffineExpr>
  getPlace(mlir::AffineExpr block, mlir::AffineExpr output) const {
    auto [row, column] = getCorner(block);
    return {row + output.floorDiv(width), column + output % width};
  }
  int64_t getNumBlocks() const {
    return llvm::divideCeil(numRows, height) *
           llvm::divideCeil(numColumns, width);
  }
  /// With rows this long, a warp's sums fall into different banks.
  int64_t getPaddedWidth() const { return width + 4; }
};

/// How a kernel's rows go to blocks.
struct Schedule {
  Schedule(KernelOp kernel, const Target &target);

  /// Returns the tiling of a stage in blocks of `numThreads`.
  Tiling getTiling(StageOp stage, int64_t numThreads) const;
  bool isReplicated(mlir::Operation *stage) const {
    return replicated.contains(stage);
  }
  /// Returns the outputs of `stage` that one block computes.
  int64_t getShare(StageOp stage) const;

  int64_t rows, rowsPerBlock = 1, numBlocks = 1;
  /// If set, the rows of a block are this tile and not a run.
  std::optional<Tile> tile;
  /// The size of block that suits the kernel best.
  int64_t preferredThreads = 1;
  /// See estimateWork.
  double work = 0;

private:
  void chooseRowsPerBlock(KernelOp kernel);
  bool chooseTile(KernelOp kernel);
  void chooseThreads(KernelOp kernel);

  bool hasThreads;
  llvm::SmallPtrSet<mlir::Operation *, 4> replicated;
};

/// Returns true if a later stage of the kernel reads `result`.
inline bool isReadInKernel(mlir::Value result) {
  return llvm::any_of(result.getUsers(), llvm::IsaPred<LoadOp>);
}

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_SCHEDULE_H
