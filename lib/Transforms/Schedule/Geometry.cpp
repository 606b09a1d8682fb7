//===- Geometry.cpp - Chooses blocks and threads --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most kernels here are too short to hide latency by occupancy. So the aim is
// one block on each multiprocessor, with every load of a thread in flight at
// once. Only when that makes blocks too heavy are there more of them.
//
//===----------------------------------------------------------------------===//

#include "Geometry.h"

#include "../Graph/Ownership.h"
#include "Tilings.h"
#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

#include <bit>

using namespace mlir;
using namespace monograph;

/// About eight vectors for each of 256 threads.
constexpr double maxBlockWork = 80 << 10;
/// Fewer, larger blocks cost the host's thread pool less.
constexpr double hostBlockWork = 1 << 20;

/// Returns the size of the results that later stages read.
static int64_t getOnChipBytes(StageOp stage) {
  int64_t bytes = 0;
  for (Value result : stage->getResults())
    bytes += isReadInKernel(result) ? getByteSize(result.getType()) : 0;
  return bytes;
}

namespace {
/// The fields of an `mg.grid`, of which those that are 0 are still open.
class GridChooser {
public:
  GridChooser(KernelOp kernel, const Target &target);

  GridAttr choose();
  void shareRowsEvenly();

private:
  GridAttr getAttribute() const {
    return GridAttr::get(kernel->getContext(), numBlocks, numThreads,
                         rowsPerBlock, height, width, hoistedBytes,
                         blocksPerMultiprocessor, reason);
  }
  bool chooseTile();
  void chooseRowsPerBlock();
  uint64_t adjustForBytes(uint64_t count);
  void fitRows(uint64_t count, int64_t room);
  void chooseThreads();

  KernelOp kernel;
  const Target &target;
  SmallVector<StageOp> split;
  /// The work, and the shared memory, of the replicated stages.
  double replicatedWork = 0;
  int64_t replicatedBytes = 0;
  int64_t rows, numBlocks = 0, numThreads = 0, rowsPerBlock = 0, height = 0,
                width = 0;
  int64_t hoistedBytes = -1, blocksPerMultiprocessor = 0;
  StringRef reason = "it was written by hand";
};
} // namespace

GridChooser::GridChooser(KernelOp kernel, const Target &target)
    : kernel(kernel), target(target), split(getSplitStages(kernel)),
      rows(kernel.getRows()) {
  for (StageOp stage : kernel.getOps<StageOp>()) {
    if (llvm::is_contained(split, stage))
      continue;
    replicatedWork += estimateWork(stage);
    replicatedBytes += getOnChipBytes(stage);
  }
  auto given = getAnnotation<GridAttr>(kernel);
  if (!given)
    return;
  numBlocks = given.getBlocks();
  numThreads = given.getThreads();
  rowsPerBlock = given.getRowsPerBlock();
  height = given.getTileHeight();
  width = given.getTileWidth();
  hoistedBytes = given.getHoistedBytes();
  blocksPerMultiprocessor = given.getBlocksPerMultiprocessor();
  if (!given.getReason().empty())
    reason = given.getReason();
  if (numBlocks != 0 && rowsPerBlock == 0 && height == 0)
    rowsPerBlock = llvm::divideCeil(rows, numBlocks);
}

GridAttr GridChooser::choose() {
  if (rowsPerBlock == 0 && height == 0 && !chooseTile())
    chooseRowsPerBlock();
  if (numBlocks == 0)
    numBlocks = Grid(kernel, getAttribute()).numBlocks;
  if (numThreads == 0)
    chooseThreads();
  return getAttribute();
}

