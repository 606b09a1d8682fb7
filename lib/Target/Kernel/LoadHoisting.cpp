//===- LoadHoisting.cpp - Starting loads early ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LoadHoisting.h"

#include "mlir/Interfaces/LoopLikeInterface.h"

using namespace mlir;
using namespace monograph;

using Slice = llvm::SmallSetVector<Operation *, 16>;

/// Collects, operands first, the ops that must move for `op` to stand before
/// `point`. Returns false if one of them cannot.
static bool collectSlice(Operation *op, Operation *point, Slice &slice) {
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (!source &&
        !operand.getParentRegion()->isAncestor(point->getParentRegion()))
      return false;
    if (!source || slice.contains(source) ||
        (source->getBlock() == point->getBlock()
             ? source->isBeforeInBlock(point)
             : source->getParentRegion()->isAncestor(point->getParentRegion())))
      continue;
    // A division may be safe only under the branch that it is in.
    if (source->getNumRegions() != 0 || !isPure(source) ||
        !collectSlice(source, point, slice))
      return false;
  }
  slice.insert(op);
  return true;
}

static int64_t getRegisterBytes(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  int64_t bits = getElementTypeOrSelf(type).getIntOrFloatBitWidth() *
                 (vector ? vector.getNumElements() : 1);
  return std::max<int64_t>(bits / 8, 4);
}

static bool isInLoopAfter(Operation *op, Operation *point) {
  auto loop = op->getParentOfType<LoopLikeOpInterface>();
  return loop && !loop->isAncestor(point);
}

static void hoistIf(SmallVectorImpl<GlobalLoad> &loads, int64_t &freeBytes,
                    Operation *point,
                    function_ref<bool(const GlobalLoad &)> mayMove) {
  // Each round takes the loads whose addresses the last one has made known.
  Slice moving;
  do {
    moving.clear();
    llvm::erase_if(loads, [&](GlobalLoad entry) {
      int64_t bytes = getRegisterBytes(entry.first.getType());
      Slice slice;
      if (bytes > freeBytes || !mayMove(entry) ||
          !collectSlice(entry.first, point, slice))
        return false;
      freeBytes -= bytes;
      moving.insert_range(slice);
      return true;
    });
    for (Operation *op : moving)
      op->moveBefore(point);
  } while (!moving.empty());
}

void monograph::hoistLoadsOfRun(SmallVectorImpl<GlobalLoad> &loads,
                                int64_t &freeBytes, Operation *point) {
  hoistIf(loads, freeBytes, point, [&](const GlobalLoad &entry) {
    return !isInLoopAfter(entry.first, point);
  });
}

void monograph::hoistSettledLoads(SmallVectorImpl<GlobalLoad> &loads,
                                  int64_t &freeBytes, Operation *point) {
  hoistIf(loads, freeBytes, point, [](const GlobalLoad &entry) {
    return entry.second.kind == Storage::Kind::Settled;
  });
}

void monograph::hoistLoads(Machine &machine, const Indexer &indexer,
                           int64_t freeBytes, Operation *beforeWait,
                           Operation *afterWait, bool prefetches) {
  auto pending = llvm::filter_to_vector(indexer.globalLoads, [&](auto entry) {
    return !isInLoopAfter(entry.first, afterWait);
  });
  hoistSettledLoads(pending, freeBytes, beforeWait);
  hoistLoadsOfRun(pending, freeBytes, afterWait);
  if (!prefetches)
    return;

  // What has no register to go to can at least come nearer. But many blocks
  // read the same lines of a small operand, and would queue up to ask for them.
  constexpr int64_t smallFraction = 16;
  int64_t largest = 0;
  for (const Storage &storage : llvm::make_second_range(indexer.globalLoads))
    largest = std::max(largest, storage.size);
  OpBuilder::InsertionGuard guard(machine.builder);
  machine.builder.setInsertionPoint(beforeWait);
  for (auto [load, storage] : pending) {
    Slice slice;
    if (storage.kind != Storage::Kind::Settled || load.getNontemporal() ||
        storage.size < largest / smallFraction ||
        !isa<VectorType>(load.getType()) ||
        !collectSlice(load, beforeWait, slice))
      continue;
    for (Operation *op : llvm::drop_end(slice))
      op->moveBefore(beforeWait);
    machine.emitPrefetch(load.getAddr());
  }
}
