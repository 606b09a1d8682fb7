//===- RemoveDeadCode.cpp - Erase what nothing needs ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Marks what is live, starting from the ops that have effects, and erases the
// rest. Each result of a branch and each carry of a loop is marked by itself,
// so a carry that only feeds itself is dead.
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;
using namespace monograph;

namespace {
class DeadCodeRemover {
public:
  explicit DeadCodeRemover(func::FuncOp function);

  void sweep(Block &block);
  bool shrankStages = false;

private:
  void findRoots(Block &block);
  void mark(Operation *op);
  void mark(Value value);
  void markSources(OpResult result);
  void removeDeadResults(Operation *op);

  DenseSet<Operation *> liveOps;
  /// A carry is represented by its result.
  DenseSet<Value> liveResults;
  SmallVector<OpResult> worklist;
};
} // namespace

DeadCodeRemover::DeadCodeRemover(func::FuncOp function) {
  liveOps.insert(function);
  mark(&function.front().back());
  findRoots(function.front());
  while (!worklist.empty())
    markSources(worklist.pop_back_val());
}

void DeadCodeRemover::findRoots(Block &block) {
  for (Operation &op : block.without_terminator()) {
    if (!isBranchOrLoop(&op)) {
      if (!wouldOpBeTriviallyDead(&op))
        mark(&op);
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        findRoots(nested);
  }
}

void DeadCodeRemover::mark(Operation *op) {
  if (!liveOps.insert(op).second)
    return;
  mark(op->getParentOp());
  if (isBranchOrLoop(op)) {
    mark(op->getOperand(0));
    if (auto loop = dyn_cast<WhileOp>(op))
      mark(loop.getNextPredicate());
    return;
  }
  op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (user == op ||
          !op->isAncestor(operand.getParentBlock()->getParentOp()))
        mark(operand);
  });
}

void DeadCodeRemover::mark(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<WhileOp>(argument.getOwner()->getParentOp());
    if (!loop)
      return;
    value = loop.getResult(argument.getArgNumber());
  }
  if (liveResults.insert(value).second)
    worklist.push_back(cast<OpResult>(value));
}

void DeadCodeRemover::markSources(OpResult result) {
  Operation *op = result.getOwner();
  unsigned number = result.getResultNumber();
  mark(op);
  if (auto loop = dyn_cast<WhileOp>(op)) {
    mark(loop.getInits()[number]);
    mark(loop.getNextCarries()[number]);
  } else if (isBranchOrLoop(op)) {
    for (Region &arm : op->getRegions())
      mark(arm.front().back().getOperand(number));
  }
}

/// The users of the dead results have been erased already.
void DeadCodeRemover::removeDeadResults(Operation *op) {
  // A loop's operands, and those of its yield, start with the predicate.
  unsigned first = isa<WhileOp>(op) ? 1 : 0;
  BitVector isDead(first + op->getNumResults());
  SmallVector<Value> kept;
  for (OpResult result : op->getResults()) {
    if (liveResults.contains(result))
      kept.push_back(result);
    else
      isDead.set(first + result.getResultNumber());
  }

  if (isDead.any())
    for (Region &region : op->getRegions())
      region.front().back().eraseOperands(isDead);
  if (isBranchOrLoop(op))
    for (Region &region : op->getRegions())
      for (Block &block : region)
        sweep(block);
  if (isDead.none())
    return;

  if (auto loop = dyn_cast<WhileOp>(op)) {
    op->eraseOperands(isDead);
    for (unsigned number : llvm::reverse(llvm::seq(op->getNumResults())))
      if (isDead[first + number])
        loop.getBody()->eraseArgument(number);
  }
  Operation *shrunk = cloneWithResults(op, ValueRange(kept).getTypes());
  for (auto [from, to] : llvm::zip_equal(kept, shrunk->getResults()))
    from.replaceAllUsesWith(to);
  op->erase();
  if (auto stage = dyn_cast<StageOp>(shrunk)) {
    rebuildBody(stage);
    shrankStages = true;
  }
}

void DeadCodeRemover::sweep(Block &block) {
  for (Operation *op = block.back().getPrevNode(); op;) {
    Operation *previous = op->getPrevNode();
    if (!liveOps.contains(op))
      op->erase();
    else if (isBranchOrLoop(op) || isa<MapOp>(op))
      removeDeadResults(op);
    op = previous;
  }
}

bool simplify::removeDeadCode(func::FuncOp function) {
  DeadCodeRemover remover(function);
  remover.sweep(function.front());
  return remover.shrankStages;
}
