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

/// The host may watch an input or a global while the loop runs, and a result
/// whose size varies may be smaller than its type.
static bool canHold(Value buffer, ResidentOp node) {
  if (getByteSize(buffer.getType()) == 0)
    return false;
  auto argument = dyn_cast<BlockArgument>(buffer);
  if (!argument && node.owns(buffer))
    return buffer.getDefiningOp<AllocOp>();
  // Only a loop keeps a buffer's bytes from all others until the node ends.
  bool isUsedInLoop = llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    auto loop = user->getParentOfType<WhileNodeOp>();
    return loop && loop->getParentOp() == node;
  });
  if (!argument)
    return buffer.getDefiningOp<AllocOp>() && isUsedInLoop &&
           llvm::hasSingleElement(node.getOps<WhileNodeOp>());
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
  auto buffers = llvm::filter_to_vector(
      written, [&](Value buffer) { return canHold(buffer, node); });
  auto getBytes = [](Value buffer) -> int64_t {
    return llvm::alignTo(getByteSize(buffer.getType()), vectorBytes);
  };
  llvm::stable_sort(buffers, [&](Value a, Value b) {
    return std::pair(!node.owns(a), getBytes(a)) <
           std::pair(!node.owns(b), getBytes(b));
  });

  OpBuilder builder(node);
  Operation *first = &node.getBody()->front();
  for (Value buffer : buffers) {
    if (begin + getBytes(buffer) > end)
      continue;
    if (node.owns(buffer))
      builder.setInsertionPointAfterValue(buffer);
    else
      builder.setInsertionPoint(first);
    HoldOp::create(builder, buffer.getLoc(), buffer, begin);
    begin += getBytes(buffer);
  }
}
