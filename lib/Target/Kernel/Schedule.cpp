//===- Schedule.cpp - How a kernel's work goes to threads -----------------===//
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

#include "Schedule.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

#include <bit>

using namespace mlir;
using namespace monograph;

constexpr int64_t vectorBytes = 16, maxLanes = 8, sectorBytes = 32;
constexpr int64_t defaultThreads = 256, maxThreads = 1024;
/// About eight vectors for each of 256 threads.
constexpr double maxBlockWork = 80 << 10;
/// For the results of stages, and for the warps of a reduction to meet in.
constexpr int64_t maxSharedBytes = 48 << 10, maxScratchBytes = 16 << 10;
/// Fewer, larger blocks cost the host's thread pool less.
constexpr double hostBlockWork = 1 << 20;

/// Returns the load that moves the most bytes, if any moves more than a scalar.
static LoadOp getMainLoad(StageOp stage) {
  LoadOp main;
  int64_t most = 0;
  for (LoadOp load : getLoads(stage)) {
    int64_t count =
        std::min(getNumElements(load.getTensor()), getNumPoints(stage));
    int64_t bytes = count * getByteSize(load.getType());
    if (count > 1 && bytes > most)
      std::tie(main, most) = std::pair(load, bytes);
  }
  return main;
}

/// Returns true if neighbouring outputs of a reduction read neighbouring
/// elements, as the sums of a matrix's columns do.
static bool isColumnWise(StageOp stage) {
  LoadOp load = getMainLoad(stage);
  if (!load || !isa<ReduceOp>(*stage))
    return false;
  size_t rank = getOutputShape(stage).size();
  return isContiguous(load, 0, rank) &&
         !isContiguous(load, rank, stage.getDomain().size());
}

static int64_t getElementBytes(StageOp stage) {
  if (LoadOp load = getMainLoad(stage))
    return getByteSize(load.getType());
  return stage->getNumResults() == 0
             ? 4
             : getByteSize(getElementTypeOrSelf(stage->getResult(0)));
}

static int64_t getWidestLanes(StageOp stage) {
  if (!isStraightLine(stage))
    return 1;
  int64_t bytes = getElementBytes(stage);
  if (isa<MapOp>(*stage))
    for (Value result : stage->getResults())
      bytes = std::min(bytes, getByteSize(getElementTypeOrSelf(result)));
  return std::min(vectorBytes / bytes, maxLanes);
}

/// Returns the size of the results that later stages read.
static int64_t getSharedBytes(StageOp stage) {
  int64_t bytes = 0;
  for (Value result : stage->getResults())
    bytes += isReadInKernel(result) ? getByteSize(result.getType()) : 0;
  return bytes;
}

Schedule::Schedule(KernelOp kernel, const Target &target)
    : rows(kernel.getRows()), hasThreads(target.hasThreads()) {
  for (auto [stage, isWhole] :
       llvm::zip_equal(kernel.getOps<StageOp>(), kernel.getReplicated()))
    if (isWhole)
      replicated.insert(stage);
  chooseRowsPerBlock(kernel);
  if (hasThreads && chooseTile(kernel))
    return;
  numBlocks = llvm::divideCeil(rows, rowsPerBlock);
  if (hasThreads)
    chooseThreads(kernel);
}

int64_t Schedule::getShare(StageOp stage) const {
  int64_t numOutputs = getNumOutputs(stage);
  return isReplicated(stage) ? numOutputs : numOutputs / rows * rowsPerBlock;
}

void Schedule::chooseRowsPerBlock(KernelOp kernel) {
  double replicatedWork = 0, rowWork = 0;
  int64_t freeBytes = maxSharedBytes, rowBytes = 0, fewest = 1, rowPoints = 1;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    int64_t bytes = getSharedBytes(stage);
    if (isReplicated(stage)) {
      replicatedWork += estimateWork(stage);
      freeBytes -= bytes;
      continue;
    }
    rowWork += estimateWork(stage) / rows;
    rowBytes += bytes / rows;
    rowPoints = std::max(rowPoints, getNumPoints(stage) / rows);
    if (isColumnWise(stage) && getNumOutputs(stage) != 0)
      fewest = std::max<int64_t>(
          fewest, (hasThreads ? sectorBytes : 8 * sectorBytes) /
                      (getNumOutputs(stage) / rows * getElementBytes(stage)));
  }
  work = replicatedWork + rowWork * rows;

  uint64_t count =
      hasThreads
          ? std::bit_ceil<uint64_t>(llvm::divideCeil(rows, numMultiprocessors))
          : std::bit_ceil<uint64_t>(rows);
  double limit =
      std::max(hasThreads ? maxBlockWork : hostBlockWork, 3 * replicatedWork);
  while (count > 1 && count * rowWork > limit)
    count /= 2;
  count = std::max(count, std::bit_ceil<uint64_t>(std::max(
                              fewest, defaultThreads / 2 / rowPoints)));
  while (count > 1 && std::min<int64_t>(count, rows) * rowBytes > freeBytes)
    count /= 2;
  rowsPerBlock = std::min<int64_t>(count, rows);
}

