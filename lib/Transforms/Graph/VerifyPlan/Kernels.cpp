//===- Kernels.cpp - Checks kernels' schedules ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A schedule may be written by hand, so this checks all that the emitter relies
// on: the target's limits, the form of each tiling, and that barriers part the
// accesses of different threads to shared memory and to buffers.
//
//===----------------------------------------------------------------------===//

#include "Checks.h"

#include "monograph/Analysis/Schedule.h"
#include "monograph/Analysis/Stages.h"

#include <numeric>

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

static LogicalResult verifyGrid(KernelOp kernel, const Target &target) {
  auto attribute = getAnnotation<GridAttr>(kernel);
  if (attribute.getRowsPerBlock() != 0 && attribute.getTileHeight() != 0)
    return kernel.emitOpError("expected either rows or a tile, but has both");
  if ((attribute.getThreads() > 1) != target.hasThreads())
    return kernel.emitOpError() << "cannot have " << attribute.getThreads()
                                << " threads on " << target.getName();
  Grid grid(kernel);
  if (attribute.getTileHeight() != 0 && (!grid.tile || !target.hasThreads()))
    return kernel.emitOpError("cannot be computed in tiles");
  if (attribute.getRowsPerBlock() > grid.rows)
    return kernel.emitOpError()
           << "has only " << grid.rows << " rows for a block";
  if (attribute.getBlocks() != grid.numBlocks)
    return kernel.emitOpError() << "needs " << grid.numBlocks
                                << " blocks, but has " << attribute.getBlocks();
  return success();
}

static LogicalResult verifyTiling(StageOp stage, const Grid &grid) {
  Tiling tiling = grid.getTiling(stage);
  bool isShared = isa<ReduceOp>(*stage) && !grid.isTiled(stage);
  bool hasRuns =
      isa<MapOp>(*stage) && !grid.isTiled(stage) &&
      grid.numThreads % tiling.teamSize == 0 &&
      tiling.numOutputs % (tiling.outputsPerPass * tiling.unrolledPasses) == 0;
  if (!isShared && (tiling.isRowWise || (tiling.teamSize > 1 && !hasRuns)))
    return stage.emitOpError("has no reduced values for a team to go along");
  if (tiling.streams && !(isa<ReduceOp>(*stage) && grid.isTiled(stage)))
    return stage.emitOpError("is no product in tiles, so it cannot stream");
  if (tiling.teamSize > grid.numThreads)
    return stage.emitOpError()
           << "has a team of " << tiling.teamSize << " in a block of "
           << grid.numThreads << " threads";
  if (isShared && tiling.numOutputs == 1 &&
      (!tiling.isRowWise ||
       (tiling.numParts > 1 && tiling.teamSize != grid.numThreads)))
    return stage.emitOpError(
        "has one output in a block, so it must be row-wise, "
        "with a team within a warp or of the whole block");
  int64_t run = tiling.length;
  if (!tiling.isRowWise)
    run = std::gcd(tiling.numOutputs,
                   grid.tile && !grid.isReplicated(stage)
                       ? std::gcd(grid.tile->numColumns, grid.tile->width)
                       : getNumOutputs(stage));
  // A tile's sums are aligned only so far in its scratch memory.
  if (isa<ReduceOp>(*stage) && !isShared)
    run = std::gcd(run, vectorBytes / sizeof(float));
  if (!isStraightLine(stage))
    run = 1;
  if (run % tiling.lanes != 0)
    return stage.emitOpError() << "expected lanes that divide " << run
                               << ", but got " << tiling.lanes;
  return success();
}

namespace {
/// Follows what the threads of a block may be doing between two barriers.
class HazardChecker {
public:
  HazardChecker(RunOp run, KernelOp kernel, const Grid &grid)
      : run(run), kernel(kernel), grid(grid) {}

