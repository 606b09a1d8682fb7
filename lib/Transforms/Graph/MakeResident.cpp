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

#include "monograph/Analysis/MatrixProduct.h"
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
static constexpr double launchTime = 1.2, graphBranchTime = 1.5;
/// The way to the device's cache and back.
static constexpr double cacheTime = 0.4;
static constexpr double meetingTime = 0.05, stageTime = 0.04;
/// A barrier, and then the way to the device's cache and back.
static constexpr double clusterExchangeTime = 0.85, gridExchangeTime = 1.5;
/// One way through a neighbour's shared memory, or through the device's cache.
static constexpr double clusterMailTime = 0.25, gridMailTime = 0.85;
/// What mail takes in addition, if it waits for the block's other stores.
static constexpr double fenceTime = 0.6;
/// A graph's kernels fetch weights ahead. After an exchange, blocks must wait
/// for those that they have no room for.
static constexpr double refillTime = 0.8;
/// The packets that a block takes in a microsecond.
static constexpr double packetRate = 3000;
/// Several blocks must gain this much by the model, which is rougher for them,
/// and more so the more often they meet.
static constexpr double sharingMargin = 0.08, marginPerExchange = 0.01;
/// What one multiprocessor does in a microsecond, as `estimateWork` counts.
static constexpr double workRate = 80 << 10;
/// The bytes that the device's cache gives all of them in a microsecond.
static constexpr double cacheRate = 4.5e6;
/// What a kernel with tiles takes to fill them, and the multiplications of one
/// multiprocessor in a microsecond: first without tensor cores, then with them.
static constexpr double tileTime = 2.3, tileRate = 45e3;
static constexpr double tensorTileTime = 0.6, tensorTileRate = 190e3;
/// Without tensor cores, tiles of fewer rows than this are no faster.
static constexpr double leastTileRows = 16;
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
  double getCost() const {
    if (scope == Scope::Block)
      return trip.resident;
    return trip.resident *
           (1 + sharingMargin + marginPerExchange * trip.exchanges);
  }
  std::string describe() const;

  Scope scope = Scope::Block;
  int64_t numBlocks = 1;
  /// The part of all that the loop touches for which the blocks have no room.
  double spilled = 0;
  Times trip = {};
  /// Why more blocks were not considered, if they were not.
  StringRef limit = {};
};

class Residency {
public:
  Residency(ModuleOp module, Scope wanted, bool always);

  void run(func::FuncOp function);

private:
  KernelOp getKernel(RunOp run) const {
    return symbols.lookup<KernelOp>(run.getKernel());
  }
  /// Returns why `loop` cannot be resident in `scope`, or nothing if it can.
  StringRef findObstacle(WhileOp loop, Scope scope) const;
  Times estimate(LaunchOp launch, const Choice &choice) const;
  Times estimate(Region &body, const Choice &choice,
                 const Ownership &ownership) const;
  Times estimate(WhileOp loop, const Choice &choice) const;
  std::set<int64_t> getBlockCounts(WhileOp loop, Scope scope) const;
  Choice choose(WhileOp loop) const;

  SymbolTable symbols;
  Target target;
  /// From the narrowest.
  SmallVector<Scope> scopes;
  bool always;
};

struct MakeResidentPass : monograph::impl::MakeResidentBase<MakeResidentPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

Residency::Residency(ModuleOp module, Scope wanted, bool always)
    : symbols(module), target(getTarget(module)), always(always) {
  for (Scope scope : {Scope::Cluster, Scope::Grid})
    if (getMaxBlocks(scope, target) > 1 &&
        (always ? scope == wanted : scope <= wanted))
      scopes.push_back(scope);
  if (!always || scopes.empty())
    scopes.insert(scopes.begin(), Scope::Block);
}

