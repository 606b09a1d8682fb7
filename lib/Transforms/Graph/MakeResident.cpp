//===- MakeResident.cpp - Keeps small loops in one kernel -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A kernel node costs about a microsecond however little it does, and a barrier
// in a block a twentieth of that. But a block has one multiprocessor. So a loop
// becomes resident if its launches are many and light, and the outermost loop
// that gains takes all that is in it. More blocks divide the work, but must
// meet wherever one needs what another has written.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Ownership.h"
#include "Prerequisites.h"

#include "monograph/Analysis/Schedule.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Decisions.h"
#include "monograph/Transforms/Passes.h"

#include "llvm/Support/FormatVariadic.h"

#include <set>

namespace monograph {
#define GEN_PASS_DEF_MAKERESIDENT
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

// Times are in microseconds, on an H100.
static constexpr double launchTime = 1.0, graphBranchTime = 1.5;
static constexpr double meetingTime = 0.05, stageTime = 0.04;
/// A barrier, and then the way to the device's cache and back.
static constexpr double clusterExchangeTime = 0.85, gridExchangeTime = 1.5;
/// What one multiprocessor does in that time, as `estimateWork` counts.
static constexpr double workRate = 80 << 10;
static constexpr double innerLoopTrips = 8;
/// The time that ptxas takes grows faster than the size of a function.
static constexpr int64_t maxScalarOps = 40'000;

namespace {
/// What some nodes would take in each form.
struct Times {
  void add(const Times &other, double weight) {
    inGraph += weight * other.inGraph;
    resident += weight * other.resident;
    exchanges += weight * other.exchanges;
  }

  double inGraph = 0, resident = 0, exchanges = 0;
};

struct Choice {
  int64_t numBlocks = 1;
  Times trip;
};

class Residency {
public:
  Residency(ModuleOp module, Scope wanted, bool always);

  void run(func::FuncOp function);

private:
  KernelOp getKernel(RunOp run) const {
    return symbols.lookup<KernelOp>(run.getKernel());
  }
  /// Returns why `loop` cannot be resident, or nothing if it can.
  StringRef findObstacle(WhileOp loop) const;
  Times estimate(LaunchOp launch, int64_t numBlocks) const;
  Times estimate(Region &body, int64_t numBlocks,
                 const Ownership &ownership) const;
  Choice estimate(WhileOp loop, int64_t numBlocks) const;
  Choice chooseBlocks(WhileOp loop) const;
  std::string describe(const Choice &choice) const;