/// Estimates the work of the multiprocessor that has the most to read.
static double estimateTiledWork(const MatrixProduct &product, Tile tile,
                                int64_t numThreads, double fixedWork) {
  int64_t rowBytes =
      product.sizes[MatrixProduct::K] * getByteSize(product.lhs.getType());
  // Each warp holds the whole tile, which must leave registers for operands.
  int64_t maxTileSize = product.lhs.getType().isF32() ? 1024 : 1536;
  if (tile.height * tile.width * numThreads > maxTileSize * defaultThreads)
    return HUGE_VAL;
  double numWaves = llvm::divideCeil(tile.getNumBlocks(), numMultiprocessors);
  // Blocks that take the same few rows find them in the nearest cache.
  double numRows =
      tile.width * numWaves +
      tile.height *
          (tile.height >= tile.numRows ? 1 + (numWaves - 1) / 4 : numWaves);
  // A thread with many loads has only some in flight, and waits several times.
  double numLoads =
      double(tile.width + tile.height) * rowBytes / (numThreads * vectorBytes);
  return (numWaves * (fixedWork + 32.0 * numThreads) + numRows * rowBytes) *
         (1 + numLoads / 64);
}

bool Schedule::chooseTile(KernelOp kernel) {
  SmallVector<StageOp> split;
  double fixedWork = 4 << 10;
  int64_t freeBytes = 2 * maxSharedBytes, elementBytes = 0;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    if (isReplicated(stage)) {
      fixedWork += estimateWork(stage);
      freeBytes -= getSharedBytes(stage);
    } else {
      split.push_back(stage);
      elementBytes += getSharedBytes(stage) / rows;
    }
  }
  std::optional<MatrixProduct> product = matchTiledKernel(split, rows);
  if (!product)
    return false;

  double leastWork = HUGE_VAL;
  for (int64_t height : {8, 16, 32, 64}) {
    for (int64_t width : {16, 32, 48, 64}) {
      for (int64_t threads : {defaultThreads, 2 * defaultThreads, maxThreads}) {
        Tile candidate = {height, width, product->sizes[MatrixProduct::M],
                          product->sizes[MatrixProduct::N]};
        int64_t bytes = height * candidate.getPaddedWidth() *
                        (elementBytes + 4 * threads / warpSize);
        double work =
            estimateTiledWork(*product, candidate, threads, fixedWork);
        if (bytes <= freeBytes && work < leastWork)
          std::tie(tile, preferredThreads, leastWork) =
              std::tuple(candidate, threads, work);
      }
    }
  }
  if (!tile)
    return false;
  rowsPerBlock = tile->height * tile->width;
  numBlocks = tile->getNumBlocks();

  return true;
}

void Schedule::chooseThreads(KernelOp kernel) {
  int64_t points = 1, vectors = 1;
  for (StageOp stage : kernel.getOps<StageOp>()) {
    if (getNumOutputs(stage) == 0)
      continue;
    int64_t own = getNumPoints(stage) / getNumOutputs(stage) * getShare(stage);
    points = std::max(points, own);
    vectors = std::max(vectors, own / getWidestLanes(stage));
  }
  preferredThreads = std::clamp<int64_t>(std::bit_ceil<uint64_t>(points / 2),
                                         warpSize, defaultThreads);
  // With a multiprocessor to itself, a block may as well fill it.
  while (numBlocks <= numMultiprocessors && preferredThreads < maxThreads &&
         vectors > 4 * preferredThreads)
    preferredThreads *= 2;
}

/// Fills in what follows from the lanes, the direction and the team.
static void complete(Tiling &tiling, int64_t numThreads) {
  int64_t numTeams = numThreads / tiling.teamSize;
  tiling.outputsPerPass = numTeams * (tiling.isRowWise ? 1 : tiling.lanes);
  tiling.valuesPerStep =
      tiling.teamSize * (tiling.isRowWise ? tiling.lanes : 1);
  tiling.numParts =
      tiling.isRowWise
          ? std::max<int64_t>(tiling.teamSize / warpSize, 1)
          : std::max<int64_t>(numThreads / std::max(numTeams, warpSize), 1);
}