  LogicalResult verify(StageOp stage);

private:
  /// Adds a touch. It must not conflict with one of another stage.
  LogicalResult add(StageOp stage, Place place, bool writes,
                    bool conflictsWithOwn = false);
  Place getShared(int64_t offset, int64_t bytes) const {
    return {&grid, offset, offset + bytes};
  }
  /// Checks that shared memory holds no other result.
  LogicalResult claim(StageOp stage, Place place);

  RunOp run;
  KernelOp kernel;
  const Grid &grid;
  Touches pending;
  DenseMap<Value, Place> results;
};
} // namespace

LogicalResult HazardChecker::add(StageOp stage, Place place, bool writes,
                                 bool conflictsWithOwn) {
  Touch touch = {nullptr, place, !writes, writes, stage};
  for (const Touch &other : pending) {
    if ((other.op == stage && !conflictsWithOwn) || !touch.conflictsWith(other))
      continue;
    InFlightDiagnostic error =
        stage.emitOpError()
        << "needs a barrier before it " << (writes ? "writes" : "reads")
        << (place.space == &grid ? " shared memory" : " a buffer");
    error.attachNote(other.op->getLoc())
        << "another thread may still be "
        << (other.writes ? "writing" : "reading") << " it here";
    return error;
  }
  // A kernel reads from a buffer only what it held at the start.
  if (!writes || place.space == &grid)
    pending.push_back(touch);
  return success();
}

LogicalResult HazardChecker::claim(StageOp stage, Place place) {
  if (place.begin < 0 || place.begin % vectorBytes != 0 ||
      place.begin > INT32_MAX)
    return stage.emitOpError()
           << "expected a place in shared memory at a multiple of "
           << vectorBytes << ", but got " << place.begin;
  for (auto [result, other] : results)
    if (place.overlaps(other) &&
        llvm::any_of(result.getUsers(), [&](Operation *user) {
          return isa<LoadOp>(user) &&
                 !user->getParentOfType<StageOp>()->isBeforeInBlock(stage);
        }))
      return stage.emitOpError(
          "overwrites shared memory that is still to be read");
  return success();
}

LogicalResult HazardChecker::verify(StageOp stage) {
  auto places = getAnnotation<PlacesAttr>(stage);
  auto barriers = getAnnotation<BarriersAttr>(stage);
  auto storeToBuffers = [&](bool conflictsWithOwn) {
    for (auto [result, buffer] :
         llvm::zip_equal(kernel.getYieldedValues(), run.getOutputs()))
      if (result.getDefiningOp() == stage &&
          failed(add(stage, getPlace(buffer), true, conflictsWithOwn)))
        return failure();
    return success();
  };
  if (barriers.getStart())
    pending.clear();
  llvm::SmallSetVector<Value, 8> sources;
  for (LoadOp load : getLoads(stage)) {
    Operation *writer = load.getTensor().getDefiningOp();
    if (writer && grid.staysInThread(load, getAnnotation<TilingAttr>(stage),
                                     getAnnotation<TilingAttr>(writer)))
      pending.push_back(
          {nullptr, results.lookup(load.getTensor()), true, false, stage});
    else
      sources.insert(load.getTensor());
  }
  for (Value source : sources) {
    auto argument = dyn_cast<BlockArgument>(source);
    Place place = argument ? getPlace(run.getInputs()[argument.getArgNumber()])
                           : results.lookup(source);
    if (failed(add(stage, place, /*writes=*/false)))
      return failure();
  }
  // Every thread computes a block's only output, and then one stores it.
  bool storesLate = grid.getShare(stage) == 1 && !isa<ScatterOp>(*stage);
  if (!storesLate && failed(storeToBuffers(/*conflictsWithOwn=*/false)))
    return failure();

  Place scratch = getShared(places.getScratch(),
                            grid.getScratchBytes(stage, grid.getTiling(stage)));
  if (scratch.begin != scratch.end) {
    if (barriers.getScratch())
      pending.clear();
    if (failed(claim(stage, scratch)) ||
        failed(add(stage, scratch, /*writes=*/true)))
      return failure();
    pending = {{nullptr, scratch, true, false, stage}};
  }
  for (auto [result, offset] :
       llvm::zip_equal(stage->getResults(), places.getResults().asArrayRef())) {
    Place place = getShared(offset, grid.getResultBytes(result));
    if (place.begin == place.end)
      continue;
    if (failed(claim(stage, place)) ||
        failed(add(stage, place, true, /*conflictsWithOwn=*/true)))
      return failure();
    results[result] = place;
  }
  if (storesLate && barriers.getStore())
    pending.clear();
  return storesLate ? storeToBuffers(/*conflictsWithOwn=*/true) : success();
}

