//===- SimplifyBranches.cpp - Simplify cond and switch --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These steps only redirect uses. The results that they leave unused go with
// the rest of the dead code.
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace monograph;

/// The most maps that one select may take out of a branch.
static constexpr size_t maxSpeculatedMaps = 32;

Region *simplify::getConstantArm(Operation *branch) {
  uint64_t last = branch->getNumRegions() - 1;
  if (last == 0)
    return &branch->getRegion(0);
  auto selector =
      dyn_cast_if_present<IntegerAttr>(getSplatElement(branch->getOperand(0)));
  if (!selector)
    return nullptr;
  uint64_t number = selector.getValue().getZExtValue();
  return &branch->getRegion(isa<CondOp>(branch) ? 1 - number
                                                : std::min(number, last));
}

static SmallVector<Value> getYieldedValues(OpResult result) {
  return llvm::map_to_vector(result.getOwner()->getRegions(), [&](Region &arm) {
    return arm.front().back().getOperand(result.getResultNumber());
  });
}

void simplify::forwardResults(Operation *branch) {
  OpBuilder builder(branch);
  DenseMap<Fingerprint, Value> seen;
  for (OpResult result : branch->getResults()) {
    if (result.use_empty())
      continue;
    SmallVector<Value> yielded = getYieldedValues(result);
    Fingerprint key;
    for (Value &value : yielded) {
      key.append(reinterpret_cast<uintptr_t>(value.getAsOpaquePointer()));
      value = lookThroughReshapes(value);
    }
    Value equal = seen.try_emplace(key, result).first->second;
    if (llvm::all_equal(yielded))
      equal = yielded.front().getType() == result.getType()
                  ? yielded.front()
                  : createReshape(builder, branch->getLoc(), yielded.front(),
                                  getShape(result));
    if (equal != result)
      result.replaceAllUsesWith(equal);
  }
}

/// Adds the ops in `branch` that make `value` to `ops`, producers first. Fails
/// unless they are few, cheap, and harmless when their arm is not taken.
static LogicalResult findSpeculated(CondOp branch, Value value,
                                    llvm::SetVector<Operation *> &ops,
                                    size_t &budget) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getParentOp() != branch || ops.contains(op))
    return success();
  auto map = dyn_cast<MapOp>(op);
  bool isCheap = map ? getNumElements(value) == 1 &&
                           llvm::all_of(*map.getBody(),
                                        [](Operation &nested) {
                                          return nested.getNumRegions() == 0 &&
                                                 isMemoryEffectFree(&nested);
                                        })
                     : isa<ReshapeOp, ml_program::GlobalLoadConstOp>(op);
  if (!isCheap || budget-- == 0)
    return failure();

  WalkResult result = op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      if (failed(findSpeculated(branch, operand, ops, budget)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  ops.insert(op);
  return failure(result.wasInterrupted());
}

void simplify::convertToSelects(CondOp branch) {
  if (!isa<TensorType>(branch.getPredicate().getType()))
    return;
  OpBuilder builder(branch);
  for (OpResult result : branch.getResults()) {
    if (result.use_empty() || !isa<TensorType>(result.getType()) ||
        getNumElements(result) != 1)
      continue;
    SmallVector<Value> yielded = getYieldedValues(result);
    llvm::SetVector<Operation *> speculated;
    size_t budget = maxSpeculatedMaps;
    if (failed(findSpeculated(branch, yielded[0], speculated, budget)) ||
        failed(findSpeculated(branch, yielded[1], speculated, budget)))
      continue;
    for (Operation *op : speculated)
      op->moveBefore(branch);

    StageBuilder stage(builder, branch.getLoc(), getShape(result));
    foldSplatLoads(stage);
    auto load = [&](Value tensor) {
      return stage.load(
          tensor, SmallVector<AffineExpr>(getShape(tensor).size(),
                                          builder.getAffineConstantExpr(0)));
    };
    Value predicate = load(branch.getPredicate()), ifTrue = load(yielded[0]);
    MapOp select = stage.buildMap(
        stage.create<arith::SelectOp>(predicate, ifTrue, load(yielded[1])));
    for (Value value : yielded)
      if (Operation *producer = lookThroughReshapes(value).getDefiningOp())
        inheritPool(select, getPool(producer));
    result.replaceAllUsesWith(select.getResult(0));
  }
}
