//===- AlternateBuffers.cpp - Two buffers for a carry ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Double buffering, by repeating the body. On the right, `again` and `more`
// are both loop signals, so trips are counted as before.
//
//   while more {              while more {
//     b = step(a)               b = step(a); again = test; odd = !test
//     a = copy(b)               if again { a = step(b) }
//     more = test               more = test
//   }                         }
//                             if odd { a = copy(b) }
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Nodes.h"
#include "Ownership.h"
#include "Prerequisites.h"

#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_ALTERNATEBUFFERS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// A longer body gains too little to pay for twice the code.
constexpr int64_t maxRuns = 32;

namespace {
class Alternation {
public:
  /// Fails unless `loop` is a few launches, signalled as mg-lower-cond does.
  static std::optional<Alternation> match(WhileNodeOp loop);

  /// Finds the copies to carries that would not be on chip.
  bool findCopies(const Ownership &ownership);
  void rewrite();

private:
  bool canSwap(RunOp copy) const;
  void moveCopiesAfterLoop();

  WhileNodeOp loop;
  /// The signals before the loop, and in it.
  LoopSignalOp entry, next;
  SmallVector<RunOp> runs, copies;
};

struct AlternateBuffersPass
    : monograph::impl::AlternateBuffersBase<AlternateBuffersPass> {
  void runOnOperation() override;
};
} // namespace

std::optional<Alternation> Alternation::match(WhileNodeOp loop) {
  Alternation found;
  found.loop = loop;
  for (Operation *user : loop.getHandle().getUsers())
    if (auto signal = dyn_cast<LoopSignalOp>(user))
      (loop->isAncestor(signal) ? found.next : found.entry) = signal;
  if (!found.entry || !found.next || !loop.getHandle().hasNUses(3))
    return std::nullopt;
  for (Operation &op : loop.getBody()->without_terminator()) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch ? !launch.getAfter().empty() : !isa<AllocOp, GlobalBufferOp>(op))
      return std::nullopt;
    if (!launch)
      continue;
    // Only runs are repeated, so another signal would miss every second trip.
    for (Operation &inner : launch.getBody()->without_terminator())
      if (auto run = dyn_cast<RunOp>(inner))
        found.runs.push_back(run);
      else if (&inner != found.next)
        return std::nullopt;
  }
  if (int64_t(found.runs.size()) > maxRuns)
    return std::nullopt;
  return found;
}

/// Returns true if the buffers of `copy` hold the same from it to the end of
/// the trip, and no one outside would see the carry lag behind.
bool Alternation::canSwap(RunOp copy) const {
  Value source = copy.getInputs()[0], carry = copy.getOutputs()[0];
  auto isOfTrip = [&](Value buffer) {
    return buffer.getParentBlock() == next->getParentOp()->getBlock();
  };
  if (source.getType() != carry.getType() || !isOfTrip(source) ||
      !source.getDefiningOp<AllocOp>() || isOfTrip(carry) ||
      !isPrivateToCall(carry) ||
      llvm::is_contained({source, carry}, next->getOperand(0)))
    return false;
  return llvm::none_of(runs, [&](RunOp run) {
    return run != copy &&
           (llvm::is_contained(run.getOutputs(), carry) ||
            (llvm::is_contained(run.getOutputs(), source) &&
             !run->getParentOp()->isBeforeInBlock(copy->getParentOp())));
  });
}

bool Alternation::findCopies(const Ownership &ownership) {
  DenseSet<Value> sources;
  for (RunOp run : runs)
    if (isCopy(run) && !ownership.held.contains(run.getOutputs()[0]) &&
        canSwap(run) && sources.insert(run.getInputs()[0]).second)
      copies.push_back(run);
  return !copies.empty();
}

/// Creates an IF node, and leaves `builder` in its body.
static void enterIfNode(OpBuilder &builder, Value handle) {
  auto node = IfNodeOp::create(builder, handle.getLoc(),
                               builder.getType<TokenType>(), handle,
                               /*after=*/ValueRange());
  IfNodeOp::ensureTerminator(node.getRegion(), builder, handle.getLoc());
  builder.setInsertionPointToStart(node.getBody());
}

void Alternation::moveCopiesAfterLoop() {
  Location location = loop.getLoc();
  Value odd = createHandle(entry->getParentOp(), location);
  OpBuilder builder(loop);
  builder.setInsertionPointAfter(loop);
  enterIfNode(builder, odd);
  for (RunOp copy : copies) {
    Value source = copy.getInputs()[0];
    Operation *launch = copy->getParentOp();
    copy.getOutputs()[0].replaceUsesWithIf(source, [&](OpOperand &use) {
      Operation *user = use.getOwner()->getParentOp();
      return user->getBlock() == launch->getBlock() &&
             launch->isBeforeInBlock(user);
    });
    source.getDefiningOp()->moveBefore(loop);
    copy->moveBefore(
        createLaunch(builder, location).getBody()->getTerminator());
    if (launch->getRegion(0).front().without_terminator().empty())
      launch->erase();
  }
  // A loop that makes no trip has not ended on an odd one.
  for (LoopSignalOp signal : {entry, next}) {
    builder.setInsertionPointAfter(signal);
    SignalOp::create(builder, location, signal.getSource(), odd,
                     /*last=*/nullptr,
                     builder.getI32IntegerAttr(signal == entry ? 1 : 0));
  }
}

void Alternation::rewrite() {
  moveCopiesAfterLoop();
  IRMapping swapped;
  for (RunOp copy : copies) {
    swapped.map(copy.getInputs()[0], copy.getOutputs()[0]);
    swapped.map(copy.getOutputs()[0], copy.getInputs()[0]);
  }
  auto launches = llvm::to_vector(loop.getOps<LaunchOp>());

  Value again = createHandle(next->getParentOp(), loop.getLoc());
  auto builder = OpBuilder::atBlockTerminator(loop.getBody());
  LaunchOp last = createLaunch(builder, loop.getLoc());
  builder.setInsertionPointToStart(last.getBody());
  builder.clone(*next);
  next.getTargetMutable().set(again);

  builder.setInsertionPoint(last);
  enterIfNode(builder, again);
  for (LaunchOp launch : launches) {
    auto inside = OpBuilder::atBlockTerminator(
        createLaunch(builder, launch.getLoc()).getBody());
    for (RunOp run : launch.getOps<RunOp>())
      inside.clone(*run, swapped);
  }
}

void AlternateBuffersPass::runOnOperation() {
  ModuleOp module = getOperation();
  // Both buffers become live throughout the loop.
  if (getAllowance(module) == 0)
    return;
  SymbolTable symbols(module);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (failed(expectBuffers(function)))
      return signalPassFailure();
    if (getMonographDialect(function)->getArenasAttrHelper().isAttrPresent(
            function))
      continue;
    SmallVector<Alternation, 1> alternations;
    function.walk([&](WhileNodeOp loop) {
      auto node = loop->getParentOfType<ResidentOp>();
      if (!node || node.getBlocks() == 1)
        return;
      std::optional<Alternation> found = Alternation::match(loop);
      if (found && found->findCopies(Ownership::forecast(
                       node, symbols, node.getScope(), node.getBlocks())))
        alternations.push_back(*found);
    });
    llvm::for_each(alternations, std::mem_fn(&Alternation::rewrite));
  }
}
