//===- GraphOps.cpp - The nodes of a graph --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

LogicalResult LaunchOp::verifyRegions() {
  bool hasSignalled = false;
  for (Operation &op : getBody()->without_terminator()) {
    if (isa<SignalOp, LoopSignalOp>(op))
      hasSignalled = true;
    else if (hasSignalled || !isa<RunOp>(op))
      return op.emitOpError(
          "cannot be here: a launch holds mg.run ops, then signals");
  }
  return success();
}

LogicalResult HandleOp::verify() {
  auto numNodes = llvm::count_if(getHandle().getUsers(), llvm::IsaPred<NodeOp>);
  if (numNodes != 1)
    return emitOpError()
           << "expected to serve one conditional node, but serves " << numNodes;
  return success();
}

/// Returns true if a resident node can keep a loop's count in a register.
static bool isPrivateCounter(Value counter, ResidentOp node) {
  return counter.getDefiningOp<AllocOp>() && node.owns(counter) &&
         llvm::all_of(counter.getUses(), [&](OpOperand &use) {
           auto signal = dyn_cast<LoopSignalOp>(use.getOwner());
           return signal ? &use == &signal.getCounterMutable()
                         : isa<DeallocOp>(use.getOwner());
         });
}

LogicalResult ResidentOp::verifyRegions() {
  if ((getScope() == Scope::Block) != (getBlocks() == 1))
    return emitOpError(
        "expected several blocks in a cluster or a grid, and else one");
  WalkResult result = getBody()->walk([&](Operation *op) -> WalkResult {
    auto launch = dyn_cast<LaunchOp>(op);
    if (isa<CallNode, ResidentOp>(op))
      return op->emitOpError("cannot be in a resident node");
    if (launch && launch.getGuard())
      return op->emitOpError("cannot have a guard in a resident node");
    if (auto signal = dyn_cast<LoopSignalOp>(op);
        signal && !isPrivateCounter(signal.getCounter(), *this))
      return op->emitOpError("expected a counter that the resident node "
                             "allocates, and uses for nothing else");
    if (!isa<SignalOp, LoopSignalOp>(op) && (launch || !isa<NodeOp>(op)))
      return WalkResult::advance();
    Value handle =
        isa<NodeOp>(op) ? op->getOperand(0) : op->getOperands().back();
    if (isa<HandleType, MemRefType>(handle.getType()) &&
        (!handle.getDefiningOp<HandleOp>() || !owns(handle)))
      return op->emitOpError(
          "expected a handle that the resident node declares");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult HoldOp::verify() {
  if (getSlice() > getNumElements(getBuffer()))
    return emitOpError("expected a slice that is no larger than the buffer");
  if (getHalo() > getSlice() || (getMail() && !getSlice()))
    return emitOpError("expected a slice, and no larger a halo");
  if (!(*this)->getParentOfType<ResidentOp>())
    return emitOpError("expected to be in a resident node");
  return success();
}
