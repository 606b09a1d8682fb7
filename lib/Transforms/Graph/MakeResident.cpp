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
// that gains takes all that is in it.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Prerequisites.h"

#include "monograph/Analysis/Schedule.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Decisions.h"
#include "monograph/Transforms/Passes.h"

#include "llvm/Support/FormatVariadic.h"

namespace monograph {
#define GEN_PASS_DEF_MAKERESIDENT
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

// Times are in microseconds, on an H100.
static constexpr double launchTime = 1.0, graphBranchTime = 1.5;
static constexpr double meetingTime = 0.05, stageTime = 0.04;
/// What one multiprocessor does in that time, as `estimateWork` counts.
static constexpr double workRate = 80 << 10;
static constexpr double innerLoopTrips = 8;
/// The time that ptxas takes grows faster than the size of a function.
static constexpr int64_t maxScalarOps = 40'000;

namespace {
/// The time that some nodes would take in each form.
struct Times {
  void add(const Times &other, double weight) {
    inGraph += weight * other.inGraph;
    inBlock += weight * other.inBlock;
  }

  double inGraph = 0, inBlock = 0;
};

class Residency {
public:
  Residency(ModuleOp module, bool always)
      : symbols(module), target(getTarget(module)), always(always) {}

  void run(func::FuncOp function);

private:
  KernelOp getKernel(RunOp run) const {
    return symbols.lookup<KernelOp>(run.getKernel());
  }
  /// Returns why `loop` cannot be resident, or nothing if it can.
  StringRef findObstacle(WhileOp loop) const;
  Times estimate(LaunchOp launch) const;
  Times estimate(Region &body) const;

  SymbolTable symbols;
  Target target;
  bool always;
};

struct MakeResidentPass : monograph::impl::MakeResidentBase<MakeResidentPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

StringRef Residency::findObstacle(WhileOp loop) const {
  StringRef obstacle;
  int64_t numOps = 0;
  loop.walk([&](Operation *op) {
    if (isa<CallNode>(op))
      obstacle = "it calls a library";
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
  bool holdsInner = innerBytes <= getReservedHoldingBytes(target);
  return numOuter + (holdsInner ? 0 : numInner) > maxResidentArguments
             ? "it has too many buffers for one kernel"
             : "";
}

Times Residency::estimate(LaunchOp launch) const {
  double longest = 0, total = 0;
  for (RunOp run : launch.getOps<RunOp>()) {
    KernelOp kernel = getKernel(run);
    double latency = stageTime * llvm::range_size(kernel.getOps<StageOp>());
    double work = estimateWork(kernel) / workRate;
    int64_t spread =
        std::clamp<int64_t>(kernel.getRows(), 1, target.multiprocessors);
    longest = std::max(longest, latency + work / spread);
    total += latency + work;
  }
  return {launchTime + longest, meetingTime + total};
}

Times Residency::estimate(Region &body) const {
  Times times;
  for (Operation &op : body.getOps()) {
    if (auto launch = dyn_cast<LaunchOp>(op)) {
      times.add(estimate(launch), 1);
    } else if (isa<CondOp, SwitchOp, WhileOp>(op)) {
      times.add({graphBranchTime, meetingTime}, 1);
      for (Region &inner : op.getRegions())
        times.add(estimate(inner),
                  isa<WhileOp>(op) ? innerLoopTrips : 1.0 / op.getNumRegions());
    }
  }
  return times;
}

static void enclose(WhileOp loop) {
  OpBuilder builder(loop);
  auto node = ResidentOp::create(builder, loop.getLoc(),
                                 builder.getType<TokenType>(), Scope::Block, 1,
                                 /*threads=*/nullptr, /*after=*/ValueRange());
  ResidentOp::ensureTerminator(node.getRegion(), builder, loop.getLoc());
  loop->moveBefore(node.getBody()->getTerminator());
}

void Residency::run(func::FuncOp function) {
  SmallVector<Attribute> decisions;
  SmallVector<WhileOp> chosen;
  function.walk<WalkOrder::PreOrder>([&](WhileOp loop) {
    if (loop->getParentOfType<ResidentOp>())
      return WalkResult::skip();
    std::string reason = findObstacle(loop).str();
    bool isResident = reason.empty();
    if (isResident && always) {
      reason = "--cond=resident";
    } else if (isResident) {
      Times trip = estimate(loop.getRegion());
      isResident = trip.inBlock < trip.inGraph;
      reason = llvm::formatv(
          "{0:f1} µs a trip in one block, against {1:f1} in a graph",
          trip.inBlock, trip.inGraph);
    }
    decisions.push_back(describeDecision(
        loop, isResident ? "resident in one block" : "not resident", reason));
    if (!isResident)
      return WalkResult::advance();
    chosen.push_back(loop);
    return WalkResult::skip();
  });
  llvm::for_each(chosen, enclose);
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
  Residency residency(module, always);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (failed(expectBuffers(function)))
      return signalPassFailure();
    residency.run(function);
  }
}
