//===- Schedule.cpp - Decides all that the emitter obeys ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Everything is decided before anything is written, so that what a kernel had
// at the start, which is kept, is not confused with what this pass gives it.
//
//===----------------------------------------------------------------------===//

#include "../Graph/Accesses.h"
#include "../Graph/Prerequisites.h"
#include "Geometry.h"
#include "Holding.h"
#include "SharedMemory.h"
#include "Tilings.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

#include <map>

namespace monograph {
#define GEN_PASS_DEF_SCHEDULE
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
/// One schedule of a kernel, and the runs that use it.
struct Variant {
  KernelOp kernel;
  GridAttr grid;
  SmallVector<StageSchedule> stages;
  SmallVector<RunOp> runs;
};

class Scheduler {
public:
  explicit Scheduler(ModuleOp module)
      : symbols(module), target(getTarget(module)) {}

  void decide(Block &block);
  void apply();

private:
  /// What suits a kernel if it has a launch to itself.
  struct Preference {
    GridAttr grid;
    double work;
  };

  KernelOp getKernel(RunOp run) {
    return symbols.lookup<KernelOp>(run.getKernel());
  }
  /// Returns the device, or what a kernel in a resident node has of it.
  const Target &getTargetOf(RunOp run);
  Preference getPreference(RunOp run);
  int64_t chooseThreads(Operation *node);
  void decide(RunOp run, int64_t numThreads);
  /// `inFlight` is what kernels that may still be running write.
  void decide(LaunchOp launch, const DenseSet<ResourceId> &inFlight);
  void decide(ResidentOp node);

  SymbolTable symbols;
  Target target;
  /// By the blocks of a resident node.
  std::map<int64_t, Target> partTargets;
  DenseMap<std::pair<Operation *, const Target *>, Preference> preferences;
  SmallVector<std::pair<ResidentOp, int64_t>> residentThreads;
  /// By the kernel, and its threads and the inputs that are overwritten.
  llvm::MapVector<std::pair<Operation *, Attribute>, Variant> variants;
};

struct SchedulePass : monograph::impl::ScheduleBase<SchedulePass> {
  void runOnOperation() override;
};
} // namespace

const Target &Scheduler::getTargetOf(RunOp run) {
  auto node = run->getParentOfType<ResidentOp>();
  if (!node)
    return target;
  Target &part = partTargets[node.getBlocks()] = target;
  part.multiprocessors = node.getBlocks();
  part.sharedBytes = target.getSharedBudget() -
                     getReservedHoldingBytes(target) - residentHeaderBytes;
  return part;
}

Scheduler::Preference Scheduler::getPreference(RunOp run) {
  KernelOp kernel = getKernel(run);
  const Target &device = getTargetOf(run);
  bool isShared = &device != &target && device.multiprocessors > 1;
  auto [entry, isNew] = preferences.try_emplace({kernel, &device});
  if (isNew)
    entry->second = {(isShared ? chooseSharedGrid : chooseGrid)(kernel, device),
                     estimateWork(kernel)};
  return entry->second;
}

static SmallVector<RunOp> getRuns(Operation *node) {
  SmallVector<RunOp> runs;
  node->walk([&](RunOp run) { runs.push_back(run); });
  return runs;
}

/// The runs of a node have blocks of one size: that which suits the heaviest.
/// If they are few, a light run may be the last to end, and may ask for more.
int64_t Scheduler::chooseThreads(Operation *node) {
  // More threads would leave each too few registers for a whole loop.
  constexpr int64_t maxResidentThreads = 512;
  int64_t limit = isa<ResidentOp>(node) ? maxResidentThreads : maxBlockThreads;
  int64_t numBlocks = 0, forHeaviest = 1, forSlowest = 1;
  double mostWork = -1, mostBlockWork = -1;
  for (RunOp run : getRuns(node)) {
    KernelOp kernel = getKernel(run);
    if (auto given = getAnnotation<GridAttr>(kernel);
        given && given.getThreads() != 0)
      return given.getThreads();
    auto [grid, work] = getPreference(run);
    numBlocks += grid.getBlocks();
    if (work > mostWork)
      std::tie(forHeaviest, mostWork) = std::pair(grid.getThreads(), work);
    if (double blockWork = work / grid.getBlocks(); blockWork > mostBlockWork)
      std::tie(forSlowest, mostBlockWork) =
          std::pair(grid.getThreads(), blockWork);
    // A tile's shared memory grows with the warps.
    if (grid.getTileHeight() != 0)
      limit = std::min(limit, grid.getThreads());
  }
  bool isOneWave = isa<LaunchOp>(node) && numBlocks <= target.multiprocessors;
  return std::min(isOneWave ? std::max(forHeaviest, forSlowest) : forHeaviest,
                  limit);
}

