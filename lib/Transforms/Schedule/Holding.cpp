//===- Holding.cpp - What a resident node keeps on chip -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What a loop only reads stays in the multiprocessor's cache by itself. A store
// goes through to the device's cache, so it is the written buffers that are
// held. The node's own come first, as they then need no argument, and then the
// small.
//
//===----------------------------------------------------------------------===//

#include "Holding.h"

#include "monograph/Analysis/Schedule.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace monograph;

/// Returns true if the buffer is live before `node`, and its last node is a
/// loop that uses it.
static bool hasBytesThroughout(AllocOp alloc, ResidentOp node) {
  Operation *last = nullptr;
  for (NodeOp inner : node.getOps<NodeOp>())
    last = inner;
  Block *block = alloc->getBlock();
  bool isUsedBefore = false, isUsedInLoop = false;
  for (Operation *user : alloc->getUsers()) {
    isUsedBefore |= block->findAncestorOpInBlock(*user)->isBeforeInBlock(
        block->findAncestorOpInBlock(*node));
    isUsedInLoop |= isa<WhileNodeOp>(last) && last->isAncestor(user);
  }
  return isUsedBefore && isUsedInLoop;
}

/// The host may watch an input or a global while the loop runs, and a result
/// whose size varies may be smaller than its type.
static bool canHold(Value buffer, ResidentOp node) {
  if (getByteSize(buffer.getType()) == 0)
    return false;
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return node.owns(buffer) || hasBytesThroughout(alloc, node);
  auto argument = dyn_cast<BlockArgument>(buffer);
  if (!argument)
    return false;
  auto function = node->getParentOfType<func::FuncOp>();
  unsigned number = argument.getArgNumber();
  return function.getArgAttr(number, MonographDialect::resultAttrName) &&
         !function.getArgAttr(number, BoundedAttr::name);
}

void monograph::holdBuffers(ResidentOp node, int64_t begin, int64_t end) {
  if (node.walk([](HoldOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    return;
  SetVector<Value> written;
  node.walk([&](RunOp run) { written.insert_range(run.getOutputs()); });
  SmallVector<std::tuple<bool, int64_t, size_t>> order;
  for (auto [number, buffer] : llvm::enumerate(written))
    if (canHold(buffer, node))
      order.emplace_back(
          !node.owns(buffer),
          llvm::alignTo(getByteSize(buffer.getType()), vectorBytes), number);
  llvm::sort(order);

  OpBuilder builder(node);
  Operation *first = &node.getBody()->front();
  for (auto [isOuter, bytes, number] : order) {
    Value buffer = written[number];
    if (begin + bytes > end)
      continue;
    if (isOuter)
      builder.setInsertionPoint(first);
    else
      builder.setInsertionPointAfterValue(buffer);
    HoldOp::create(builder, buffer.getLoc(), buffer, begin, /*slice=*/nullptr);
    begin += bytes;
  }
}