  SymbolTable symbols;
  Target target;
  int64_t maxBlocks;
  Scope scope;
  bool always;
};

struct MakeResidentPass : monograph::impl::MakeResidentBase<MakeResidentPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

Residency::Residency(ModuleOp module, Scope wanted, bool always)
    : symbols(module), target(getTarget(module)),
      maxBlocks(getMaxBlocks(wanted, target)),
      scope(maxBlocks > 1 ? wanted : Scope::Block), always(always) {}

StringRef Residency::findObstacle(WhileOp loop) const {
  StringRef obstacle;
  int64_t numOps = 0;
  loop.walk([&](Operation *op) {
    if (isa<CallNode>(op))
      obstacle =
          getOutsideCallee(op) ? "it has an outside op" : "it calls a library";
    else if (isa<ResidentOp>(op))
      obstacle = "a part of it is resident already";
    else if (auto run = dyn_cast<RunOp>(op))
      getKernel(run).walk([&](Operation *) { ++numOps; });
  });
  if (!obstacle.empty())
    return obstacle;
  if (numOps > maxScalarOps)
    return "it is too much code for one kernel";

  // The loop's own buffers need no address if they surely fit on chip.
  size_t numOuter = 0, numInner = 0;
  int64_t innerBytes = 0;
  for (const Access &access : getAccesses(loop)) {
    if (!access.value)
      continue;
    auto alloc = access.value.getDefiningOp<AllocOp>();
    bool isInner = alloc && loop->isAncestor(alloc);
    ++(isInner ? numInner : numOuter);
    if (isInner)
      innerBytes += llvm::alignTo(getByteSize(alloc.getType()), vectorBytes);
  }
  bool holdsInner =
      scope == Scope::Block && innerBytes <= getReservedHoldingBytes(target);
  return numOuter + (holdsInner ? 0 : numInner) > maxResidentArguments
             ? "it has too many buffers for one kernel"
             : "";
}

Times Residency::estimate(LaunchOp launch, int64_t numBlocks) const {
  double longest = 0, total = 0;
  for (RunOp run : launch.getOps<RunOp>()) {
    KernelOp kernel = getKernel(run);
    double latency = stageTime * llvm::range_size(kernel.getOps<StageOp>());
    double work = estimateWork(kernel) / workRate, splitWork = 0;
    for (StageOp stage : getSplitStages(kernel))
      splitWork += estimateWork(stage) / workRate;
    int64_t rows = kernel.getRows();
    int64_t spread = std::clamp<int64_t>(rows, 1, target.multiprocessors);
    longest = std::max(longest, latency + work / spread);
    double othersShare = 1 - double(getEvenShare(kernel, numBlocks)) / rows;
    total += latency + work - othersShare * splitWork;
  }
  return {launchTime + longest, meetingTime + total};
}

Times Residency::estimate(Region &body, int64_t numBlocks,
                          const Ownership &ownership) const {
  Times times;
  for (Operation &op : body.getOps()) {
    times.exchanges += ownership.beforeOps.contains(&op);
    if (auto launch = dyn_cast<LaunchOp>(op)) {
      times.add(estimate(launch, numBlocks), 1);
    } else if (isa<CondOp, SwitchOp, WhileOp>(op)) {
      times.add({graphBranchTime, meetingTime}, 1);
      for (Region &inner : op.getRegions())
        times.add(estimate(inner, numBlocks, ownership),
                  isa<WhileOp>(op) ? innerLoopTrips : 1.0 / op.getNumRegions());
    }
  }
  return times;
}

Choice Residency::estimate(WhileOp loop, int64_t numBlocks) const {
  SmallVector<SharedRun, 0> runs;
  if (numBlocks > 1)
    loop.walk([&](RunOp run) {
      KernelOp kernel = getKernel(run);
      auto grid = GridAttr::get(loop.getContext(), 0, 0,
                                getEvenShare(kernel, numBlocks), 0, 0, -1, "");
      runs.emplace_back(run, kernel, Grid(kernel, grid), numBlocks);
    });
  Ownership ownership(loop, runs);
  if (numBlocks > 1) {
    ownership.chooseHolds(
        [](Value buffer, bool isWritten) {
          return !isWritten || !buffer.getDefiningOp<GlobalBufferOp>();
        },
        target.sharedBytes - target.getSharedBudget() / 2);
    ownership.placeExchanges();
  }
  Times trip = estimate(loop.getRegion(), numBlocks, ownership);
  trip.resident +=
      trip.exchanges *
      (scope == Scope::Grid ? gridExchangeTime : clusterExchangeTime);
  return {numBlocks, trip};
}

/// Blocks own their slices only if their number divides the rows.
Choice Residency::chooseBlocks(WhileOp loop) const {
  std::set<int64_t> counts = {maxBlocks};
  for (int64_t count = 2; count < maxBlocks; count *= 2)
    counts.insert(count);
  loop.walk([&](RunOp run) {
    int64_t count = maxBlocks;
    while (getKernel(run).getRows() % count != 0)
      --count;
    if (count > 1)
      counts.insert(count);
  });
  std::optional<Choice> best;
  for (int64_t count : counts)
    if (Choice choice = estimate(loop, count);
        !best || choice.trip.resident < best->trip.resident)
      best = choice;
  return *best;
}

std::string Residency::describe(const Choice &choice) const {
  if (scope == Scope::Block)
    return "in one block";
  return llvm::formatv("in a {0} of {1} blocks", stringifyScope(scope),
                       choice.numBlocks);
}

static void enclose(WhileOp loop, Scope scope, int64_t numBlocks) {
  OpBuilder builder(loop);
  auto node =
      ResidentOp::create(builder, loop.getLoc(), builder.getType<TokenType>(),
                         scope, numBlocks, /*threads=*/nullptr,
                         /*after=*/ValueRange());
  ResidentOp::ensureTerminator(node.getRegion(), builder, loop.getLoc());
  loop->moveBefore(node.getBody()->getTerminator());
}

void Residency::run(func::FuncOp function) {
  SmallVector<Attribute> decisions;
  SmallVector<std::pair<WhileOp, int64_t>> chosen;
  function.walk<WalkOrder::PreOrder>([&](WhileOp loop) {
    if (loop->getParentOfType<ResidentOp>())
      return WalkResult::skip();
    if (StringRef obstacle = findObstacle(loop); !obstacle.empty()) {
      decisions.push_back(describeDecision(loop, "not resident", obstacle));
      return WalkResult::advance();
    }
    Choice choice = chooseBlocks(loop);
    auto [inGraph, resident, exchanges] = choice.trip;
    std::string reason = llvm::formatv(
        "{0}{1:f1} µs a trip {2}, against {3:f1} in a graph",
        always ? "it was demanded: " : "", resident, describe(choice), inGraph);
    if (scope != Scope::Block)
      reason +=
          llvm::formatv("; the blocks meet {0:f1} times a trip", exchanges);
    bool isResident = always || resident < inGraph;
    decisions.push_back(describeDecision(
        loop, isResident ? "resident " + describe(choice) : "not resident",
        reason));
    if (!isResident)
      return WalkResult::advance();
    chosen.emplace_back(loop, choice.numBlocks);
    return WalkResult::skip();
  });
  for (auto [loop, numBlocks] : chosen)
    enclose(loop, scope, numBlocks);
  addDecisions(function, decisions);
}

void MakeResidentPass::runOnOperation() {
  ModuleOp module = getOperation();
  OpPassManager earlier = getPassesForTensors(module, Level::Buffered);
  if (failed(runPipeline(earlier, module)))
    return signalPassFailure();
  if (!always &&
      (!getAnnotation<TargetAttr>(module) || !getTarget(module).hasThreads()))
    return;
  Residency residency(module, scope, always);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (failed(expectBuffers(function)))
      return signalPassFailure();
    residency.run(function);
  }
}