void GridChooser::chooseRowsPerBlock() {
  bool hasThreads = target.hasThreads();
  double rowWork = 0;
  int64_t fewest = 1, rowPoints = 1;
  for (StageOp stage : split) {
    rowWork += estimateWork(stage) / rows;
    rowPoints = std::max(rowPoints, getNumPoints(stage) / rows);
  }
  // A stage that is a small part of the work may waste most of what it reads.
  constexpr double smallPart = 1.0 / 16;
  for (StageOp stage : split) {
    if (isColumnWise(stage) && getNumOutputs(stage) != 0 &&
        estimateWork(stage) / rows >= smallPart * rowWork)
      fewest = std::max<int64_t>(
          fewest, (hasThreads ? sectorBytes : 8 * sectorBytes) /
                      (getNumOutputs(stage) / rows * getElementBytes(stage)));
  }

  // A few blocks too many are better than leaving nearly half the device idle.
  uint64_t count = std::bit_ceil<uint64_t>(
      llvm::divideCeil(rows, hasThreads ? target.multiprocessors * 9 / 8 : 1));
  reason = hasThreads && rows > 1 ? "each multiprocessor has about one block"
                                  : "one block does it";
  double limit =
      std::max(hasThreads ? maxBlockWork : hostBlockWork, 3 * replicatedWork);
  for (; count > 1 && count * rowWork > limit; count /= 2)
    reason = "more rows would make a block slow";
  if (uint64_t least = std::bit_ceil<uint64_t>(
          std::max(fewest, defaultThreads / 2 / rowPoints));
      least > count && rows > 1) {
    count = least;
    reason = "fewer rows would waste threads or cache lines";
  }
  if (hasThreads)
    count = adjustForBytes(count);
  fitRows(count, target.getSharedBudget() / 2);
}

/// Widening leaves little time to spare, so many blocks must overlap. Each has
/// all its weights in flight at once, or else is small and loops over them.
uint64_t GridChooser::adjustForBytes(uint64_t count) {
  constexpr int64_t bytesInFlight =
                        mostByteLoads * vectorBytes * defaultThreads,
                    loopingThreads = 128, loopingBlocksEach = 6;
  int64_t rowBytes = 0;
  for (StageOp stage : llvm::make_filter_range(split, streamsBytes))
    rowBytes += getNumPoints(stage) / rows;
  if (rowBytes == 0)
    return count;
  int64_t looped = std::min<int64_t>(
      sharingPasses * loopingThreads / warpSize,
      std::bit_floor<uint64_t>(rows /
                               (loopingBlocksEach * target.multiprocessors)));
  if (looped >= sharingPasses && looped * rowBytes > bytesInFlight) {
    reason = "its rows share the work on their vector";
    numThreads = numThreads == 0 ? loopingThreads : numThreads;
    return looped;
  }
  if (rows < 2 * int64_t(count) * target.multiprocessors)
    return count;
  reason = "a block has all its weights in flight at once";
  return std::bit_floor<uint64_t>(
      std::max<int64_t>(bytesInFlight / rowBytes, 1));
}

void GridChooser::shareRowsEvenly() {
  if (rowsPerBlock != 0 || height != 0)
    return;
  reason = "the blocks of its resident node share the rows";
  // The node has taken its part of the budget, and what is left here must still
  // be as much as fusion counted on.
  fitRows(getEvenShare(kernel, target.multiprocessors),
          target.getSharedBudget() * 2 / 3);
  // With a warp for each of a few rows, sums need no barrier, and each thread
  // has more registers for weights.
  constexpr int64_t fewestRows = 4;
  int64_t mostShare = 0;
  for (StageOp stage : split)
    mostShare = std::max(mostShare, getNumOutputs(stage) / rows * rowsPerBlock);
  if (mostShare >= fewestRows && mostShare * warpSize <= defaultThreads &&
      numThreads == 0 && llvm::any_of(split, [](StageOp stage) {
        return getNumPoints(stage) >= warpSize * getNumOutputs(stage);
      }))
    numThreads = defaultThreads;
}

