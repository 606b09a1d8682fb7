//===- LoadHoisting.cpp - Starting loads early ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LoadHoisting.h"

#include "mlir/IR/Dominance.h"

using namespace mlir;
using namespace monograph;

using Slice = llvm::SmallSetVector<Operation *, 16>;

/// Collects, operands first, the ops that must move for `op` to stand before
/// `point`. Returns false if one of them cannot.
static bool collectSlice(Operation *op, Operation *point, Slice &slice) {
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (!source || slice.contains(source) ||
        (source->getBlock() == point->getBlock()
             ? source->isBeforeInBlock(point)
             : source->getParentRegion()->isAncestor(point->getParentRegion())))
      continue;
    if (source->getNumRegions() != 0 || !isMemoryEffectFree(source) ||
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

void monograph::hoistLoads(const Indexer &indexer, Block *body,
                           Operation *beforeWait, Operation *afterWait,
                           int64_t budget) {
  auto pending = llvm::filter_to_vector(indexer.globalLoads, [&](auto entry) {
    return entry.first->getBlock() == body;
  });

  // Each round takes the loads whose addresses the last one has made known.
  while (true) {
    SmallVector<std::pair<Slice, Operation *>> moves;
    llvm::erase_if(pending, [&](auto entry) {
      auto [load, kind] = entry;
      int64_t bytes = getRegisterBytes(load.getType());
      for (Operation *point : {beforeWait, afterWait}) {
        Slice slice;
        if (bytes > budget ||
            (point == beforeWait && kind != Storage::Kind::Constant) ||
            !collectSlice(load, point, slice))
          continue;
        budget -= bytes;
        moves.emplace_back(std::move(slice), point);
        return true;
      }
      return false;
    });
    if (moves.empty())
      return;

    llvm::DenseSet<Operation *> moved;
    for (Operation *point : {beforeWait, afterWait})
      for (const auto &[slice, target] : moves)
        for (Operation *op : slice)
          if (target == point && moved.insert(op).second)
            op->moveBefore(point);
  }
}
