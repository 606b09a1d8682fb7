//===- Ownership.cpp - What the blocks of a resident node share -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A buffer is replicated if every block can compute all of it for itself, as
// with scalars and predicates. It is owned if each block keeps to the same
// slice of it throughout. Both kinds stay in shared memory. The rest lie in
// device memory, and an exchange goes as late as it can before a step that
// conflicts with what another block may have done since the last one. Back
// edges are followed until nothing new arrives.
//
//===----------------------------------------------------------------------===//

#include "Ownership.h"

#include "Accesses.h"

using namespace mlir;
using namespace monograph;

/// Returns what steers control flow in `op`, which every block must read.
static SmallVector<Reach> getPredicates(Operation *op) {
  SmallVector<Reach> predicates;
  if (auto launch = dyn_cast<LaunchOp>(op)) {
    for (Operation &signal : launch.getOps())
      if (isa<SignalOp, LoopSignalOp>(signal))
        predicates.push_back({signal.getOperand(0)});
  } else if (isa<CondOp, SwitchOp, WhileOp, YieldOp>(op) &&
             op->getNumOperands() != 0) {
    predicates.push_back({op->getOperand(0)});
  }
  return predicates;
}

Ownership::Ownership(Operation *root, ArrayRef<SharedRun> all) : root(root) {
  for (const SharedRun &shared : all)
    runs[shared.run] = &shared;
}

//===----------------------------------------------------------------------===//
// Holds
//===----------------------------------------------------------------------===//

DenseSet<Value> Ownership::getWhole() const {
  DenseSet<Value> buffers;
  for (auto [buffer, slice] : held)
    if (slice == Reach::anywhere)
      buffers.insert(buffer);
  return buffers;
}

/// Leaves in `whole` only buffers that every block writes for itself.
void Ownership::dropUnrepeatable() {
  for (bool changed = true; std::exchange(changed, false);) {
    for (const SharedRun *shared : llvm::make_second_range(runs)) {
      bool isOnce = shared->grid.numBlocks == 1 && !shared->isRepeated(whole);
      if (isOnce)
        for (Value output : shared->run.getOutputs())
          changed |= whole.erase(output);
    }
  }
}

void Ownership::chooseHolds(CanHold canHold, int64_t room) {
  SetVector<Value> written;
  DenseSet<Value> unrepeatable;
  for (const SharedRun *shared : llvm::make_second_range(runs)) {
    for (const Reach &reach : shared->getReaches(/*isRepeated=*/true)) {
      if (reach.isWrite)
        written.insert(reach.buffer);
      if (reach.isWrite && !reach.isRepeatable)
        unrepeatable.insert(reach.buffer);
    }
  }

  // Replicas come first, as each may save an exchange.
  SmallVector<Value> replicas =
      llvm::filter_to_vector(written, [&](Value buffer) {
        return !unrepeatable.contains(buffer) &&
               canHold(buffer, /*isWritten=*/true);
      });
  llvm::stable_sort(replicas, [](Value a, Value b) {
    return getByteSize(a.getType()) < getByteSize(b.getType());
  });
  for (int64_t left = room; Value buffer : replicas) {
    left -= getHeldBytes(buffer, Reach::anywhere);
    if (left >= 0)
      whole.insert(buffer);
  }
  dropUnrepeatable();
  auto hold = [&](Value buffer, int64_t slice) {
    if (int64_t bytes = getHeldBytes(buffer, slice); bytes <= room) {
      held[buffer] = slice;
      room -= bytes;
    }
  };
  for (Value buffer : replicas)
    if (whole.contains(buffer))
      hold(buffer, Reach::anywhere);

  llvm::MapVector<Value, int64_t> slices;
  auto note = [&](ArrayRef<Reach> reaches) {
    for (const Reach &reach : reaches) {
      int64_t &slice =
          slices.try_emplace(reach.buffer, reach.slice).first->second;
      if (slice != reach.slice)
        slice = Reach::anywhere;
    }
  };
  for (const SharedRun *shared : llvm::make_second_range(runs))
    note(shared->getReaches(shared->isRepeated(whole)));
  root->walk([&](Operation *op) { note(getPredicates(op)); });

  // An exchange empties the multiprocessor's cache, so what is only read is
  // held too, if there is still room.
  auto others = slices.takeVector();
  llvm::stable_sort(others, [&](const auto &a, const auto &b) {
    return std::pair(!written.contains(a.first),
                     getHeldBytes(a.first, a.second)) <
           std::pair(!written.contains(b.first),
                     getHeldBytes(b.first, b.second));
  });
  for (auto [buffer, slice] : others) {
    bool isWritten = written.contains(buffer);
    if (!held.contains(buffer) && !(isWritten && slice == Reach::anywhere) &&
        canHold(buffer, isWritten))
      hold(buffer, slice);
  }
}