/// Gives a block `count` rows, or as many as `room` in shared memory holds.
void GridChooser::fitRows(uint64_t count, int64_t room) {
  int64_t rowBytes = 0;
  for (StageOp stage : split)
    rowBytes += getOnChipBytes(stage) / rows;
  int64_t freeBytes = room - replicatedBytes;
  for (; count > 1 && std::min<int64_t>(count, rows) * rowBytes > freeBytes;
       count /= 2)
    reason = "shared memory holds no more rows";
  rowsPerBlock = std::min<int64_t>(count, rows);
}

/// Estimates the work of the multiprocessor that has the most to read.
static double estimateTiledWork(const MatrixProduct &product, Tile tile,
                                int64_t numThreads, double fixedWork,
                                const Target &target) {
  int64_t rowBytes =
      product.sizes[MatrixProduct::K] * getByteSize(product.lhs.getType());
  double weightShare =
      double(MatrixProduct::plainFragmentLength) / product.getFragmentLength();
  // Each warp holds the whole tile, which must leave registers for operands.
  int64_t maxTileSize = product.lhs.getType().isF32() ? 1024 : 1536;
  if (tile.height * tile.width * numThreads > maxTileSize * defaultThreads)
    return HUGE_VAL;
  // Packed weights take registers to widen, and warps past K's end would idle.
  if (product.packed && numThreads > defaultThreads &&
      (!product.streamsWeights() || product.getNumSteps(numThreads / 2) == 1))
    return HUGE_VAL;
  if (product.streamsWeights())
    return double(product.getNumSteps(numThreads));
  double numWaves =
      llvm::divideCeil(tile.getNumBlocks(), target.multiprocessors);
  // Blocks that take the same few rows find them in the nearest cache.
  double numRows =
      tile.width * weightShare * numWaves +
      tile.height *
          (tile.height >= tile.numRows ? 1 + (numWaves - 1) / 4 : numWaves);
  // A thread with many loads has only some in flight, and waits several times.
  double numLoads = (tile.width * weightShare + tile.height) * rowBytes /
                    (numThreads * vectorBytes);
  return (numWaves * (fixedWork + 32.0 * numThreads) + numRows * rowBytes) *
         (1 + numLoads / 64);
}

bool GridChooser::chooseTile() {
  if (!target.hasThreads())
    return false;
  std::optional<MatrixProduct> product = matchTiledKernel(split, rows);
  if (!product || !product->wantsTiles(target))
    return false;
  int64_t elementBytes = 0;
  for (StageOp stage : split)
    elementBytes += getOnChipBytes(stage) / rows;
  SmallVector<int64_t> threadCounts = {defaultThreads, 2 * defaultThreads,
                                       maxBlockThreads};
  SmallVector<int64_t> heights = {8, 16, 32, 64}, widths = {16, 32, 48, 64};
  if (product->streamsWeights()) {
    heights.truncate(1);
    widths.truncate(1);
    threadCounts.truncate(2);
  } else if (product->isWideBatch(target)) {
    heights = widths = {MatrixProduct::wideTile};
    threadCounts.truncate(1);
  }
  // Two blocks share a multiprocessor only if they hold few loads.
  constexpr int64_t fewBytes = 64;
  if (widths.size() == 1 && hoistedBytes < 0)
    hoistedBytes = fewBytes;
  if (numThreads != 0)
    threadCounts = {numThreads};

  constexpr double startingWork = 4 << 10;
  double leastWork = HUGE_VAL;
  for (int64_t tileHeight : heights) {
    for (int64_t tileWidth : widths) {
      for (int64_t threads : threadCounts) {
        Tile tile = product->getTile(tileHeight, tileWidth);
        int64_t bytes = tileHeight * tile.getPaddedWidth() *
                        (elementBytes + 4 * threads / warpSize);
        double work = estimateTiledWork(*product, tile, threads,
                                        startingWork + replicatedWork, target);
        if (bytes + replicatedBytes <= target.getSharedBudget() &&
            work < leastWork)
          std::tie(height, width, numThreads, leastWork) =
              std::tuple(tileHeight, tileWidth, threads, work);
      }
    }
  }
  reason = "this tile leaves the busiest multiprocessor the least to read";
  return height != 0;
}

