//===- Geometry.cpp - Chooses blocks, threads and tilings -----------------===//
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
#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

#include <bit>

using namespace mlir;
using namespace monograph;

constexpr int64_t maxLanes = 8, defaultThreads = 256;
/// About eight vectors for each of 256 threads.
constexpr double maxBlockWork = 80 << 10;
/// Fewer, larger blocks cost the host's thread pool less.
constexpr double hostBlockWork = 1 << 20;

/// The most passes of a reduction that share the loads of a vector.
constexpr int64_t sharingPasses = 4;

/// Bytes that are summed as floats are weights, with nothing else to load.
static bool widensBytes(StageOp stage) {
  return isa<ReduceOp>(*stage) && getElementBytes(stage) == 1 &&
         getElementTypeOrSelf(stage->getResult(0)).isF32();
}

static int64_t getWidestLanes(StageOp stage) {
  if (!isStraightLine(stage))
    return 1;
  if (widensBytes(stage))
    return vectorBytes;
  int64_t bytes = getElementBytes(stage);
  if (isa<MapOp>(*stage))
    for (Value result : stage->getResults())
      bytes = std::min(bytes, getByteSize(getElementTypeOrSelf(result)));
  return std::min(vectorBytes / bytes, maxLanes);
}

/// Returns the size of the results that later stages read.
static int64_t getOnChipBytes(StageOp stage) {
  int64_t bytes = 0;
  for (Value result : stage->getResults())
    bytes += isReadInKernel(result) ? getByteSize(result.getType()) : 0;
  return bytes;
}

//===----------------------------------------------------------------------===//
// Grids
//===----------------------------------------------------------------------===//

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
                         rowsPerBlock, height, width, hoistedBytes, reason);
  }
  bool chooseTile();
  void chooseRowsPerBlock();
  void fitRows(uint64_t count);
  void chooseThreads();

  KernelOp kernel;
  const Target &target;
  SmallVector<StageOp> split;
  /// The work, and the shared memory, of the replicated stages.
  double replicatedWork = 0;
  int64_t replicatedBytes = 0;
  int64_t rows, numBlocks = 0, numThreads = 0, rowsPerBlock = 0, height = 0,
                width = 0;
  int64_t hoistedBytes = -1;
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
    if (isColumnWise(stage) && getNumOutputs(stage) != 0)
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
  // Widening bytes leaves no time to repeat a prologue, or to convert the other
  // factor, for only a row a warp.
  constexpr int64_t sharingRows = sharingPasses * defaultThreads / warpSize,
                    fewestWaves = 3;
  if (hasThreads && replicatedWork > 0 && llvm::any_of(split, widensBytes) &&
      count < sharingRows &&
      rows >= fewestWaves * sharingRows * target.multiprocessors) {
    count = sharingRows;
    numThreads = numThreads == 0 ? defaultThreads : numThreads;
    reason = "a warp's rows share the work on their vector";
  }
  fitRows(count);
}

