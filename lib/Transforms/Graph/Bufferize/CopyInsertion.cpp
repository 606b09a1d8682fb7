//===- CopyInsertion.cpp - Copies wherever one may be needed --------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This is Method I of Sreedhar et al., "Translating out of static single
// assignment form" (1999). A tensor that must be in some particular buffer is a
// fresh copy with a very short life, so any program is correct as it stands.
//
// Where a carry cannot be updated in place, either a snapshot of its old value
// stays at the top of the body, or a copy of its new value at the end. The one
// that stays should ride along with a launch that is there anyway, so the
// choice is made from the lengths of the body's chains of dependences.
//
//===----------------------------------------------------------------------===//

#include "CopyInsertion.h"

#include "Scheduling.h"

using namespace mlir;
using namespace monograph;

namespace {
/// Among the copies of one loop depth, the order in which they are removed.
enum class Rank {
  /// These two keep state and mutated inputs in their own buffers.
  NextState,
  StateSnapshot,
  ScatterDestination,
  PassThrough,
  BeforeSnapshot,
  Snapshot,
  Other,
  Result,
  /// The copy saves more time than it takes.
  Never,
};

/// The place of each op of a loop's body in its chains of dependences.
class Chains {
public:
  explicit Chains(Block &body);

  /// Returns the ranks of the snapshot of `carry` and of the copy of `next`.
  std::pair<Rank, Rank> rankCopies(Value carry, Value next) const;

private:
  Dependences graph;
  /// The most nodes that run before each one, and after it.
  SmallVector<unsigned> before, after;
  unsigned length = 0;
  /// The length of the longest chain that ends in a launch.
  unsigned lengthToLaunch = 0;
  DenseMap<Value, SmallVector<unsigned>> readers;
};

class CopyInserter {
public:
  explicit CopyInserter(const KernelAliasing &aliasing) : aliasing(aliasing) {}

  CopyPlan run(func::FuncOp function, MutableArrayRef<FixedBuffer> fixed);

private:
  /// How to copy one operand of a terminator.
  struct Handover {
    OpOperand *operand;
    StringRef reason;
    Rank rank;
  };

  Value createCopy(OpBuilder &builder, Location location, Value source,
                   StringRef reason, Rank rank);
  Value copyOperand(OpOperand &operand, StringRef reason, Rank rank);
  void takeSnapshot(Value value, Location location, StringRef reason,
                    Rank rank);
  void copyTogether(MutableArrayRef<Handover> handovers);
  void visitBlock(Block &block);
  void visitBranch(Operation *branch);
  void visitLoop(WhileOp loop);

  const KernelAliasing &aliasing;
  int loopDepth = 0;
  SmallVector<std::pair<std::pair<int, Rank>, CopyOp>> rankedCopies;
  CopyPlan plan;
};
} // namespace

Chains::Chains(Block &body)
    : graph(body), before(graph.nodes.size()), after(graph.nodes.size()) {
  // Only the loads of globals have no work to do.
  auto getLength = [&](unsigned node) {
    return isa<MonographDialect>(graph.nodes[node].op->getDialect()) ? 1U : 0U;
  };
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    for (unsigned earlier : node.predecessors)
      before[index] =
          std::max(before[index], before[earlier] + getLength(earlier));
    length = std::max(length, before[index] + 1);
    if (isa<DispatchOp>(node.op))
      lengthToLaunch = std::max(lengthToLaunch, before[index] + 1);
    for (Value value : node.reads)
      readers[value].push_back(index);
  }
  for (unsigned index : llvm::reverse(llvm::seq<unsigned>(graph.nodes.size())))
    for (unsigned earlier : graph.nodes[index].predecessors)
      after[earlier] = std::max(after[earlier], after[index] + 1);
}

std::pair<Rank, Rank> Chains::rankCopies(Value carry, Value next) const {
  std::optional<unsigned> producer = graph.findProducer(next);
  if (!producer)
    return {Rank::Snapshot, Rank::Other};
  unsigned readersEnd = 0;
  for (unsigned reader : readers.lookup(carry))
    if (reader != producer)
      readersEnd = std::max(readersEnd, before[reader] + 1);

  // The length of the body's longest chain under each choice.
  auto withProducerFrom = [&](unsigned start) {
    return std::max(length,
                    std::max(start, before[*producer]) + 1 + after[*producer]);
  };
  unsigned inPlace = withProducerFrom(readersEnd);
  unsigned withSnapshot = withProducerFrom(1);
  bool canRideAlong =
      std::max(readersEnd, before[*producer] + 1) < lengthToLaunch;
  unsigned withLateCopy = canRideAlong ? length : length + 1;

  if (withSnapshot < inPlace && getNumElements(carry) == 1 &&
      isa<DispatchOp>(next.getDefiningOp()))
    return {Rank::Never, Rank::Other};
  return {Rank::Snapshot,
          withSnapshot < withLateCopy ? Rank::BeforeSnapshot : Rank::Other};
}

Value CopyInserter::createCopy(OpBuilder &builder, Location location,
                               Value source, StringRef reason, Rank rank) {
  auto copy = CopyOp::create(builder, location, source, reason);
  if (rank != Rank::Never)
    rankedCopies.push_back({{-loopDepth, rank}, copy});
  return copy;
}

Value CopyInserter::copyOperand(OpOperand &operand, StringRef reason,
                                Rank rank) {
  OpBuilder builder(operand.getOwner());
  operand.set(createCopy(builder, operand.getOwner()->getLoc(), operand.get(),
                         reason, rank));
  return operand.get();
}

