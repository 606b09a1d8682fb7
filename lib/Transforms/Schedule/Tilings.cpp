//===- Tilings.cpp - Chooses how threads cover a stage --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tilings.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

#include <bit>

using namespace mlir;
using namespace monograph;

constexpr int64_t maxLanes = 8;

/// Bytes that are summed as floats are weights, with nothing else to load.
static bool widensBytes(StageOp stage) {
  return isa<ReduceOp>(*stage) && getElementBytes(stage) == 1 &&
         getElementTypeOrSelf(stage->getResult(0)).isF32();
}

bool monograph::streamsBytes(StageOp stage) {
  if (!widensBytes(stage) ||
      !stage.getYieldedValues()[0].getDefiningOp<arith::MulFOp>() ||
      !isStraightLine(stage) || isColumnWise(stage) ||
      getNumOutputs(stage) == 0)
    return false;
  int64_t length = getNumPoints(stage) / getNumOutputs(stage);
  return length % vectorBytes == 0 && length >= warpSize * vectorBytes;
}

int64_t monograph::getWidestLanes(StageOp stage) {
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
  // Every warp adds up the parts of a block's only output, which tells if the
  // warps are many.
  constexpr double busyIssue = 4;
  double adders = tiling.numOutputs == 1 && issue >= busyIssue ? issue : 1;
  if (tiling.numParts > 1)
    cycles += barrierLatency + tiling.numParts * shuffle * adders;
  return cycles;
}

/// Returns the best tiling of a reduction with at most `lanes`.
static Tiling chooseTeam(StageOp stage, const Grid &grid, const Target &target,
                         int64_t lanes, bool isRowWise, bool isResident) {
  auto getTiling = [&](int64_t team) {
    return grid.getTiling(stage, TilingAttr::get(stage.getContext(), lanes,
                                                 isRowWise, team, 1, 1, false));
  };
  Tiling best = getTiling(1);
  if (!isa<ReduceOp>(*stage) || !target.hasThreads())
    return best;
  int64_t elementBytes = getElementBytes(stage);
  bool sharesVector = isResident && getAnnotation<ProductAttr>(stage);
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
  tiling.unrolledSteps = chooseUnrolling(tiling.getNumSteps(), limit);
  limit /= tiling.unrolledSteps;
  if (tiling.numParts > 1)
    limit = std::min(limit, getScratchBudget(target) / 16 /
                                (tiling.numParts * tiling.outputsPerPass));
  tiling.unrolledPasses = chooseUnrolling(tiling.getNumPasses(), limit);
}

/// The lanes are those with which the warps' sums are added up and stored.
static TilingAttr chooseProductTiling(const MatrixProduct &product,
                                      const Tile &tile, int64_t numThreads,
                                      const Target &target, bool isResident) {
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
  // One row of wide tiles reads each weight once, and that would only push the
  // rows out of the caches.
  bool streams = !isResident && !product.packed &&
                 product.isReadAsStored(MatrixProduct::N) &&
                 tile.numRows <= tile.height &&
                 tile.height == MatrixProduct::wideTile &&
                 tile.width == tile.height && unrolled == 1 && numSteps > 1;
  return TilingAttr::get(product.reduce->getContext(), lanes,
                         /*row_wise=*/false, /*team=*/1, /*unrolled_passes=*/1,
                         unrolled, streams);
}

/// A thread takes the same part of several rows, and so converts its part of
/// the vector once for all of them.
static TilingAttr chooseByteTiling(StageOp stage, const Grid &grid) {
  int64_t share = grid.getShare(stage), numThreads = grid.numThreads;
  int64_t numVectors = getNumPoints(stage) / getNumOutputs(stage) / vectorBytes;
  int64_t team = std::bit_ceil<uint64_t>(numVectors);
  if (team > numThreads || share * team > mostByteLoads * numThreads)
    team = std::bit_floor<uint64_t>(
        std::clamp(sharingPasses * numThreads / share, warpSize, numThreads));
  int64_t passes = llvm::divideCeil(share * team, numThreads),
          steps = llvm::divideCeil(numVectors, team);
  return TilingAttr::get(stage.getContext(), vectorBytes, /*row_wise=*/true,
                         team, std::min(passes, mostByteLoads),
                         passes * steps <= mostByteLoads ? steps : 1,
                         /*streams=*/false);
}

/// Returns true for a product whose weights a warp reads best across columns,
/// even if the other factor, which those columns share, is the larger.
static bool hasWeightsByColumn(StageOp stage) {
  std::optional<MatrixProduct> product = MatrixProduct::match(stage);
  if (!product || product->sizes[MatrixProduct::N] < warpSize)
    return false;
  auto load = lookThroughFloatCasts(product->rhs).getDefiningOp<LoadOp>();
  return load && isContiguous(load, 0, getOutputShape(stage).size());
}

TilingAttr monograph::chooseTiling(StageOp stage, const Grid &grid,
                                   const Target &target, bool isResident) {
  int64_t share = grid.getShare(stage);
  if (share == 0)
    return TilingAttr::get(stage.getContext(), 1, false, 1, 1, 1, false);
  bool isReduction = isa<ReduceOp>(*stage);
  const std::optional<Tile> &tile =
      grid.isReplicated(stage) ? std::optional<Tile>() : grid.tile;
  if (std::optional<MatrixProduct> product =
          tile ? MatrixProduct::match(stage) : std::nullopt;
      tile && product)
    return chooseProductTiling(*product, *tile, grid.numThreads, target,
                               isResident);
  if (target.hasThreads() && !isResident && share >= sharingPasses &&
      streamsBytes(stage))
    return chooseByteTiling(stage, grid);

  bool isOfColumns = isColumnWise(stage) || (isResident && share >= warpSize &&
                                             hasWeightsByColumn(stage));
  bool isRowWise = isReduction && (share == 1 || !isOfColumns);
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
                         tiling.unrolledSteps, /*streams=*/false);
}

TilingAttr monograph::followReduction(MapOp map, TilingAttr own,
                                      ReduceOp reduce, TilingAttr reading,
                                      const Grid &grid) {
  auto same = TilingAttr::get(map.getContext(), own.getLanes(),
                              /*row_wise=*/false, reading.getTeam(),
                              own.getUnrolledPasses(), /*unrolled_steps=*/1,
                              /*streams=*/false);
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