//===----------------------------------------------------------------------===//
// Exchanges
//===----------------------------------------------------------------------===//

/// Returns true if different blocks may touch one byte.
static bool mayMeet(const Reach &a, const Reach &b) {
  int64_t distance = 0;
  if (getResourceId(a.buffer) != getResourceId(b.buffer)) {
    auto first = a.buffer.getDefiningOp<AllocOp>(),
         second = b.buffer.getDefiningOp<AllocOp>();
    if (!first || !second || !first.getOffset() || !second.getOffset() ||
        first.getPoolName() != second.getPoolName())
      return false;
    distance = *second.getOffset() - *first.getOffset();
    if (distance >= getByteSize(first.getType()) ||
        -distance >= getByteSize(second.getType()))
      return false;
  }
  if (a.isOnlyFirstBlock() && b.isOnlyFirstBlock())
    return false;
  return a.slice == Reach::anywhere || distance != 0 ||
         a.getSliceBytes() != b.getSliceBytes();
}

void Ownership::step(Operation *op, DenseSet<Operation *> &exchanges,
                     ArrayRef<Reach> reaches, Pending &pending) {
  auto inMemory = llvm::filter_to_vector(reaches, [&](const Reach &reach) {
    return !held.contains(reach.buffer);
  });
  for (const Reach &reach : inMemory)
    for (auto [buffer, slice, isWrite] : pending)
      if ((isWrite || reach.isWrite) && mayMeet({buffer, slice}, reach))
        exchanges.insert(op);
  if (exchanges.contains(op))
    pending.clear();
  for (const Reach &reach : inMemory)
    pending.insert({reach.buffer, reach.slice, reach.isWrite});
}

void Ownership::visitLoop(Operation *loop, Pending &pending) {
  bool isNew = !atTripStart.contains(loop);
  while (atTripStart[loop].set_union(pending) || isNew) {
    isNew = false;
    pending = atTripStart[loop];
    for (Operation &op : loop->getRegion(0).getOps())
      visit(&op, pending);
  }
  pending = atTripStart[loop];
}

void Ownership::visit(Operation *op, Pending &pending) {
  if (auto launch = dyn_cast<LaunchOp>(op)) {
    SmallVector<Reach> reaches;
    for (RunOp run : launch.getOps<RunOp>()) {
      const SharedRun &shared = *runs.lookup(run);
      reaches.append(shared.getReaches(shared.isRepeated(whole)));
    }
    step(op, beforeOps, reaches, pending);
    return step(op, beforeSignals, getPredicates(op), pending);
  }
  step(op, beforeOps, getPredicates(op), pending);
  if (isa<WhileOp, WhileNodeOp>(op))
    return visitLoop(op, pending);
  if (op->getNumRegions() == 0)
    return;
  Pending after = isa<IfElseNodeOp, ResidentOp>(op) ? Pending() : pending;
  for (Region &arm : op->getRegions()) {
    Pending inside = pending;
    for (Operation &nested : arm.getOps())
      visit(&nested, inside);
    after.set_union(inside);
  }
  pending = std::move(after);
}

void Ownership::placeExchanges() {
  whole = getWhole();
  Pending pending;
  visit(root, pending);
}