void GridChooser::chooseThreads() {
  numThreads = target.hasThreads() ? defaultThreads : 1;
  if (numThreads == 1 || height != 0)
    return;
  Grid grid(kernel, getAttribute());
  int64_t points = 1, vectors = 1;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    if (getNumOutputs(stage) == 0)
      continue;
    int64_t own =
        getNumPoints(stage) / getNumOutputs(stage) * grid.getShare(stage);
    points = std::max(points, own);
    vectors = std::max(vectors, own / getWidestLanes(stage));
  }
  numThreads = std::clamp<int64_t>(std::bit_ceil<uint64_t>(points / 2),
                                   warpSize, defaultThreads);
  // With a warp for each of a few short rows, sums need no barrier.
  constexpr int64_t fewRows = 4, fewVectorsEach = 4;
  if (rowsPerBlock == fewRows && replicatedWork == 0 &&
      vectors <= fewRows * warpSize * fewVectorsEach)
    numThreads = std::min(numThreads, fewRows * warpSize);
  // With a multiprocessor to itself, a block may as well fill it. And a long
  // row stays in the cache between its stages only if few are under way at
  // once.
  int64_t mostVectorsEach = numBlocks <= target.multiprocessors ? 5 : 16;
  while (numThreads < maxBlockThreads && vectors > mostVectorsEach * numThreads)
    numThreads *= 2;
}

GridAttr monograph::chooseGrid(KernelOp kernel, const Target &target) {
  return GridChooser(kernel, target).choose();
}

GridAttr monograph::chooseSharedGrid(KernelOp kernel, const Target &target) {
  GridChooser chooser(kernel, target);
  chooser.shareRowsEvenly();
  return chooser.choose();
}

GridAttr monograph::completeGrid(KernelOp kernel, GridAttr grid,
                                 int64_t numThreads, const Target &target,
                                 bool isResident) {
  int64_t hoistedBytes = grid.getHoistedBytes();
  // A block of 1,024 threads has 64 registers for each.
  if (hoistedBytes < 0 && target.hasThreads())
    hoistedBytes = isResident ? 48 : numThreads == maxBlockThreads ? 144 : 224;
  return GridAttr::get(kernel.getContext(), grid.getBlocks(), numThreads,
                       grid.getRowsPerBlock(), grid.getTileHeight(),
                       grid.getTileWidth(), hoistedBytes,
                       grid.getBlocksPerMultiprocessor(), grid.getReason());
}

GridAttr monograph::limitRegistersForStreaming(GridAttr grid) {
  // Such a loop is unrolled for the registers of this many threads, and ptxas
  // should use them all, and no more.
  constexpr int64_t streamingThreads = 512;
  if (grid.getBlocksPerMultiprocessor() != 0)
    return grid;
  return GridAttr::get(grid.getContext(), grid.getBlocks(), grid.getThreads(),
                       grid.getRowsPerBlock(), grid.getTileHeight(),
                       grid.getTileWidth(), grid.getHoistedBytes(),
                       llvm::divideCeil(streamingThreads, grid.getThreads()),
                       grid.getReason());
}

int64_t monograph::chooseKeptBytes(int64_t numThreads, int64_t numSharedRuns) {
  constexpr int64_t inMultiprocessor = 64 << 10, mostInThread = 256;
  // Each such run has addresses that stay in registers throughout the loop.
  constexpr int64_t forComputing = 20, forEachRun = 10, fewestRuns = 4;
  constexpr int64_t registerBytes = 4;
  int64_t spare = std::min(inMultiprocessor / numThreads, mostInThread) -
                  forComputing -
                  forEachRun * std::max(numSharedRuns, fewestRuns);
  return registerBytes * std::max<int64_t>(spare, 0);
}
