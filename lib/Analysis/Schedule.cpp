//===- Schedule.cpp - What a kernel's attributes mean ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Schedule.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;

Tiling::Tiling(TilingAttr attribute, int64_t numOutputs, int64_t length,
               int64_t numThreads, bool isReduction)
    : numOutputs(numOutputs), length(length), lanes(attribute.getLanes()),
      isRowWise(attribute.getRowWise()), teamSize(attribute.getTeam()),
      unrolledPasses(attribute.getUnrolledPasses()),
      unrolledSteps(attribute.getUnrolledSteps()),
      streams(attribute.getStreams()) {
  if (!isReduction) {
    outputsPerPass = numThreads * lanes;
    passStride = teamSize == 1 ? outputsPerPass : teamSize * lanes;
    valuesPerStep = numParts = 1;
    return;
  }
  int64_t numTeams = std::max<int64_t>(numThreads / teamSize, 1);
  passStride = outputsPerPass = numTeams * (isRowWise ? 1 : lanes);
  valuesPerStep = teamSize * (isRowWise ? lanes : 1);
  numParts =
      std::max<int64_t>(isRowWise ? teamSize / warpSize
                                  : numThreads / std::max(numTeams, warpSize),
                        1);
}

SmallVector<StageOp> monograph::getSplitStages(KernelOp kernel) {
  SmallVector<StageOp> split;
  for (auto [stage, isWhole] :
       llvm::zip_equal(kernel.getOps<StageOp>(), kernel.getReplicated()))
    if (!isWhole)
      split.push_back(stage);
  return split;
}

Grid::Grid(KernelOp kernel, GridAttr attribute)
    : rows(kernel.getRows()),
      rowsPerBlock(std::max<int64_t>(attribute.getRowsPerBlock(), 1)),
      numBlocks(llvm::divideCeil(rows, rowsPerBlock)),
      numThreads(attribute.getThreads()),
      hoistedBytes(attribute.getHoistedBytes()) {
  for (auto [stage, isWhole] :
       llvm::zip_equal(kernel.getOps<StageOp>(), kernel.getReplicated()))
    if (isWhole)
      replicated.insert(stage);
  if (attribute.getTileHeight() == 0)
    return;
  if (std::optional<MatrixProduct> product =
          matchTiledKernel(getSplitStages(kernel), rows)) {
    tile =
        product->getTile(attribute.getTileHeight(), attribute.getTileWidth());
    rowsPerBlock = tile->height * tile->width;
    numBlocks = tile->getNumBlocks();
  }
}

int64_t Grid::getShare(StageOp stage) const {
  int64_t numOutputs = getNumOutputs(stage);
  return isReplicated(stage) ? numOutputs : numOutputs / rows * rowsPerBlock;
}

Tiling Grid::getTiling(StageOp stage, TilingAttr attribute) const {
  int64_t length =
      getNumPoints(stage) / std::max<int64_t>(getNumOutputs(stage), 1);
  return {attribute, getShare(stage), length, numThreads,
          isa<ReduceOp>(*stage)};
}

/// Returns true if the threads of `reader` take the points that they wrote in a
/// map before it.
static bool followsMap(const Grid &grid, StageOp reader, TilingAttr reading,
                       TilingAttr writing) {
  auto getTeam = [&](TilingAttr map) {
    return map.getTeam() == 1 ? grid.numThreads : map.getTeam();
  };
  if (reading.getLanes() != writing.getLanes())
    return false;
  // Teams that each go along one row do so as they would in a map.
  if (isa<ReduceOp>(*reader))
    return reading.getRowWise() && reading.getTeam() == getTeam(writing) &&
           grid.getShare(reader) * reading.getTeam() == grid.numThreads;
  return getTeam(reading) == getTeam(writing);
}

/// Returns true if thread `i` stores the output `i` of a reduction, as it does
/// where the first threads add up the parts of several warps.
static bool givesOneToEachThread(const Tiling &sums, int64_t numThreads) {
  bool isByFirstThreads =
      sums.numParts > 1 ||
      (sums.teamSize == 1 && (sums.isRowWise || sums.lanes == 1));
  return isByFirstThreads && sums.unrolledPasses == 1 && sums.numOutputs > 1 &&
         sums.numOutputs <= std::min(sums.outputsPerPass, numThreads);
}

