//===- Schedule.h - What a kernel's attributes mean -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_SCHEDULE_H
#define MONOGRAPH_ANALYSIS_SCHEDULE_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// How the threads of a block cover its share of one stage: an `mg.tiling`, and
/// what follows from it.
struct Tiling {
  Tiling(TilingAttr attribute, int64_t numOutputs, int64_t length,
         int64_t numThreads, bool isReduction);

  int64_t getNumPasses() const {
    return llvm::divideCeil(numOutputs, outputsPerPass);
  }
  int64_t getNumSteps() const {
    return llvm::divideCeil(length, valuesPerStep);
  }
  /// Returns the outputs of a map that one team takes, or the block if none.
  int64_t getRunLength() const { return getNumPasses() * passStride; }

  /// The outputs of one block, and the values that are reduced into each.
  int64_t numOutputs, length;
  int64_t lanes;
  bool isRowWise;
  int64_t teamSize;
  int64_t unrolledPasses, unrolledSteps;
  bool streams;
  int64_t outputsPerPass, valuesPerStep;
  /// How far a thread's outputs in one pass are from those in the next.
  int64_t passStride;
  /// The warps, or threads in different warps, that share each output.
  int64_t numParts;
};

/// The part of a matrix product that a block computes.
struct Tile {
  /// Returns which matrix of the batch a block's tile is in.
  mlir::AffineExpr getMatrix(mlir::AffineExpr block) const {
    return block % numMatrices;
  }
  /// Returns the first row and column of a block's tile.
  std::pair<mlir::AffineExpr, mlir::AffineExpr>
  getCorner(mlir::AffineExpr block) const {
    int64_t numDown = llvm::divideCeil(numRows, height);
    block = block.floorDiv(numMatrices);
    return {block % numDown * height, block.floorDiv(numDown) * width};
  }
  /// Returns the row and column of one of a block's outputs.
  std::pair<mlir::AffineExpr, mlir::AffineExpr>
  getPlace(mlir::AffineExpr block, mlir::AffineExpr output) const {
    auto [row, column] = getCorner(block);
    return {row + output.floorDiv(width), column + output % width};
  }
  int64_t getNumBlocks() const {
    return numMatrices * llvm::divideCeil(numRows, height) *
           llvm::divideCeil(numColumns, width);
  }
  bool operator==(const Tile &) const = default;
  /// With rows this long, a warp's sums fall into different banks.
  int64_t getPaddedWidth() const { return width + 4; }

  int64_t height, width;
  /// The size of the whole result.
  int64_t numMatrices, numRows, numColumns;
};

/// How a kernel's rows go to blocks: an `mg.grid`, and what follows from it. If
/// the grid has a tile, `matchTiledKernel` must hold.
struct Grid {
  Grid(KernelOp kernel, GridAttr attribute);
  explicit Grid(KernelOp kernel)
      : Grid(kernel, getAnnotation<GridAttr>(kernel)) {}

  bool isReplicated(mlir::Operation *stage) const {
    return replicated.contains(stage);
  }
  bool isTiled(mlir::Operation *stage) const {
    return tile && !isReplicated(stage);
  }
  /// Returns the outputs of `stage` that one block computes.
  int64_t getShare(StageOp stage) const;

  Tiling getTiling(StageOp stage, TilingAttr attribute) const;
  Tiling getTiling(StageOp stage) const {
    return getTiling(stage, getAnnotation<TilingAttr>(stage));
  }
  /// Returns true if each thread that needs `load` of an earlier stage's result
  /// has computed those elements itself, given the two stages' tilings.
  bool staysInThread(LoadOp load, TilingAttr reading, TilingAttr writing) const;
  /// Returns the shared memory that a stage's result needs, if any.
  int64_t getResultBytes(mlir::Value result) const;
  /// Returns the shared memory that the warps of a stage meet in, if any.
  int64_t getScratchBytes(StageOp stage, const Tiling &tiling) const;

  int64_t rows, rowsPerBlock, numBlocks, numThreads, hoistedBytes;
  /// If set, the rows of a block are this tile and not a run.
  std::optional<Tile> tile;

private:
  llvm::SmallPtrSet<mlir::Operation *, 4> replicated;
};

/// Returns the stages of `kernel` that are not replicated.
llvm::SmallVector<StageOp> getSplitStages(KernelOp kernel);

/// Returns the first kernel or stage that is run and lacks a part of its
/// schedule, if any.
mlir::Operation *findUnscheduled(mlir::ModuleOp module);

/// Returns true if the module runs kernels, and all have whole schedules.
bool isScheduled(mlir::ModuleOp module);

/// Returns the shared memory of each block of a scheduled kernel.
int64_t getSharedBytes(KernelOp kernel);

/// Returns the buffers whose addresses a scheduled resident node needs: all
/// that its runs and signals use, but for those of its own that it holds on
/// chip. Its own come first, and otherwise they are in order of first use.
llvm::SmallVector<mlir::Value> getArguments(ResidentOp node);

/// A resident node's shared memory starts with its copy of the status. What its
/// kernels use follows, and then the buffers that it holds.
constexpr int64_t residentHeaderBytes = 16;
/// Returns the shared memory that its kernels leave for the buffers it holds.
inline int64_t getReservedHoldingBytes(const Target &target) {
  return target.getSharedBudget() / 4;
}
/// Returns the most blocks that are sure to run at once in a resident node.
inline int64_t getMaxBlocks(Scope scope, const Target &target) {
  if (scope == Scope::Block || !target.hasThreads())
    return 1;
  return scope == Scope::Grid
             ? target.multiprocessors
             : std::min(target.clusterBlocks, target.multiprocessors);
}
/// CUDA gives a kernel 4 KiB of parameters, of which one is the status.
constexpr size_t maxResidentArguments = 511;

/// Returns true if a later stage of the kernel reads `result`.
inline bool isReadInKernel(mlir::Value result) {
  return llvm::any_of(result.getUsers(), llvm::IsaPred<LoadOp>);
}

/// The widest access that a thread makes, to which places are aligned.
constexpr int64_t vectorBytes = 16;

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_SCHEDULE_H
