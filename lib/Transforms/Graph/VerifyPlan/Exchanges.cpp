//===- Exchanges.cpp - Checks the blocks of a resident node ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Between two exchanges, blocks may be at any steps. So a step is checked
// against all that lead to it without one. A loop is followed once to see what
// a trip leaves open, and then checked with that.
//
//===----------------------------------------------------------------------===//

#include "Checks.h"
#include "monograph/Analysis/Window.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

namespace {
/// A reach, and the run or signal that has it.
struct Use : Reach {
  Operation *op;
};

/// The runs of a launch, or its signals.
struct Step {
  bool followsExchange = false, exchangesInMail = false;
  /// Each block is then sent something by all the others.
  bool gathers = false;
  SmallVector<Use> uses;
};

class ExchangeChecker {
public:
  ExchangeChecker(ResidentOp node, const SymbolTable &symbols);

  LogicalResult verify();

private:
  /// The uses that another block may not have finished.
  using Open = SetVector<const Use *>;

  LogicalResult verifyHeld(const Use &use, bool isRepeated);
  LogicalResult addSteps(LaunchOp launch);
  /// Moves `open` past `body`. If `isChecked`, it also reports races there.
  LogicalResult follow(Region &body, Open &open, bool isChecked);
  LogicalResult follow(NodeOp inner, Open &open, bool isChecked);

  ResidentOp node;
  const SymbolTable &symbols;
  DenseSet<Value> whole;
  DenseMap<Value, HoldOp> holds;
  DenseMap<Operation *, std::array<Step, 2>> steps;
};
} // namespace

ExchangeChecker::ExchangeChecker(ResidentOp node, const SymbolTable &symbols)
    : node(node), symbols(symbols), whole(getWholeBuffers(node)) {
  node.walk([&](HoldOp hold) { holds[hold.getBuffer()] = hold; });
}

LogicalResult ExchangeChecker::verifyHeld(const Use &use, bool isRepeated) {
  HoldOp hold = holds.at(use.buffer);
  Window window = Window::get(hold);
  StringRef problem;
  if (!use.isWrite ? !window.covers(use)
                   : !window.isReplica() && use.slice != window.slice)
    problem = "holds a slice, but a block may need other elements";
  else if (use.isWrite && window.isReplica() &&
           !(use.isRepeatable && isRepeated))
    problem = "holds a copy in each block, but not each block writes all of it";
  else if (use.isWrite && window.halo != 0 && !window.isMailed)
    problem = "holds a halo that is written, but has no mail";
  else
    return success();
  InFlightDiagnostic error = hold.emitOpError(problem);
  error.attachNote(use.op->getLoc()) << "it is used here";
  return error;
}

LogicalResult ExchangeChecker::addSteps(LaunchOp launch) {
  auto &[runs, signals] = steps[launch];
  if (auto exchanges = getAnnotation<ExchangesAttr>(launch)) {
    runs.followsExchange = exchanges.getStart();
    runs.exchangesInMail = exchanges.getMail();
    signals.followsExchange = exchanges.getSignals();
  }
  for (Operation &op : launch.getBody()->without_terminator()) {
    auto run = dyn_cast<RunOp>(op);
    SmallVector<Reach> reaches;
    bool isInEveryBlock = true;
    if (run) {
      auto kernel = symbols.lookup<KernelOp>(run.getKernel());
      SharedRun shared(run, kernel, Grid(kernel), node.getBlocks());
      reaches = shared.getReaches(shared.isRepeated(whole));
      isInEveryBlock = shared.grid.numBlocks > 1 || shared.isRepeated(whole);
    } else {
      reaches = {Reach{op.getOperand(0)}};
    }
    for (const Reach &reach : reaches) {
      if (!holds.contains(reach.buffer))
        (run ? runs : signals).uses.push_back({reach, &op});
      else if (failed(verifyHeld({reach, &op}, isInEveryBlock)))
        return failure();
      else if (reach.isWrite)
        runs.gathers |= Window::get(holds.at(reach.buffer)).isGathered();
    }
  }
  return success();
}

static bool areInOneBlock(const Use &a, const Use &b) {
  if (a.slice == Reach::anywhere || b.slice == Reach::anywhere || a.halo != 0 ||
      b.halo != 0)
    return false;
  return (a.isOnlyFirstBlock() && b.isOnlyFirstBlock()) ||
         (getPlace(a.buffer).begin == getPlace(b.buffer).begin &&
          a.getSliceBytes() == b.getSliceBytes());
}

static LogicalResult verifyNoRace(const Use &first, const Step &later) {
  for (const Use &second : later.uses) {
    if (!(first.isWrite || second.isWrite) || areInOneBlock(first, second) ||
        !getPlace(first.buffer).overlaps(getPlace(second.buffer)))
      continue;
    InFlightDiagnostic error = second.op->emitOpError()
                               << (second.isWrite ? "writes" : "reads")
                               << " memory that another block may be "
                               << (first.isWrite ? "writing" : "reading");
    error.attachNote(first.op->getLoc()) << "no exchange follows this op";
    return error;
  }
  return success();
}

LogicalResult ExchangeChecker::follow(NodeOp inner, Open &open,
                                      bool isChecked) {
  if (isa<LaunchOp>(*inner)) {
    for (const Step &step : steps.at(inner)) {
      if (step.followsExchange)
        open.clear();
      if (isChecked && llvm::any_of(open, [&](const Use *earlier) {
            return failed(verifyNoRace(*earlier, step));
          }))
        return failure();
      open.insert_range(llvm::make_pointer_range(step.uses));
      // Plain mail shows that a block has got so far, but not its writes.
      if (step.gathers)
        open.remove_if([&](const Use *use) {
          return !use->isWrite || step.exchangesInMail;
        });
    }
    return success();
  }
  if (isChecked && isa<WhileNodeOp>(*inner))
    std::ignore = follow(inner, open, /*isChecked=*/false);
  Open after = isa<IfElseNodeOp>(*inner) ? Open() : open;
  for (Region &body : inner->getRegions()) {
    Open inside = open;
    if (failed(follow(body, inside, isChecked)))
      return failure();
    after.set_union(inside);
  }
  open = std::move(after);
  return success();
}

LogicalResult ExchangeChecker::follow(Region &body, Open &open,
                                      bool isChecked) {
  return success(llvm::all_of(body.getOps<NodeOp>(), [&](NodeOp inner) {
    return succeeded(follow(inner, open, isChecked));
  }));
}

LogicalResult ExchangeChecker::verify() {
  if (node.getBlocks() == 1) {
    if (whole.size() != holds.size())
      return node.emitOpError("is one block, so it cannot hold a slice");
    return success();
  }
  if (node.walk([&](LaunchOp launch) -> WalkResult { return addSteps(launch); })
          .wasInterrupted())
    return failure();
  Open open;
  return follow(node.getRegion(), open, /*isChecked=*/true);
}

LogicalResult checker::verifyExchanges(ResidentOp node,
                                       const SymbolTable &symbols) {
  return ExchangeChecker(node, symbols).verify();
}