/// Estimates the cycles that a block takes for a reduction.
static double estimateCycles(const Tiling &tiling, int64_t numThreads,
                             int64_t elementBytes) {
  constexpr double load = 8, point = 3, shuffle = 4;
  constexpr double shuffleLatency = 25, barrierLatency = 80;
  // Four warps issue at once.
  double issue = std::max(numThreads / (4.0 * warpSize), 1.0);
  int64_t run = tiling.isRowWise ? tiling.valuesPerStep : tiling.outputsPerPass;
  int64_t available = tiling.isRowWise ? tiling.length : tiling.numOutputs;
  double scatter = std::min<double>(available * elementBytes, 4 * sectorBytes) /
                   (run * elementBytes);
  double step = load * std::max(scatter, 1.0) * 2 + point * tiling.lanes;

  int64_t levels = llvm::Log2_64(tiling.teamSize / tiling.numParts);
  double shuffles = levels * shuffle * (tiling.isRowWise ? 1 : tiling.lanes);
  double cycles =
      tiling.getNumPasses() * (tiling.getNumSteps() * step + shuffles) * issue +
      levels * shuffleLatency;
  if (tiling.numParts > 1)
    cycles += barrierLatency + tiling.numParts * shuffle;
  return cycles;
}

static void chooseTeam(Tiling &best, int64_t numThreads, int64_t elementBytes) {
  Tiling tiling = best;
  double fewestCycles = HUGE_VAL;
  for (; tiling.lanes >= 1; tiling.lanes /= 2) {
    for (tiling.teamSize = 1; tiling.teamSize <= numThreads;
         tiling.teamSize *= 2) {
      complete(tiling, numThreads);
      // Every thread needs a block's only output, from its own team.
      if (tiling.numParts > 1 &&
          (tiling.numParts * tiling.outputsPerPass * 8 > maxScratchBytes ||
           (tiling.numOutputs == 1 && tiling.teamSize != numThreads)))
        continue;
      double cycles = estimateCycles(tiling, numThreads, elementBytes);
      if (cycles < fewestCycles)
        std::tie(best, fewestCycles) = std::pair(tiling, cycles);
    }
  }
}

int64_t monograph::chooseUnrolling(int64_t trips, int64_t limit) {
  if (trips <= 1 || limit <= 1)
    return 1;
  if (trips <= 2 * limit)
    return trips;
  return llvm::divideCeil(trips, llvm::divideCeil(trips, limit));
}

Tiling Schedule::getTiling(StageOp stage, int64_t numThreads) const {
  Tiling tiling;
  tiling.numOutputs = getShare(stage);
  if (tiling.numOutputs == 0)
    return tiling;
  bool isReduction = isa<ReduceOp>(*stage);
  tiling.length = getNumPoints(stage) / getNumOutputs(stage);
  bool isTiled = tile && !isReplicated(stage);
  tiling.isRowWise =
      isReduction && (tiling.numOutputs == 1 || !isColumnWise(stage));

  tiling.lanes = getWidestLanes(stage);
  if (!hasThreads && isReduction && tiling.lanes > 1)
    tiling.lanes = 2 * maxLanes;
  auto fits = [&](int64_t lanes) {
    if (tiling.isRowWise)
      return tiling.length % lanes == 0;
    // Narrow accesses are better than idle threads.
    return tiling.numOutputs % lanes == 0 &&
           (isTiled ? tile->numColumns : getNumOutputs(stage)) % lanes == 0 &&
           (isReduction || lanes * numThreads < 2 * tiling.numOutputs);
  };
  while (tiling.lanes > 1 && !fits(tiling.lanes))
    tiling.lanes /= 2;
  if (isReduction && hasThreads)
    chooseTeam(tiling, numThreads, getElementBytes(stage));
  complete(tiling, numThreads);

  constexpr int64_t maxUnrolledOps = 1024, maxUnrolling = 8, hostUnrolling = 4;
  int64_t limit = std::min<int64_t>(
      maxUnrolling, maxUnrolledOps / (tiling.lanes *
                                      stage.getBlock().getOperations().size()));
  if (!isStraightLine(stage))
    return tiling;
  if (!hasThreads) {
    // Independent sums hide the latency of additions, and share loads.
    if (isReduction && tiling.lanes > 1 && tiling.getNumSteps() >= 16)
      tiling.unrolledPasses = std::min(hostUnrolling, tiling.getNumPasses());
    return tiling;
  }
  tiling.unrolledSteps = chooseUnrolling(tiling.getNumSteps(), limit);
  limit /= tiling.unrolledSteps;
  if (tiling.numParts > 1)
    limit = std::min(limit, maxScratchBytes / 16 /
                                (tiling.numParts * tiling.outputsPerPass));
  tiling.unrolledPasses = chooseUnrolling(tiling.getNumPasses(), limit);
  return tiling;
}
