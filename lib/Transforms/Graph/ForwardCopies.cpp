//===- ForwardCopies.cpp - Copies off the critical path -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A loop often starts by copying a carry, such as its counter, that only its
// last kernel overwrites. Whatever reads the copy before then would wait for it
// needlessly, and could not load it early.
//
// In a resident node the copy may be what saves an exchange before that write.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Nodes.h"
#include "Prerequisites.h"

#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_FORWARDCOPIES
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
/// Walks a block, knowing which copies still equal their sources.
class CopyForwarder {
public:
  explicit CopyForwarder(int64_t allowance) : allowance(allowance) {}

  void run(Block &block);

private:
  void forward(MutableOperandRange inputs, bool mayReshape);
  /// Forgets the copy that made `resource`, and lets it be as late as it can.
  void finish(ResourceId resource);

  int64_t allowance;
  /// By their results.
  DenseMap<ResourceId, RunOp> copies;
  /// The results of the copies of each resource.
  DenseMap<ResourceId, SmallVector<ResourceId, 1>> results;
  LaunchOp lastLaunch;
};

struct ForwardCopiesPass
    : monograph::impl::ForwardCopiesBase<ForwardCopiesPass> {
  void runOnOperation() override;
};
} // namespace

void CopyForwarder::forward(MutableOperandRange inputs, bool mayReshape) {
  for (OpOperand &input : inputs)
    if (RunOp copy = copies.lookup(getResourceId(input.get())))
      if (Value source = copy.getInputs()[0];
          mayReshape || source.getType() == input.get().getType())
        input.set(source);
}

void CopyForwarder::finish(ResourceId resource) {
  RunOp copy = copies.lookup(resource);
  if (!copies.erase(resource))
    return;
  auto launch = cast<LaunchOp>(copy->getParentOp());
  if (launch == lastLaunch || !llvm::hasSingleElement(launch.getOps<RunOp>()))
    return;
  unsigned numOperands = copy->getNumOperands();
  for (RunOp run : lastLaunch.getOps<RunOp>())
    numOperands += run->getNumOperands();
  if (numOperands > maxRunOperands)
    return;
  copy->moveBefore(lastLaunch.getBody()->getTerminator());
  launch.erase();
}

void CopyForwarder::run(Block &block) {
  for (Operation &op : block.without_terminator()) {
    for (const Access &access : getAccesses(&op)) {
      if (!access.isWrite)
        continue;
      finish(access.resource);
      for (ResourceId result : std::exchange(results[access.resource], {}))
        finish(result);
    }

    LaunchOp launch = getPlainLaunch(op);
    if (launch)
      for (RunOp run : launch.getOps<RunOp>())
        forward(run.getInputsMutable(), /*mayReshape=*/true);
    // An outside op needs fixed addresses.
    else if (auto call = dyn_cast<CallNodeOp>(op);
             call && !getOutsideCallee(call))
      forward(call.getInputsMutable(), /*mayReshape=*/false);
    for (const Access &access : getAccesses(&op))
      finish(access.resource);
    if (!launch)
      continue;

    lastLaunch = launch;
    for (RunOp run : launch.getOps<RunOp>()) {
      if (!isCopy(run) || getByteSize(run.getInputs()[0].getType()) > allowance)
        continue;
      ResourceId result = getResourceId(run.getOutputs()[0]);
      copies[result] = run;
      results[getResourceId(run.getInputs()[0])].push_back(result);
    }
  }
}

void ForwardCopiesPass::runOnOperation() {
  int64_t allowance = getAllowance(getOperation());
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    if (failed(expectBuffers(function)))
      return signalPassFailure();
    // A plan's offsets hold only for the order and the lifetimes that it had.
    if (getMonographDialect(function)->getArenasAttrHelper().isAttrPresent(
            function))
      continue;
    function.walk<WalkOrder::PreOrder>([&](Block *block) {
      if (isa<LaunchOp, ResidentOp>(block->getParentOp()))
        return WalkResult::skip();
      CopyForwarder(allowance).run(*block);
      return WalkResult::advance();
    });
  }
}