StringRef Residency::findObstacle(WhileOp loop, Scope scope) const {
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

static int64_t countBytes(WhileOp loop) {
  int64_t bytes = 0;
  for (const Access &access : getAccesses(loop))
    if (access.value && isa<MemRefType>(access.value.getType()))
      bytes += getByteSize(access.value.getType());
  return bytes;
}

/// Returns how long `kernel` computes in a graph, where each multiprocessor
/// takes `share` of its rows.
static double estimateComputing(KernelOp kernel, double share) {
  using enum MatrixProduct::Axis;
  double filling = 0, computing = 0;
  for (auto [stage, isReplicated] :
       llvm::zip_equal(kernel.getOps<StageOp>(), kernel.getReplicated())) {
    std::optional<MatrixProduct> product = MatrixProduct::match(stage);
    if (!product || !isMarkedForTiles(stage)) {
      double work =
          estimateWork(stage, /*isOnChip=*/true) * (isReplicated ? 1 : share);
      // A block of whole rows reads all the weights, into a cold cache.
      if (product && kernel.getRows() <= product->sizes[M])
        work += product->sizes[N] * product->sizes[K] *
                getByteSize(product->rhs.getType());
      computing += stageTime + work / workRate;
    } else if (product->usesTensorCores()) {
      filling = tensorTileTime;
      computing += getNumPoints(stage) * share / tensorTileRate;
    } else {
      double padding = std::max(leastTileRows / product->sizes[M], 1.0);
      filling = tileTime;
      computing += getNumPoints(stage) * padding * share / tileRate;
    }
  }
  return filling + computing;
}

/// Returns true if a kernel must read an index before it can read an element.
static bool gathers(KernelOp kernel) {
  WalkResult result = kernel.walk([](LoadOp load) {
    return load.getSymbols().empty() ? WalkResult::advance()
                                     : WalkResult::interrupt();
  });
  return result.wasInterrupted();
}

Times Residency::estimate(LaunchOp launch, const Choice &choice) const {
  double longest = 0, traffic = 0, resident = meetingTime;
  bool waitsTwice = false;
  for (RunOp run : launch.getOps<RunOp>()) {
    KernelOp kernel = getKernel(run);
    int64_t rows = kernel.getRows();
    double shareInGraph =
        1.0 / std::clamp<int64_t>(rows, 1, target.multiprocessors);
    double share = double(getEvenShare(kernel, choice.numBlocks)) / rows;
    waitsTwice |= gathers(kernel);
    for (auto [stage, isReplicated] :
         llvm::zip_equal(kernel.getOps<StageOp>(), kernel.getReplicated()))
      resident += stageTime + estimateWork(stage, choice.spilled == 0) /
                                  workRate * (isReplicated ? 1 : share);

    double bytes = 0;
    for (Value buffer : run->getOperands())
      bytes += getByteSize(buffer.getType());
    bytes = std::min(bytes, estimateWork(kernel));
    traffic += bytes;
    longest = std::max({longest, estimateComputing(kernel, shareInGraph),
                        bytes * shareInGraph / workRate});
  }
  return {launchTime + std::max(longest, traffic / cacheRate) +
              (waitsTwice ? cacheTime : 0),
          std::max(resident, choice.spilled * traffic / cacheRate)};
}

Times Residency::estimate(Region &body, const Choice &choice,
                          const Ownership &ownership) const {
  bool isGrid = choice.scope == Scope::Grid;
  Times times;
  for (Operation &op : body.getOps()) {
    times.add({0, isGrid ? gridExchangeTime : clusterExchangeTime, 1},
              ownership.beforeOps.contains(&op));
    if (auto launch = dyn_cast<LaunchOp>(op)) {
      times.add(estimate(launch, choice), 1);
      SmallVector<Window> mail = ownership.getMail(launch);
      times.add({0, isGrid ? gridMailTime : clusterMailTime, 1}, !mail.empty());
      if (ownership.inMail.contains(launch))
        times.resident += fenceTime;
      for (const Window &window : mail)
        times.resident += window.getNumPackets() / packetRate;
    } else if (isa<CondOp, SwitchOp, WhileOp>(op)) {
      times.add({graphBranchTime, meetingTime}, 1);
      for (Region &inner : op.getRegions())
        times.add(estimate(inner, choice, ownership),
                  isa<WhileOp>(op) ? innerLoopTrips : 1.0 / op.getNumRegions());
    }
  }
  return times;
}

Times Residency::estimate(WhileOp loop, const Choice &choice) const {
  Times trip = estimate(
      loop.getRegion(), choice,
      Ownership::forecast(loop, symbols, choice.scope, choice.numBlocks));
  trip.resident += trip.exchanges * choice.spilled * refillTime;
  return trip;
}

/// Blocks own their slices only if the kernels agree on where those end.
std::set<int64_t> Residency::getBlockCounts(WhileOp loop, Scope scope) const {
  int64_t maxBlocks = getMaxBlocks(scope, target);
  std::set<int64_t> counts = {maxBlocks};
  for (int64_t count = 2; count < maxBlocks; count *= 2)
    counts.insert(count);
  loop.walk([&](RunOp run) {
    KernelOp kernel = getKernel(run);
    int64_t divisor = maxBlocks;
    while (kernel.getRows() % divisor != 0)
      --divisor;
    int64_t busy =
        llvm::divideCeil(kernel.getRows(), getEvenShare(kernel, maxBlocks));
    for (int64_t count : {divisor, busy})
      if (count > 1)
        counts.insert(count);
  });
  return counts;
}

Choice Residency::choose(WhileOp loop) const {
  int64_t bytes = countBytes(loop);
  std::optional<Choice> best;
  StringRef limit;
  for (Scope scope : scopes) {
    if (best) {
      limit = findObstacle(loop, scope);
      if (!limit.empty())
        continue;
    }
    for (int64_t count : getBlockCounts(loop, scope)) {
      double room = count * target.sharedBytes;
      Choice choice = {scope, count, bytes > room ? 1 - room / bytes : 0};
      choice.trip = estimate(loop, choice);
      if (!best || choice.getCost() < best->getCost())
        best = choice;
    }
  }
  best->limit = limit;
  return *best;
}

std::string Choice::describe() const {
  if (scope == Scope::Block)
    return "in one block";
  return llvm::formatv("in a {0} of {1} blocks", stringifyScope(scope),
                       numBlocks);
}

static void enclose(WhileOp loop, Scope scope, int64_t numBlocks) {
  OpBuilder builder(loop);
  auto node =
      ResidentOp::create(builder, loop.getLoc(), builder.getType<TokenType>(),
                         scope, numBlocks, /*threads=*/nullptr, /*keeps=*/0,
                         /*after=*/ValueRange());
  ResidentOp::ensureTerminator(node.getRegion(), builder, loop.getLoc());
  loop->moveBefore(node.getBody()->getTerminator());
}

void Residency::run(func::FuncOp function) {
  SmallVector<Attribute> decisions;
  SmallVector<std::pair<WhileOp, Choice>> chosen;
  function.walk<WalkOrder::PreOrder>([&](WhileOp loop) {
    if (loop->getParentOfType<ResidentOp>())
      return WalkResult::skip();
    if (StringRef obstacle = findObstacle(loop, scopes.front());
        !obstacle.empty()) {
      decisions.push_back(describeDecision(loop, "not resident", obstacle));
      return WalkResult::advance();
    }
    Choice choice = choose(loop);
    auto [inGraph, resident, exchanges] = choice.trip;
    std::string reason =
        llvm::formatv("{0}{1:f1} µs a trip {2}, against {3:f1} in a graph",
                      always ? "it was demanded: " : "", resident,
                      choice.describe(), inGraph);
    if (choice.scope != Scope::Block)
      reason +=
          llvm::formatv("; the blocks meet {0:f1} times a trip", exchanges);
    bool isResident = always || choice.getCost() < inGraph;
    if (!isResident && resident < inGraph)
      reason += "; that gain is within the estimate's error";
    if (!isResident && !choice.limit.empty())
      reason += ("; more blocks are ruled out, as " + choice.limit).str();
    decisions.push_back(describeDecision(
        loop, isResident ? "resident " + choice.describe() : "not resident",
        reason));
    if (!isResident)
      return WalkResult::advance();
    chosen.emplace_back(loop, choice);
    return WalkResult::skip();
  });
  for (auto [loop, choice] : chosen)
    enclose(loop, choice.scope, choice.numBlocks);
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
