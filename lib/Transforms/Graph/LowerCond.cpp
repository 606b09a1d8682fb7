//===- LowerCond.cpp - Lower branches and loops to nodes ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Branches and loops are lowered from the inside out. Their predicates become
// signals, which ride along with launches that are there anyway, and all of a
// branch's signals are sent before any arm runs.
//
// A conditional node costs as much as several kernels that return at once. So
// `auto` puts the launches of a short arm under a guard, and repeats a short
// loop body under guards. Guards nest because a launch that is guarded off
// sends 0 with each of its signals. A library cannot test a guard, but in a
// copy of a body that is not needed, its product may as well run for nothing.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Nodes.h"
#include "Prerequisites.h"

#include "monograph/Transforms/Decisions.h"
#include "monograph/Transforms/Passes.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

namespace monograph {
#define GEN_PASS_DEF_LOWERCOND
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

//===----------------------------------------------------------------------===//
// The cost model
//===----------------------------------------------------------------------===//

// Times are in microseconds, on an H100.
static constexpr double ifNodeTime = 6.0;
static constexpr double whileTripTime = 3.3;
static constexpr double skippedLaunchTime = 0.7;
/// The blocks of a large kernel take time to start, even if they return at
/// once.
static constexpr double skippedRowTime = 0.5e-6;
static constexpr double libraryStartTime = 4.0;
/// The bytes that a library reads in a microsecond, and the products that it
/// sums with and without tensor cores.
static constexpr double byteRate = 3e6, narrowRate = 3e8, wideRate = 2e7;

/// The trips that a loop is assumed to make each time that it is entered.
static constexpr double outerLoopTrips = 64, innerLoopTrips = 8;
static constexpr unsigned maxBodyCopies = 8, maxUnrolledLaunches = 64;

namespace {
/// What it takes to put a block under a guard.
struct GuardCost {
  GuardCost(Block &block, const SymbolTable &symbols);

  bool isEmpty() const { return isPossible && numLaunches == 0; }

  /// Only kernels can test a guard.
  bool isPossible = true;
  unsigned numLaunches = 0;
  double skipTime = 0;
};
} // namespace

/// Returns the time that `node` takes, if it does no harm in a trip that is
/// guarded off. A product takes any numbers, so it must only keep to buffers
/// that end with the trip.
static std::optional<double> estimateIdleTime(NodeOp node) {
  auto call = dyn_cast<CallNode>(*node);
  auto product = call ? dyn_cast<MatmulAttr>(call.getCallee()) : nullptr;
  if (!product || !isa<WhileNodeOp>(node->getParentOp()) ||
      !getTarget(node).hasThreads())
    return std::nullopt;
  double bytes = 0;
  for (const Access &access : getAccesses(node)) {
    auto alloc = access.value.getDefiningOp<AllocOp>();
    if (access.isWrite && !(alloc && alloc->getBlock() == node->getBlock()))
      return std::nullopt;
    if (access.value != call.getWorkspace())
      bytes += getByteSize(access.value.getType());
  }
  Type element = getElementTypeOrSelf(call.getInputBuffers().front());
  double numProducts = llvm::product_of(product.getSizes().asArrayRef(), 1.0);
  return libraryStartTime +
         std::max(bytes / byteRate,
                  numProducts /
                      (getByteSize(element) <= 2 ? narrowRate : wideRate));
}

GuardCost::GuardCost(Block &block, const SymbolTable &symbols) {
  for (NodeOp node : block.getOps<NodeOp>()) {
    ++numLaunches;
    if (std::optional<double> time = estimateIdleTime(node)) {
      skipTime += *time;
      continue;
    }
    auto launch = dyn_cast<LaunchOp>(*node);
    if (!launch) {
      isPossible = false;
      return;
    }
    skipTime += skippedLaunchTime;
    for (RunOp run : launch.getOps<RunOp>())
      skipTime +=
          skippedRowTime *
          symbols.lookup<KernelOp>(run.getKernelAttr().getAttr()).getRows();
  }
}

/// With n copies of the body, a loop pays for trips / n rounds of its node, and
/// skips about n / 2 copies in the last. Returns the n with the least sum.
static unsigned chooseBodyCopies(const GuardCost &body, double trips) {
  if (!body.isPossible)
    return 1;
  auto best = static_cast<unsigned>(
      std::lround(std::sqrt(2 * trips * whileTripTime / body.skipTime)));
  return std::max(1U, std::min({best, maxBodyCopies,
                                maxUnrolledLaunches / body.numLaunches}));
}

//===----------------------------------------------------------------------===//
// Signals
//===----------------------------------------------------------------------===//

static LaunchOp createEmptyLaunch(Operation *before, Location location) {
  OpBuilder builder(before);
  return createLaunch(builder, location);
}

namespace {
/// Follows the ops of one block, and finds launches to send its signals.
class Senders {
public:
  explicit Senders(const SymbolTable &symbols) : symbols(symbols) {}