static LogicalResult verifyKernel(KernelOp kernel, const Target &target) {
  if (failed(verifyGrid(kernel, target)))
    return failure();
  Grid grid(kernel);
  for (StageOp stage : kernel.getOps<StageOp>()) {
    auto places = getAnnotation<PlacesAttr>(stage);
    if (places.getResults().size() != stage->getNumResults())
      return stage.emitOpError()
             << "expected " << stage->getNumResults() << " places, but got "
             << places.getResults().size();
    if (failed(verifyTiling(stage, grid)))
      return failure();
  }
  if (int64_t bytes = getSharedBytes(kernel);
      target.hasThreads() && bytes > target.sharedBytes)
    return kernel.emitOpError()
           << "needs " << bytes << " bytes of shared memory, but a block on "
           << target.getName() << " has " << target.sharedBytes;
  return success();
}

static LogicalResult verifyRun(RunOp run, KernelOp kernel) {
  if (DenseI32ArrayAttr early =
          getMonographDialect(run)->getEarlyAttrHelper().getAttr(run))
    for (unsigned number : early.asArrayRef())
      if (number >= run.getInputs().size())
        return run.emitOpError()
               << "has no input " << int(number) << " to read early";
  // A factor may be held in shared memory, which is behind no cache.
  if (run->getParentOfType<ResidentOp>() &&
      llvm::any_of(kernel.getOps<StageOp>(), [](StageOp stage) {
        return getAnnotation<TilingAttr>(stage).getStreams();
      }))
    return run.emitOpError("cannot stream a factor in a resident node");
  Grid grid(kernel);
  HazardChecker hazards(run, kernel, grid);
  return success(llvm::all_of(kernel.getOps<StageOp>(), [&](StageOp stage) {
    return succeeded(hazards.verify(stage));
  }));
}

LogicalResult checker::verifyKernels(ModuleOp module) {
  SymbolTable symbols(module);
  Target target = getTarget(module);
  DenseSet<Operation *> verified;
  WalkResult result = module.walk([&](LaunchOp launch) -> WalkResult {
    int64_t numThreads = 0, numBlocks = 0;
    for (RunOp run : launch.getOps<RunOp>()) {
      auto kernel = symbols.lookup<KernelOp>(run.getKernel());
      if ((verified.insert(kernel).second &&
           failed(verifyKernel(kernel, target))) ||
          failed(verifyRun(run, kernel)))
        return WalkResult::interrupt();
      auto grid = getAnnotation<GridAttr>(kernel);
      if (numThreads != 0 && numThreads != grid.getThreads())
        return run.emitOpError()
               << "has blocks of " << grid.getThreads()
               << " threads, but those of its launch have " << numThreads;
      numThreads = grid.getThreads();
      numBlocks += grid.getBlocks();
    }
    if (numBlocks > INT32_MAX)
      return launch.emitOpError() << "has " << numBlocks
                                  << " blocks, and the limit is " << INT32_MAX;
    return WalkResult::advance();
  });
  if (!result.wasInterrupted())
    result = module.walk([&](ResidentOp node) -> WalkResult {
      return verifySchedule(node, symbols, target);
    });
  return failure(result.wasInterrupted());
}
