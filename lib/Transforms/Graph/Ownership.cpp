//===- Ownership.cpp - What the blocks of a resident node share -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A buffer is replicated if every block can compute all of it for itself, as
// with scalars and predicates. It is owned if each block keeps to the same
// slice of it throughout. If blocks also read each other's slices, and few
// bytes cross, those are sent by mail. All three kinds stay in shared memory.
// The rest lie in device memory, and an exchange goes as late as it can before
// a step that conflicts with what another block may have done since the last
// one. Mail that goes to all in the meantime does as well, for the price of a
// fence. Back edges are followed until nothing new arrives.
//
//===----------------------------------------------------------------------===//

#include "Ownership.h"

#include "Accesses.h"
#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace monograph;

/// More take longer than an exchange does.
constexpr int64_t maxPackets = 2048;
/// One block does this in less time than mail takes.
constexpr double lightWork = 16 << 10;

int64_t monograph::getEvenShare(KernelOp kernel, int64_t numBlocks) {
  return llvm::divideCeil(kernel.getRows(),
                          estimateWork(kernel) <= lightWork ? 1 : numBlocks);
}

bool monograph::isPrivateToCall(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  if (!argument)
    return buffer.getDefiningOp<AllocOp>();
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function.getArgAttr(argument.getArgNumber(),
                             MonographDialect::resultAttrName) &&
         !mayBeSmaller(buffer);
}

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

Ownership::Ownership(Operation *root, ArrayRef<SharedRun> all, Scope scope,
                     int64_t numBlocks)
    : root(root), scope(scope), numBlocks(numBlocks) {
  for (const SharedRun &shared : all)
    runs.try_emplace(shared.run, shared);
}

Ownership Ownership::forecast(Operation *root, const SymbolTable &symbols,
                              Scope scope, int64_t numBlocks) {
  if (numBlocks == 1)
    return {root, {}, scope, numBlocks};
  SmallVector<SharedRun, 0> runs;
  root->walk([&](RunOp run) {
    auto kernel = symbols.lookup<KernelOp>(run.getKernel());
    auto grid = GridAttr::get(root->getContext(), 0, 0,
                              getEvenShare(kernel, numBlocks), 0, 0, -1, 0, "");
    runs.emplace_back(run, kernel, Grid(kernel, grid), numBlocks);
  });
  Ownership ownership(root, runs, scope, numBlocks);
  Target target = getTarget(root);
  ownership.chooseHolds(
      [](Value buffer, bool isWritten) {
        return !mayBeSmaller(buffer) &&
               (!isWritten || !buffer.getDefiningOp<GlobalBufferOp>());
      },
      target.sharedBytes - target.getSharedBudget() / 2);
  ownership.placeExchanges();
  return ownership;
}

//===----------------------------------------------------------------------===//
// Holds
//===----------------------------------------------------------------------===//

DenseSet<Value> Ownership::getWhole() const {
  DenseSet<Value> buffers;
  for (const auto &[buffer, window] : held)
    if (window.isReplica())
      buffers.insert(buffer);
  return buffers;
}

/// Leaves in `whole` only buffers that every block writes for itself.
void Ownership::dropUnrepeatable() {
  for (bool changed = true; std::exchange(changed, false);) {
    for (const SharedRun &shared : llvm::make_second_range(runs)) {
      bool isOnce = shared.grid.numBlocks == 1 && !shared.isRepeated(whole);
      if (isOnce)
        for (Value output : shared.run.getOutputs())
          changed |= whole.erase(output);
    }
  }
}

/// Returns the smallest window that serves all `reaches` of a buffer, if any.
std::optional<Window> Ownership::findWindow(ArrayRef<Reach> reaches) const {
  const Reach *write =
      llvm::find_if(reaches, [](const Reach &reach) { return reach.isWrite; });
  bool isWritten = write != reaches.end();
  Window window = {reaches.front().buffer, numBlocks,
                   (isWritten ? *write : reaches.front()).slice};
  bool isNear = true;
  for (const Reach &reach : reaches) {
    if (reach.isWrite && (reach.slice != window.slice || window.isReplica()))
      return std::nullopt;
    isNear &= reach.slice == window.slice;
    window.halo = std::max(window.halo, reach.halo);
  }
  window.halo =
      llvm::alignTo(window.halo, vectorBytes / window.getElementBytes());
  if (!isNear || window.halo > window.slice) {
    window.halo = 0;
    window.isMailed = isWritten;
    if (!isWritten)
      window.slice = Reach::anywhere;
  }
  window.isMailed |= isWritten && window.halo != 0;
  if (window.getNumPackets() > maxPackets)
    return std::nullopt;
  return window;
}