  /// Moves past `op`.
  void advance(Operation *op);

  /// Returns a launch that sees `source` as `reader` does, and has room for one
  /// more signal. That is the launch that wrote it, if possible, unless
  /// `preferLatest`.
  LaunchOp find(Value source, Operation *reader, bool preferLatest);

private:
  struct Sender {
    /// Null if the op at this position cannot send the signal.
    LaunchOp launch;
    unsigned position = 0;
  };

  bool reserve(LaunchOp launch);

  const SymbolTable &symbols;
  unsigned position = 0;
  Sender latest;
  DenseMap<ResourceId, Sender> writers;
  DenseMap<Operation *, unsigned> numOperands;
};
} // namespace

void Senders::advance(Operation *op) {
  ++position;
  auto launch = dyn_cast<LaunchOp>(op);
  for (const Access &access : getAccesses(op))
    if (access.isWrite)
      writers[access.resource] = {launch, position};
  if (!launch)
    return;
  latest = {launch, position};
  for (RunOp run : launch.getOps<RunOp>()) {
    numOperands[launch] += run->getNumOperands();
    // No one thread is sure to store the element of a scatter.
    auto kernel = symbols.lookup<KernelOp>(run.getKernelAttr().getAttr());
    for (auto [output, yielded] :
         llvm::zip_equal(run.getOutputs(), kernel.getYieldedValues()))
      if (yielded.getDefiningOp<ScatterOp>())
        writers[getResourceId(output)].launch = nullptr;
  }
}

bool Senders::reserve(LaunchOp launch) {
  constexpr unsigned signalOperands = 3;
  if (!launch || numOperands[launch] + signalOperands > maxLaunchOperands)
    return false;
  numOperands[launch] += signalOperands;
  return true;
}

LaunchOp Senders::find(Value source, Operation *reader, bool preferLatest) {
  Sender writer = writers.lookup(getResourceId(source));
  LaunchOp later = latest.position > writer.position ? latest.launch : nullptr;
  std::array<LaunchOp, 2> choices = {writer.launch, later};
  if (preferLatest)
    std::swap(choices[0], choices[1]);
  for (LaunchOp launch : choices)
    if (reserve(launch))
      return launch;
  advance(createEmptyLaunch(reader, reader->getLoc()));
  reserve(latest.launch);
  return latest.launch;
}

//===----------------------------------------------------------------------===//
// Lowering
//===----------------------------------------------------------------------===//

namespace {
class FunctionLowering {
public:
  FunctionLowering(CondLowering mode, const SymbolTable &symbols)
      : mode(isChosenByCost(mode) ? CondLowering::Auto : mode),
        symbols(symbols) {}

  void run(func::FuncOp function);

private:
  struct Decision {
    std::string lowering, reason;
  };

  Senders lowerBlock(Block &block);
  Decision lowerNatively(Operation *branch, Senders &senders);
  Decision lowerByArms(Operation *branch, Senders &senders);
  Decision lowerLoop(WhileOp loop, Senders &senders);