/// Makes all users of `value` take a copy of it.
void CopyInserter::takeSnapshot(Value value, Location location,
                                StringRef reason, Rank rank) {
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  Value copy = createCopy(builder, location, value, reason, rank);
  value.replaceAllUsesExcept(copy, copy.getDefiningOp());
}

/// Returns true if `operand` is handed on by a block that did not compute it.
static bool isPassedThrough(OpOperand &operand) {
  Operation *producer = operand.get().getDefiningOp();
  return !producer || isa<CopyOp>(producer) ||
         producer->getBlock() != operand.getOwner()->getBlock();
}

void CopyInserter::copyTogether(MutableArrayRef<Handover> handovers) {
  // Old values move first, out of the buffers that new values are bound for.
  llvm::stable_sort(handovers, [](const Handover &a, const Handover &b) {
    return isPassedThrough(*a.operand) && !isPassedThrough(*b.operand);
  });
  for (const Handover &handover : handovers)
    copyOperand(*handover.operand, handover.reason, handover.rank);
}

void CopyInserter::visitBranch(Operation *branch) {
  for (Region &arm : branch->getRegions()) {
    for (Block &block : arm) {
      visitBlock(block);
      SmallVector<Handover> handovers;
      for (OpOperand &operand : block.getTerminator()->getOpOperands())
        handovers.push_back(
            {&operand,
             "an arm's result cannot stay where it is, since all arms give "
             "theirs in one buffer",
             isPassedThrough(operand) ? Rank::PassThrough : Rank::Other});
      copyTogether(handovers);
      llvm::append_range(plan.ties,
                         llvm::map_range(branch->getResults(), [&](OpResult r) {
                           return std::pair<Value, Value>(
                               r, block.back().getOperand(r.getResultNumber()));
                         }));
    }
  }
}

void CopyInserter::visitLoop(WhileOp loop) {
  for (OpOperand &init : loop.getInitsMutable())
    copyOperand(init,
                "a loop overwrites its carry, whose first value is read-only "
                "or still needed",
                Rank::Other);

  ++loopDepth;
  Block &body = *loop.getBody();
  Chains chains(body);
  SmallVector<Handover> handovers;
  SmallVector<Rank> snapshotRanks;
  for (auto [carry, next] : llvm::zip_equal(
           body.getArguments(), body.back().getOpOperands().drop_front())) {
    auto [snapshotRank, nextRank] = chains.rankCopies(carry, next.get());
    snapshotRanks.push_back(snapshotRank);
    // If the old value is still needed, let that move and the update stay.
    if (aliasing.getDestination(next.get()))
      nextRank = Rank::BeforeSnapshot;
    handovers.push_back(
        {&next, "a carry's next value cannot be computed in the carry's buffer",
         nextRank});
  }
  for (auto [carry, rank] : llvm::zip_equal(body.getArguments(), snapshotRanks))
    takeSnapshot(carry, loop.getLoc(),
                 "a carry's old value is read while its next is written", rank);
  visitBlock(body);
  copyTogether(handovers);
  --loopDepth;

  for (auto [result, init, carry, next] :
       llvm::zip_equal(loop.getResults(), loop.getInits(), body.getArguments(),
                       loop.getNextCarries()))
    plan.ties.append({{result, init}, {result, carry}, {result, next}});
}

void CopyInserter::visitBlock(Block &block) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<WhileOp>(op))
      visitLoop(loop);
    else if (isa<CondOp, SwitchOp>(op))
      visitBranch(&op);
    for (Value result : op.getResults())
      if (OpOperand *destination = aliasing.getDestination(result))
        plan.ties.emplace_back(
            result, copyOperand(*destination,
                                "the tensor that is updated is read-only or "
                                "still needed",
                                Rank::ScatterDestination));
  }
}

CopyPlan CopyInserter::run(func::FuncOp function,
                           MutableArrayRef<FixedBuffer> fixed) {
  SmallVector<FixedBuffer *> written;
  SmallVector<Handover> handovers;
  Operation *terminator = function.front().getTerminator();
  for (FixedBuffer &buffer : fixed) {
    if (!buffer.final)
      continue;
    OpOperand *operand = &terminator->getOpOperand(written.size());
    written.push_back(&buffer);
    if (!buffer.initial) {
      handovers.push_back(
          {operand, "a result needs memory of its own", Rank::Result});
      continue;
    }
    takeSnapshot(buffer.initial, buffer.initial.getLoc(),
                 "the old value of state or of a mutated input is read after "
                 "its next is written",
                 Rank::StateSnapshot);
    handovers.push_back({operand,
                         "the next value of state or of a mutated input cannot "
                         "be computed in its buffer",
                         Rank::NextState});
  }
  visitBlock(function.front());
  copyTogether(handovers);
  for (auto [buffer, value] :
       llvm::zip_equal(written, terminator->getOperands())) {
    buffer->final = value;
    if (buffer->initial)
      plan.ties.emplace_back(buffer->initial, value);
  }

  llvm::stable_sort(rankedCopies, llvm::less_first());
  llvm::append_range(plan.candidates, llvm::make_second_range(rankedCopies));
  return std::move(plan);
}

CopyPlan monograph::insertCopies(func::FuncOp function,
                                 MutableArrayRef<FixedBuffer> fixed,
                                 const KernelAliasing &aliasing) {
  return CopyInserter(aliasing).run(function, fixed);
}