void GridChooser::shareRowsEvenly() {
  if (rowsPerBlock != 0 || height != 0)
    return;
  reason = "the blocks of its resident node share the rows";
  fitRows(getEvenShare(kernel, target.multiprocessors));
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

/// Gives a block `count` rows, or as many as its shared memory holds.
void GridChooser::fitRows(uint64_t count) {
  int64_t rowBytes = 0;
  for (StageOp stage : split)
    rowBytes += getOnChipBytes(stage) / rows;
  int64_t freeBytes = target.getSharedBudget() / 2 - replicatedBytes;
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
    hoistedBytes = isResident ? 32 : numThreads == maxBlockThreads ? 144 : 224;
  return GridAttr::get(kernel.getContext(), grid.getBlocks(), numThreads,
                       grid.getRowsPerBlock(), grid.getTileHeight(),
                       grid.getTileWidth(), hoistedBytes, grid.getReason());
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

//===----------------------------------------------------------------------===//
// Tilings
//===----------------------------------------------------------------------===//

/// The part of the shared memory in which a reduction's warps may meet.
static int64_t getScratchBudget(const Target &target) {
  return target.getSharedBudget() / 6;
}

/// Estimates the cycles that a block takes for a reduction.
static double estimateCycles(const Tiling &tiling, int64_t numThreads,
                             int64_t elementBytes, bool sharesVector) {
  constexpr double load = 8, point = 3, shuffle = 4;
  constexpr double shuffleLatency = 25, barrierLatency = 80;
  // Four warps issue at once.
  double issue = std::max(numThreads / (4.0 * warpSize), 1.0);
  int64_t run = tiling.isRowWise ? tiling.valuesPerStep : tiling.outputsPerPass;
  int64_t available = tiling.isRowWise ? tiling.length : tiling.numOutputs;
  double scatter = std::min<double>(available * elementBytes, 4 * sectorBytes) /
                   (run * elementBytes);
  // Passes share the loads of a vector, and the shuffles.
  int64_t together = sharesVector && tiling.isRowWise && tiling.numParts == 1
                         ? std::min(tiling.getNumPasses(), sharingPasses)
                         : 1;
  double step = load * std::max(scatter, 1.0) * (1 + 1.0 / together) +
                point * tiling.lanes;

  int64_t levels = llvm::Log2_64(tiling.teamSize / tiling.numParts);
  double shuffles =
      levels * shuffle * (tiling.isRowWise ? 1 : tiling.lanes) / together;
  double cycles =
      tiling.getNumPasses() * (tiling.getNumSteps() * step + shuffles) * issue +
      levels * shuffleLatency;
  if (tiling.numParts > 1)
    cycles += barrierLatency + tiling.numParts * shuffle;
  return cycles;
}

/// Returns the best tiling of a reduction with at most `lanes`.
static Tiling chooseTeam(StageOp stage, const Grid &grid, const Target &target,
                         int64_t lanes, bool isRowWise, bool isResident) {
  auto getTiling = [&](int64_t team) {
    return grid.getTiling(stage, TilingAttr::get(stage.getContext(), lanes,
                                                 isRowWise, team, 1, 1));
  };
  Tiling best = getTiling(1);
  if (!isa<ReduceOp>(*stage) || !target.hasThreads())
    return best;
  int64_t elementBytes = getElementBytes(stage);
  bool sharesVector =
      widensBytes(stage) || (isResident && getAnnotation<ProductAttr>(stage));
  double fewestCycles = HUGE_VAL;
  for (; lanes >= 1; lanes /= 2) {
    for (int64_t team = 1; team <= grid.numThreads; team *= 2) {
      Tiling tiling = getTiling(team);
      // Every thread needs a block's only output, from its own team.
      if (tiling.numParts > 1 &&
          (tiling.numParts * tiling.outputsPerPass * 8 >
               getScratchBudget(target) ||
           (tiling.numOutputs == 1 && team != grid.numThreads)))
        continue;
      double cycles =
          estimateCycles(tiling, grid.numThreads, elementBytes, sharesVector);
      if (cycles < fewestCycles)
        std::tie(best, fewestCycles) = std::pair(tiling, cycles);
    }
  }
  return best;
}

/// Returns how far to unroll `trips`, leaving few of the copies idle. It passes
/// `limit` only to do without a loop.
static int64_t chooseUnrolling(int64_t trips, int64_t limit) {
  if (trips <= 1 || limit <= 1)
    return 1;
  if (trips <= 2 * limit)
    return trips;
  return llvm::divideCeil(trips, llvm::divideCeil(trips, limit));
}

static void unroll(StageOp stage, Tiling &tiling, const Target &target) {
  constexpr int64_t maxUnrolledOps = 1024, maxUnrolling = 8, hostUnrolling = 4;
  if (!isStraightLine(stage))
    return;
  if (!target.hasThreads()) {
    // Independent sums hide the latency of additions, and share loads.
    if (isa<ReduceOp>(*stage) && tiling.lanes > 1 && tiling.getNumSteps() >= 16)
      tiling.unrolledPasses = std::min(hostUnrolling, tiling.getNumPasses());
    return;
  }
  int64_t limit = std::min<int64_t>(
      maxUnrolling, maxUnrolledOps / (tiling.lanes *
                                      stage.getBlock().getOperations().size()));
  bool sharesVector = widensBytes(stage) && tiling.isRowWise &&
                      tiling.getNumPasses() >= sharingPasses;
  tiling.unrolledSteps = chooseUnrolling(
      tiling.getNumSteps(), sharesVector ? limit / sharingPasses : limit);
  limit /= tiling.unrolledSteps;
  if (tiling.numParts > 1)
    limit = std::min(limit, getScratchBudget(target) / 16 /
                                (tiling.numParts * tiling.outputsPerPass));
  tiling.unrolledPasses = chooseUnrolling(tiling.getNumPasses(), limit);
}

/// The lanes are those with which the warps' sums are added up and stored.
static TilingAttr chooseProductTiling(const MatrixProduct &product,
                                      const Tile &tile, int64_t numThreads,
                                      const Target &target) {
  int64_t lanes = vectorBytes / sizeof(float);
  while (lanes > 1 && (tile.numColumns % lanes != 0 ||
                       lanes * numThreads >= 2 * tile.height * tile.width))
    lanes /= 2;
  // The 16-byte loads in a step, and those that are worth having in flight.
  int64_t numLoads =
      product.usesTensorCores()
          ? (tile.width + tile.height * product.getFragmentLength() /
                              MatrixProduct::plainFragmentLength) /
                8
          : 2 * (tile.width / 8 + tile.height / 4);
  int64_t maxLoads = product.streamsWeights() ? 12 : 32;
  int64_t numSteps = product.getNumSteps(numThreads);
  int64_t unrolled = chooseUnrolling(numSteps, maxLoads / numLoads);
  // A loop holds two trips' operands, as it reads those of the next.
  int64_t loadsAhead = numThreads > defaultThreads ? 8 : 16;
  if (product.usesTensorCores() && unrolled < numSteps)
    unrolled = chooseUnrolling(numSteps, loadsAhead / numLoads);
  // One block's loads then hide the time in which another adds up its sums.
  if (product.isWideBatch(target))
    unrolled = 1;
  return TilingAttr::get(product.reduce->getContext(), lanes,
                         /*row_wise=*/false, /*team=*/1, /*unrolled_passes=*/1,
                         unrolled);
}

TilingAttr monograph::chooseTiling(StageOp stage, const Grid &grid,
                                   const Target &target, bool isResident) {
  int64_t share = grid.getShare(stage);
  if (share == 0)
    return TilingAttr::get(stage.getContext(), 1, false, 1, 1, 1);
  bool isReduction = isa<ReduceOp>(*stage);
  const std::optional<Tile> &tile =
      grid.isReplicated(stage) ? std::optional<Tile>() : grid.tile;
  if (std::optional<MatrixProduct> product =
          tile ? MatrixProduct::match(stage) : std::nullopt;
      tile && product)
    return chooseProductTiling(*product, *tile, grid.numThreads, target);

  bool isRowWise = isReduction && (share == 1 || !isColumnWise(stage));
  int64_t lanes = getWidestLanes(stage);
  if (!target.hasThreads() && isReduction && lanes > 1)
    lanes = 2 * maxLanes;
  auto fits = [&] {
    if (isRowWise)
      return getNumPoints(stage) / getNumOutputs(stage) % lanes == 0;
    // Narrow accesses are better than idle threads.
    return share % lanes == 0 &&
           (tile ? tile->numColumns : getNumOutputs(stage)) % lanes == 0 &&
           (isReduction || lanes * grid.numThreads < 2 * share);
  };
  while (lanes > 1 && !fits())
    lanes /= 2;
  Tiling tiling = chooseTeam(stage, grid, target, lanes, isRowWise, isResident);
  unroll(stage, tiling, target);
  return TilingAttr::get(stage.getContext(), tiling.lanes, isRowWise,
                         tiling.teamSize, tiling.unrolledPasses,
                         tiling.unrolledSteps);
}

TilingAttr monograph::followReduction(MapOp map, TilingAttr own,
                                      ReduceOp reduce, TilingAttr reading,
                                      const Grid &grid) {
  auto same = TilingAttr::get(map.getContext(), own.getLanes(),
                              /*row_wise=*/false, reading.getTeam(),
                              own.getUnrolledPasses(), /*unrolled_steps=*/1);
  int64_t together = grid.numThreads * own.getLanes() * own.getUnrolledPasses();
  bool gains = reading.getTeam() >= warpSize &&
               reading.getTeam() < grid.numThreads &&
               grid.getShare(map) % together == 0 &&
               llvm::any_of(
                   getLoads(reduce),
                   [&](LoadOp load) {
                     return load.getTensor().getDefiningOp() == map &&
                            grid.staysInThread(load, reading, same);
                   });
  return gains ? same : own;
}