  CondLowering mode;
  const SymbolTable &symbols;
  bool isDrivenFromHost = false;
  unsigned loopDepth = 0;
  SmallVector<Attribute> decisions;
};

struct LowerCondPass : monograph::impl::LowerCondBase<LowerCondPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

/// Makes `sender` tell `target` whether `branch` takes `arm`, or without one,
/// which arm it takes.
static void createSignal(LaunchOp sender, Operation *branch, Value target,
                         std::optional<unsigned> arm) {
  auto builder = OpBuilder::atBlockTerminator(sender.getBody());
  bool isSwitch = isa<SwitchOp>(branch);
  IntegerAttr last, equals;
  if (isSwitch)
    last = builder.getI32IntegerAttr(branch->getNumRegions() - 1);
  if (arm)
    equals = builder.getI32IntegerAttr(isSwitch ? *arm : 1 - *arm);
  SignalOp::create(builder, branch->getLoc(), branch->getOperand(0), target,
                   last, equals);
}

/// Creates a conditional node before `op`, and moves `bodies` into it.
template <typename Node>
static void createNode(Operation *op, Value handle,
                       MutableArrayRef<Region> bodies) {
  OperationState state(op->getLoc(), Node::getOperationName(), handle,
                       TokenType::get(op->getContext()));
  for (Region &body : bodies)
    state.addRegion()->takeBody(body);
  OpBuilder(op).create(state);
}

/// A launch that already has a guard is off whenever `flag` is.
static void setGuard(Operation *op, Value flag) {
  if (auto launch = dyn_cast<LaunchOp>(op); launch && !launch.getGuard())
    launch.getGuardMutable().assign(flag);
}

/// Returns the arms of `branch`, without an `else` that was left out.
static MutableArrayRef<Region> getArms(Operation *branch) {
  MutableArrayRef<Region> arms = branch->getRegions();
  return arms.drop_back(arms.back().empty() ? 1 : 0);
}

auto FunctionLowering::lowerNatively(Operation *branch, Senders &senders)
    -> Decision {
  LaunchOp sender =
      senders.find(branch->getOperand(0), branch, /*preferLatest=*/false);
  senders.advance(branch);
  Value handle = createHandle(sender, branch->getLoc());
  MutableArrayRef<Region> arms = getArms(branch);
  std::string reason = mode == CondLowering::Auto ? "many arms each need a node"
                                                  : "--cond=native";
  if (isa<SwitchOp>(branch)) {
    createSignal(sender, branch, handle, std::nullopt);
    createNode<SwitchNodeOp>(branch, handle, arms);
    return {"SWITCH node", reason};
  }
  createSignal(sender, branch, handle, 0);
  if (arms.size() == 1) {
    createNode<IfNodeOp>(branch, handle, arms);
    return {"IF node", reason};
  }
  createNode<IfElseNodeOp>(branch, handle, arms);
  return {"IF/ELSE node", reason};
}

/// Returns true if one SWITCH node is much cheaper than a node for each arm.
static bool hasManyLargeArms(Operation *branch, const SymbolTable &symbols) {
  constexpr int manyArms = 3;
  return llvm::count_if(getArms(branch), [&](Region &arm) {
           GuardCost cost(arm.front(), symbols);
           return !cost.isPossible || cost.skipTime >= ifNodeTime;
         }) >= manyArms;
}

auto FunctionLowering::lowerByArms(Operation *branch, Senders &senders)
    -> Decision {
  struct Arm {
    Region *region;
    Value target;
  };
  SmallVector<Arm> arms;
  SmallVector<std::string> lowerings, reasons;
  Location location = branch->getLoc();
  bool isAuto = mode == CondLowering::Auto;
  for (Region &region : getArms(branch)) {
    GuardCost cost(region.front(), symbols);
    if (isAuto && cost.isEmpty()) {
      lowerings.emplace_back("nothing");
      reasons.emplace_back("no work");
      continue;
    }
    bool isGuarded = isAuto && cost.isPossible && cost.skipTime < ifNodeTime;
    lowerings.emplace_back(isGuarded ? "guard" : "IF node");
    reasons.push_back(
        cost.isPossible
            ? llvm::formatv("{0:f1} µs to skip, against {1:f1} for a node",
                            cost.skipTime, ifNodeTime)
                  .str()
            : "holds a node that cannot test a guard");
    // An empty body hangs before CUDA 12.8.
    if (cost.isEmpty())
      createEmptyLaunch(region.front().getTerminator(), location);

    LaunchOp sender =
        senders.find(branch->getOperand(0), branch, /*preferLatest=*/false);
    Value target = isGuarded ? createFlag(sender, location)
                             : createHandle(sender, location);
    createSignal(sender, branch, target, region.getRegionNumber());
    arms.push_back({&region, target});
  }

  senders.advance(branch);
  for (auto [region, target] : arms) {
    if (isa<HandleType>(target.getType())) {
      createNode<IfNodeOp>(branch, target, *region);
      continue;
    }
    for (Operation &op :
         llvm::make_early_inc_range(region->front().without_terminator())) {
      setGuard(&op, target);
      op.moveBefore(branch);
    }
  }
  return {llvm::join(lowerings, "; "),
          isAuto ? llvm::join(reasons, "; ") : "--cond=paired"};
}

/// Makes `body`, which signals to `handle`, run up to `copies` trips.
static void unroll(Block &body, Value handle, unsigned copies) {
  auto originals =
      llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  OpBuilder builder(originals.front());
  Value guard;
  for (unsigned copy = 1; copy < copies; ++copy) {
    Value nextGuard = createFlag(originals.front(), handle.getLoc());
    IRMapping mapping;
    mapping.map(handle, nextGuard);
    for (Operation *op : originals) {
      Operation *clone = builder.clone(*op, mapping);
      if (guard)
        setGuard(clone, guard);
    }
    guard = nextGuard;
  }
  for (Operation *op : originals)
    setGuard(op, guard);
}

auto FunctionLowering::lowerLoop(WhileOp loop, Senders &senders) -> Decision {
  // The latest launch has seen the most faults, and if it does not compute the
  // predicate then its work hides the time that the signal takes.
  Location location = loop.getLoc();
  LaunchOp entry =
      senders.find(loop.getPredicate(), loop, /*preferLatest=*/true);
  senders.advance(loop);
  Value handle = createHandle(entry, location);
  Value counter = createScalar(entry, location, 64);
  bool isBounded = loop.getBounded();
  auto signal = [&](LaunchOp sender, Value predicate) {
    auto builder = OpBuilder::atBlockTerminator(sender.getBody());
    LoopSignalOp::create(builder, location, predicate, counter, handle,
                         /*first=*/sender == entry, isBounded);
  };
  signal(entry, loop.getPredicate());

  Block &body = *loop.getBody();
  ++loopDepth;
  Senders inside = lowerBlock(body);
  --loopDepth;
  Value next = loop.getNextPredicate();
  signal(inside.find(next, body.getTerminator(), /*preferLatest=*/true), next);
  body.getTerminator()->setOperands({});
  createNode<WhileNodeOp>(loop, handle, loop.getRegion());

  if (isDrivenFromHost)
    return {"driven from the host", "an outside op cannot be in a graph"};
  if (mode != CondLowering::Auto)
    return {"WHILE node",
            mode == CondLowering::Native ? "--cond=native" : "--cond=paired"};
  GuardCost cost(body, symbols);
  if (!cost.isPossible)
    return {"WHILE node", "holds a node that cannot test a guard"};
  std::string reason = llvm::formatv(
      "{0:f1} µs to skip a trip, against {1:f1} for a round of the node",
      cost.skipTime, whileTripTime);
  unsigned copies =
      chooseBodyCopies(cost, loopDepth == 0 ? outerLoopTrips : innerLoopTrips);
  if (copies == 1)
    return {"WHILE node", reason};
  unroll(body, handle, copies);
  return {llvm::formatv("WHILE node, unrolled {0} times", copies), reason};
}

/// Returns the senders at the end of the block.
Senders FunctionLowering::lowerBlock(Block &block) {
  Senders senders(symbols);
  for (Operation &op : llvm::make_early_inc_range(block)) {
    // Within a kernel, a branch costs too little to avoid, or to report.
    if (auto resident = dyn_cast<ResidentOp>(op))
      FunctionLowering(CondLowering::Native, symbols)
          .lowerBlock(*resident.getBody());
    if (!isa<CondOp, SwitchOp, WhileOp>(op)) {
      senders.advance(&op);
      continue;
    }
    size_t index = decisions.size();
    decisions.emplace_back();
    Decision decision;
    if (auto loop = dyn_cast<WhileOp>(op)) {
      decision = lowerLoop(loop, senders);
    } else {
      for (Region &arm : getArms(&op))
        lowerBlock(arm.front());
      bool isNative =
          mode == CondLowering::Native ||
          (mode == CondLowering::Auto && hasManyLargeArms(&op, symbols));
      decision =
          isNative ? lowerNatively(&op, senders) : lowerByArms(&op, senders);
    }
    decisions[index] =
        describeDecision(&op, decision.lowering, decision.reason);
    op.erase();
  }
  return senders;
}

void FunctionLowering::run(func::FuncOp function) {
  if (getTarget(function).hasThreads())
    function.walk([&](CallNodeOp call) {
      OutsideAttr callee = getOutsideCallee(call);
      isDrivenFromHost |= callee && callee.getOnHost();
    });
  for (Block &block : function.getBody())
    lowerBlock(block);
  addDecisions(function, decisions);
}

/// Guards and edges that are already there would not compose with new ones.
static LogicalResult expectNotYetLowered(func::FuncOp function) {
  WalkResult result = function.walk([](Operation *op) -> WalkResult {
    auto node = dyn_cast<NodeOp>(op);
    auto launch = dyn_cast<LaunchOp>(op);
    if (isa<HandleOp, SignalOp, LoopSignalOp>(op) ||
        (node && !node.getAfter().empty()) || (launch && launch.getGuard()))
      return op->emitOpError("is already lowered; 'mg-lower-cond' expects no "
                             "handles, signals, guards or edges");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

void LowerCondPass::runOnOperation() {
  OpPassManager earlier =
      getPassesForTensors(getOperation(), Level::Buffered, cond);
  if (failed(runPipeline(earlier, getOperation())))
    return signalPassFailure();
  SymbolTable symbols(getOperation());
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    if (failed(expectBuffers(function)) ||
        failed(expectNotYetLowered(function)))
      return signalPassFailure();
    FunctionLowering(cond, symbols).run(function);
  }
}
