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