SmallVector<Window> Ownership::findWindows() const {
  llvm::MapVector<Value, SmallVector<Reach>> byBuffer;
  auto note = [&](ArrayRef<Reach> reaches) {
    for (const Reach &reach : reaches)
      byBuffer[reach.buffer].push_back(reach);
  };
  for (const SharedRun &shared : llvm::make_second_range(runs))
    note(shared.getReaches(shared.isRepeated(whole)));
  root->walk([&](Operation *op) { note(getPredicates(op)); });

  SmallVector<Window> windows;
  for (const auto &[buffer, reaches] : byBuffer)
    if (std::optional<Window> window = findWindow(reaches))
      windows.push_back(*window);
  return windows;
}

void Ownership::chooseHolds(CanHold canHold, int64_t room) {
  SetVector<Value> written;
  DenseSet<Value> unrepeatable;
  for (const SharedRun &shared : llvm::make_second_range(runs)) {
    for (const Reach &reach : shared.getReaches(/*isRepeated=*/true)) {
      if (reach.isWrite)
        written.insert(reach.buffer);
      if (reach.isWrite && !reach.isRepeatable)
        unrepeatable.insert(reach.buffer);
    }
  }

  // Replicas come first, as each may save an exchange. Large ones would crowd
  // out the weights.
  SmallVector<Value> replicas =
      llvm::filter_to_vector(written, [&](Value buffer) {
        return !unrepeatable.contains(buffer) &&
               canHold(buffer, /*isWritten=*/true);
      });
  llvm::stable_sort(replicas, [](Value a, Value b) {
    return getByteSize(a.getType()) < getByteSize(b.getType());
  });
  for (int64_t left = room / 4; Value buffer : replicas) {
    left -= Window{buffer}.getBytes();
    if (left >= 0)
      whole.insert(buffer);
  }
  dropUnrepeatable();
  auto hold = [&](const Window &window) {
    int64_t bytes =
        window.getBytes() +
        (scope == Scope::Cluster ? window.getMailboxBytes(scope) : 0);
    if (bytes <= room && held.try_emplace(window.buffer, window).second)
      room -= bytes;
  };
  for (Value buffer : replicas)
    if (whole.contains(buffer))
      hold({buffer, numBlocks});

  // An exchange empties the multiprocessor's cache, so what is only read is
  // held too, if there is still room.
  SmallVector<Window> others = findWindows();
  auto getRank = [&](const Window &window) {
    return std::tuple(!window.isMailed, !written.contains(window.buffer),
                      window.getBytes());
  };
  llvm::stable_sort(others, [&](const Window &a, const Window &b) {
    return getRank(a) < getRank(b);
  });
  for (const Window &window : others)
    if (canHold(window.buffer, written.contains(window.buffer)))
      hold(window);
}

SmallVector<Window> Ownership::getMail(LaunchOp launch) const {
  SmallVector<Window> mail;
  for (RunOp run : launch.getOps<RunOp>())
    for (Value output : run.getOutputs())
      if (Window window = held.lookup(output); window.isMailed)
        mail.push_back(window);
  return mail;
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
  SmallVector<Reach> inMemory;
  for (const Reach &reach : reaches)
    if (!held.contains(reach.buffer))
      inMemory.push_back(reach.halo != 0 ? Reach{reach.buffer} : reach);
  SmallVector<Operation *> mailers;
  for (const Reach &reach : inMemory)
    for (auto [buffer, slice, isWrite, mailer] : pending)
      if ((isWrite || reach.isWrite) && mayMeet({buffer, slice}, reach))
        mailers.push_back(mailer);
  if (llvm::is_contained(mailers, nullptr))
    exchanges.insert(op);
  if (exchanges.contains(op))
    pending.clear();
  else
    inMail.insert_range(mailers);
  for (const Reach &reach : inMemory)
    pending.insert({reach.buffer, reach.slice, reach.isWrite, nullptr});
}

/// A block that has heard from all knows that their reads are over. It sees
/// their writes only if the mail is made an exchange.
void Ownership::hearFromAll(LaunchOp launch, Pending &pending) const {
  for (auto [buffer, slice, isWrite, mailer] : pending.takeVector())
    if (isWrite && !inMail.contains(launch) && !inMail.contains(mailer))
      pending.insert({buffer, slice, isWrite, launch});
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
      const SharedRun &shared = runs.find(run)->second;
      reaches.append(shared.getReaches(shared.isRepeated(whole)));
    }
    step(op, beforeOps, reaches, pending);
    if (llvm::any_of(getMail(launch), std::mem_fn(&Window::isGathered)))
      hearFromAll(launch, pending);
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