void Scheduler::decide(RunOp run, int64_t numThreads) {
  KernelOp kernel = getKernel(run);
  if (auto given = getAnnotation<GridAttr>(kernel);
      given && given.getThreads() != 0)
    numThreads = given.getThreads();
  const Target &device = getTargetOf(run);
  SmallVector<int64_t> key = {numThreads, device.sharedBytes,
                              device.multiprocessors};
  for (Value input : run.getInputs())
    key.push_back(llvm::find(run.getOutputs(), input) -
                  run.getOutputs().begin());
  Variant &variant =
      variants[{kernel, DenseI64ArrayAttr::get(run.getContext(), key)}];
  variant.runs.push_back(run);
  if (variant.kernel)
    return;

  variant.kernel = kernel;
  bool isResident = &device != &target;
  variant.grid = completeGrid(kernel, getPreference(run).grid, numThreads,
                              device, isResident);
  Grid grid(kernel, variant.grid);
  for (StageOp stage : kernel.getOps<StageOp>()) {
    auto tiling = getAnnotation<TilingAttr>(stage);
    variant.stages.push_back(
        {stage, tiling ? tiling : chooseTiling(stage, grid, device, isResident),
         getAnnotation<PlacesAttr>(stage), getAnnotation<BarriersAttr>(stage)});
  }
  for (auto [earlier, later] :
       llvm::zip(variant.stages, llvm::drop_begin(variant.stages))) {
    auto map = dyn_cast<MapOp>(*earlier.stage);
    auto reduce = dyn_cast<ReduceOp>(*later.stage);
    if (map && reduce && !getAnnotation<TilingAttr>(map))
      earlier.tiling =
          followReduction(map, earlier.tiling, reduce, later.tiling, grid);
  }
  if (llvm::any_of(variant.stages, [](const StageSchedule &stage) {
        return stage.tiling.getStreams();
      }))
    variant.grid = limitRegistersForStreaming(variant.grid);
  choosePlaces(variant.stages, grid, device);
  chooseBarriers(variant.stages, grid, kernel, run);
}

void Scheduler::decide(LaunchOp launch, const DenseSet<ResourceId> &inFlight) {
  int64_t numThreads = chooseThreads(launch), numBlocks = 0;
  for (RunOp run : launch.getOps<RunOp>()) {
    decide(run, numThreads);
    numBlocks += getPreference(run).grid.getBlocks();
  }
  if (!target.hasProgrammaticEdges())
    return;

  MonographDialect *dialect = getMonographDialect(launch);
  Builder builder(launch);
  for (RunOp run : launch.getOps<RunOp>()) {
    SmallVector<int32_t> early;
    for (auto [number, input] : llvm::enumerate(run.getInputs()))
      if (!inFlight.contains(getResourceId(input)))
        early.push_back(number);
    if (early.empty() || dialect->getEarlyAttrHelper().isAttrPresent(run))
      continue;
    dialect->getEarlyAttrHelper().setAttr(run,
                                          builder.getDenseI32ArrayAttr(early));
    // Blocks of later waves never wait, and would only ask for lines twice.
    if (numBlocks <= 2 * target.multiprocessors)
      dialect->getPrefetchAttrHelper().setAttr(run, builder.getUnitAttr());
  }
}

void Scheduler::decide(ResidentOp node) {
  int64_t numThreads =
      node.getThreads() ? *node.getThreads() : chooseThreads(node);
  residentThreads.emplace_back(node, numThreads);
  for (RunOp run : getRuns(node))
    decide(run, numThreads);
}

void Scheduler::decide(Block &block) {
  // A kernel may start while any earlier one of its graph still runs. But a
  // conditional node, and each run of a body, ends before what follows starts.
  DenseSet<ResourceId> inFlight;
  for (NodeOp node : block.getOps<NodeOp>()) {
    auto launch = dyn_cast<LaunchOp>(*node);
    if (auto resident = dyn_cast<ResidentOp>(*node)) {
      decide(resident);
    } else if (!launch) {
      for (Region &body : node->getRegions())
        decide(body.front());
    } else {
      decide(launch, inFlight);
    }
    if (isa<LaunchOp, ResidentOp, CallNode>(*node))
      for (const Access &access : getAccesses(node))
        if (access.isWrite)
          inFlight.insert(access.resource);
  }
}

void Scheduler::apply() {
  // Variants whose runs differ in no way that matters become one.
  DenseMap<std::pair<Operation *, Attribute>, KernelOp> made;
  DenseSet<Operation *> taken;
  for (Variant &variant : llvm::make_second_range(variants)) {
    SmallVector<Attribute> all = {variant.grid};
    for (const StageSchedule &stage : variant.stages)
      all.append({stage.tiling, stage.places, stage.barriers});
    KernelOp &kernel =
        made[{variant.kernel, ArrayAttr::get(variant.grid.getContext(), all)}];
    if (!kernel) {
      kernel = variant.kernel;
      if (!taken.insert(kernel).second) {
        kernel = kernel.clone();
        symbols.insert(kernel, std::next(variant.kernel->getIterator()));
      }
      annotate(kernel, variant.grid);
      for (auto [stage, schedule] :
           llvm::zip_equal(kernel.getOps<StageOp>(), variant.stages)) {
        annotate(stage, schedule.tiling);
        annotate(stage, schedule.places);
        annotate(stage, schedule.barriers);
      }
    }
    for (RunOp run : variant.runs)
      run.setKernel(kernel.getSymName());
  }

  for (auto [node, numThreads] : residentThreads) {
    int64_t numSharedRuns = llvm::count_if(getRuns(node), [&](RunOp run) {
      return Grid(getKernel(run)).numBlocks > 1;
    });
    if (!node.getThreads() && target.hasThreads())
      node.setKeeps(chooseKeptBytes(numThreads, numSharedRuns));
    node.setThreads(numThreads);
    placeOnChip(node, symbols, target);
  }
}

void SchedulePass::runOnOperation() {
  ModuleOp module = getOperation();
  if (!getAnnotation<TargetAttr>(module))
    setTarget(module, llvm::cantFail(Target::parse("cpu")));
  OpPassManager earlier = getPassesForTensors(module, Level::Planned);
  if (failed(runPipeline(earlier, module)))
    return signalPassFailure();
  Scheduler scheduler(module);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (failed(expectNodes(function)))
      return signalPassFailure();
    for (Block &block : function.getBody())
      scheduler.decide(block);
  }
  scheduler.apply();
}