bool Grid::staysInThread(LoadOp load, TilingAttr reading,
                         TilingAttr writing) const {
  StageOp reader = load->getParentOfType<StageOp>();
  auto writer = load.getTensor().getDefiningOp<StageOp>();
  if (!writer || isa<ScatterOp>(*writer) || tile ||
      isReplicated(reader) != isReplicated(writer) ||
      getNumPoints(reader) != getNumOutputs(writer))
    return false;
  bool isAlike =
      isa<MapOp>(*writer)
          ? followsMap(*this, reader, reading, writing)
          : isa<MapOp>(*reader) && reading.getLanes() == 1 &&
                reading.getTeam() == 1 &&
                givesOneToEachThread(getTiling(writer, writing), numThreads);
  if (!isAlike)
    return false;
  SmallVector<int64_t> domain = reader.getDomain();
  return areEqualIndices(getPosition(load),
                         getIdentityPosition(domain, load.getContext()),
                         domain);
}

int64_t Grid::getResultBytes(Value result) const {
  int64_t share = getShare(result.getDefiningOp<StageOp>());
  if (share == 1 || !isReadInKernel(result))
    return 0;
  return llvm::alignTo(share * getByteSize(getElementTypeOrSelf(result)),
                       vectorBytes);
}

int64_t Grid::getScratchBytes(StageOp stage, const Tiling &tiling) const {
  auto reduce = dyn_cast<ReduceOp>(*stage);
  if (!reduce || tiling.numOutputs == 0)
    return 0;
  if (tile && !isReplicated(stage))
    return numThreads / warpSize * tile->height * tile->getPaddedWidth() *
           int64_t(sizeof(float));
  if (tiling.numParts == 1)
    return 0;
  int64_t numPasses = tiling.numOutputs == 1 ? 1 : tiling.unrolledPasses;
  return llvm::alignTo(
      tiling.numParts * numPasses * tiling.outputsPerPass *
          getByteSize(getAccumulatorType(reduce.getType().getElementType())),
      vectorBytes);
}

int64_t monograph::getSharedBytes(KernelOp kernel) {
  Grid grid(kernel);
  int64_t end = 0;
  auto include = [&](int64_t offset, int64_t bytes) {
    end = std::max(end, bytes == 0 ? 0 : offset + bytes);
  };
  for (StageOp stage : kernel.getOps<StageOp>()) {
    auto places = getAnnotation<PlacesAttr>(stage);
    for (auto [result, offset] :
         llvm::zip_equal(stage->getResults(), places.getResults().asArrayRef()))
      include(offset, grid.getResultBytes(result));
    include(places.getScratch(),
            grid.getScratchBytes(stage, grid.getTiling(stage)));
  }
  return end;
}

SmallVector<Value> monograph::getArguments(ResidentOp node) {
  SetVector<Value> buffers;
  DenseSet<Value> onChip;
  node.walk([&](Operation *op) {
    if (isa<RunOp>(op))
      buffers.insert_range(op->getOperands());
    else if (isa<SignalOp, LoopSignalOp>(op))
      buffers.insert(op->getOperand(0));
    else if (isa<HoldOp>(op) && node.owns(op->getOperand(0)) &&
             op->getOperand(0).getDefiningOp<AllocOp>())
      onChip.insert(op->getOperand(0));
  });
  SmallVector<Value> own, outer;
  for (Value buffer : buffers)
    if (!onChip.contains(buffer))
      (node.owns(buffer) ? own : outer).push_back(buffer);
  llvm::append_range(own, outer);
  return own;
}

static SetVector<KernelOp> getKernelsThatRun(ModuleOp module) {
  SymbolTable symbols(module);
  SetVector<KernelOp> kernels;
  module.walk([&](RunOp run) {
    kernels.insert(symbols.lookup<KernelOp>(run.getKernel()));
  });
  return kernels;
}

Operation *monograph::findUnscheduled(ModuleOp module) {
  for (KernelOp kernel : getKernelsThatRun(module)) {
    auto grid = getAnnotation<GridAttr>(kernel);
    if (!grid || grid.getBlocks() == 0 || grid.getThreads() == 0 ||
        grid.getRowsPerBlock() + grid.getTileHeight() == 0)
      return kernel;
    for (StageOp stage : kernel.getOps<StageOp>())
      if (!getAnnotation<TilingAttr>(stage) ||
          !getAnnotation<PlacesAttr>(stage) ||
          !getAnnotation<BarriersAttr>(stage))
        return stage;
  }
  Operation *found = nullptr;
  module.walk([&](ResidentOp node) {
    if (!found && !node.getThreads())
      found = node;
  });
  return found;
}

bool monograph::isScheduled(ModuleOp module) {
  return !findUnscheduled(module) && !getKernelsThatRun(module).empty();
}
