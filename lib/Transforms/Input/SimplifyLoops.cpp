//===- SimplifyLoops.cpp - Simplify mg.while ------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace monograph;

bool simplify::forwardCarries(WhileOp loop) {
  bool changed = false;
  DenseMap<std::pair<Value, Value>, unsigned> seen;
  for (auto [number, argument] :
       llvm::enumerate(loop.getBody()->getArguments())) {
    Value init = loop.getInits()[number], next = loop.getNextCarries()[number];
    Value inside = init, outside = init;
    if (next != argument && next != init) {
      unsigned first = seen.try_emplace({init, next}, number).first->second;
      if (first == number)
        continue;
      inside = loop.getBody()->getArgument(first);
      outside = loop.getResult(first);
    }
    changed |= !argument.use_empty();
    argument.replaceAllUsesWith(inside);
    loop.getResult(number).replaceAllUsesWith(outside);
  }
  return changed;
}

/// Returns true unless `op` only moves elements, which its readers do for free.
static bool computes(Operation *op) {
  auto map = dyn_cast<MapOp>(op);
  return !map ||
         !llvm::all_of(
             *map.getBody(),
             llvm::IsaPred<LoadOp, IndexOp, arith::ConstantOp, YieldOp>);
}

static bool shouldHoist(Operation *op, WhileOp loop) {
  if (!isa<StageOp, CompositeOp, ReshapeOp, ml_program::GlobalLoadConstOp>(op))
    return false;
  llvm::SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  if (llvm::any_of(inputs, [&](Value input) {
        return input.getParentBlock() == loop.getBody();
      }))
    return false;
  if (!isa<StageOp, CompositeOp>(op))
    return true;

  // The loop may not run at all, and reading a larger result on each trip can
  // cost more than computing it.
  int64_t growth = 0;
  for (Value input : inputs)
    growth -= getByteSize(input.getType());
  for (Type type : op->getResultTypes())
    growth += getByteSize(type);
  return growth <= 0 && computes(op) && !canFault(op);
}

bool simplify::hoistInvariants(WhileOp loop) {
  bool changed = false;
  for (Operation &op : llvm::make_early_inc_range(*loop.getBody())) {
    if (!shouldHoist(&op, loop))
      continue;
    op.moveBefore(loop);
    changed = true;
  }
  return changed;
}
