//===- Holding.cpp - What a resident node keeps on chip -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What one block only reads stays in its multiprocessor's cache by itself. A
// store goes through to the device's cache, so it is the written buffers that
// are held. The node's own come first, as they then need no argument, and then
// the small. Several blocks hold what Ownership.cpp chooses.
//
//===----------------------------------------------------------------------===//

#include "Holding.h"

#include "../Graph/Accesses.h"
#include "../Graph/Ownership.h"

using namespace mlir;
using namespace monograph;

/// Returns the loop after which `node` turns to no further buffer, if any.
static Operation *findLastLoop(ResidentOp node) {
  Operation *last = nullptr;
  DenseSet<Value> used;
  for (NodeOp inner : node.getOps<NodeOp>()) {
    if (isa<WhileNodeOp>(*inner)) {
      last = inner;
      used.clear();
    }
    for (const Access &access : getAccesses(inner))
      if (used.insert(access.value).second && inner != last)
        last = nullptr;
  }
  return last;
}

/// Returns true if the buffer is live before `node`, and its `last` loop uses
/// it.
static bool hasBytesThroughout(AllocOp alloc, ResidentOp node,
                               Operation *last) {
  Block *block = alloc->getBlock();
  bool isUsedBefore = false, isUsedInLoop = false;
  for (Operation *user : alloc->getUsers()) {
    isUsedBefore |= block->findAncestorOpInBlock(*user)->isBeforeInBlock(
        block->findAncestorOpInBlock(*node));
    isUsedInLoop |= last && last->isAncestor(user);
  }
  return isUsedBefore && isUsedInLoop;
}

static bool canHold(Value buffer, bool isWritten, ResidentOp node,
                    Operation *lastLoop) {
  if (getByteSize(buffer.getType()) == 0)
    return false;
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return node.owns(buffer) || !isWritten ||
           hasBytesThroughout(alloc, node, lastLoop);
  return isWritten ? isPrivateToCall(buffer) : !mayBeSmaller(buffer);
}

using Holds = llvm::MapVector<Value, Window>;

static Holds chooseForOneBlock(ResidentOp node, Ownership::CanHold canHold,
                               int64_t room) {
  SetVector<Value> written;
  node.walk([&](RunOp run) { written.insert_range(run.getOutputs()); });
  SmallVector<std::tuple<bool, int64_t, size_t>> order;
  for (auto [number, buffer] : llvm::enumerate(written))
    if (canHold(buffer, /*isWritten=*/true))
      order.emplace_back(!node.owns(buffer), Window{buffer}.getBytes(), number);
  llvm::sort(order);

  Holds holds;
  for (auto [isOuter, bytes, number] : order) {
    if (bytes > room)
      continue;
    holds[written[number]] = {written[number]};
    room -= bytes;
  }
  return holds;
}

static void createHolds(ResidentOp node, const Holds &holds, int64_t offset) {
  OpBuilder builder(node);
  Operation *first = &node.getBody()->front();
  auto getAttrIf = [&](bool isPresent, int64_t value) {
    return isPresent ? builder.getI64IntegerAttr(value) : nullptr;
  };
  int64_t offsetInDevice = 0;
  int64_t &mailEnd =
      node.getScope() == Scope::Cluster ? offset : offsetInDevice;
  for (const auto &[buffer, window] : holds) {
    if (node.owns(buffer))
      builder.setInsertionPointAfterValue(buffer);
    else
      builder.setInsertionPoint(first);
    int64_t begin = std::exchange(offset, offset + window.getBytes());
    HoldOp::create(builder, buffer.getLoc(), buffer, begin,
                   getAttrIf(!window.isReplica(), window.slice),
                   getAttrIf(window.halo != 0, window.halo),
                   getAttrIf(window.isMailed, mailEnd));
    mailEnd += window.getMailboxBytes(node.getScope());
  }
}

/// An exchange must wait for stores to device memory, so those should go first.
static void moveRunsOnChipLast(LaunchOp launch, const Holds &holds) {
  auto runs = llvm::to_vector(launch.getOps<RunOp>());
  if (runs.empty())
    return;
  Operation *end = runs.back()->getNextNode();
  for (RunOp run : runs)
    if (llvm::all_of(run.getOutputs(),
                     [&](Value output) { return holds.contains(output); }))
      run->moveBefore(end);
}

void monograph::placeOnChip(ResidentOp node, const SymbolTable &symbols,
                            const Target &target) {
  SmallVector<SharedRun, 0> runs;
  int64_t scratch = 0;
  node.walk([&](RunOp run) {
    auto kernel = symbols.lookup<KernelOp>(run.getKernel());
    runs.emplace_back(run, kernel, Grid(kernel), node.getBlocks());
    scratch = std::max(scratch, getSharedBytes(kernel));
  });
  int64_t begin = residentHeaderBytes + llvm::alignTo(scratch, vectorBytes);

  Ownership ownership(node, runs, node.getScope(), node.getBlocks());
  node.walk([&](HoldOp hold) {
    ownership.held[hold.getBuffer()] = Window::get(hold);
  });
  if (ownership.held.empty()) {
    auto canHoldHere = [&, last = findLastLoop(node)](Value buffer,
                                                      bool isWritten) {
      return canHold(buffer, isWritten, node, last);
    };
    if (node.getBlocks() == 1)
      ownership.held = chooseForOneBlock(node, canHoldHere,
                                         target.getSharedBudget() - begin);
    else
      ownership.chooseHolds(canHoldHere, target.sharedBytes - begin);
    createHolds(node, ownership.held, begin);
    node.walk(
        [&](LaunchOp launch) { moveRunsOnChipLast(launch, ownership.held); });
  }
  if (node.getBlocks() == 1)
    return;

  ownership.placeExchanges();
  node.walk([&](LaunchOp launch) {
    bool atStart = ownership.beforeOps.contains(launch),
         atSignals = ownership.beforeSignals.contains(launch),
         inMail = ownership.inMail.contains(launch);
    if ((atStart || atSignals || inMail) &&
        !getAnnotation<ExchangesAttr>(launch))
      annotate(launch, ExchangesAttr::get(node.getContext(), atStart, atSignals,
                                          inMail));
  });
}
