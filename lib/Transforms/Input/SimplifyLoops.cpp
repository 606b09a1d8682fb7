//===- SimplifyLoops.cpp - Simplify mg.while ------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"
#include "monograph/Analysis/Stages.h"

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

static SetVector<Value> getInputs(Operation *op) {
  SetVector<Value> inputs(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

static bool isInvariant(Operation *op, WhileOp loop) {
  return llvm::none_of(getInputs(op), [&](Value input) {
    return input.getParentBlock() == loop.getBody();
  });
}

static bool shouldHoist(Operation *op, WhileOp loop) {
  if (!isa<StageOp, CompositeOp, ReshapeOp, ml_program::GlobalLoadConstOp>(
          op) ||
      !isInvariant(op, loop))
    return false;
  if (!isa<StageOp, CompositeOp>(op))
    return true;

  // The loop may not run at all, and reading a larger result on each trip can
  // cost more than computing it.
  int64_t growth = 0;
  for (Value input : getInputs(op))
    growth -= getByteSize(input.getType());
  for (Type type : op->getResultTypes())
    growth += getByteSize(type);
  return growth <= 0 && computes(op) && !canFault(op);
}

/// Returns true for a stage that only checks, and takes longer than its launch.
static bool isLongCheck(Operation *op) {
  constexpr int64_t leastPoints = 4096;
  auto map = dyn_cast<MapOp>(op);
  return map && map.getNumResults() == 0 && map.getNumOperands() == 0 &&
         getNumPoints(map) >= leastPoints &&
         llvm::none_of(*map.getBody(),
                       [](Operation &inner) { return inner.getNumRegions(); });
}

/// Makes the checks of `map` hold if `loop` has no trips.
static void excuseChecks(MapOp map, WhileOp loop) {
  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(map.getLoc(), map.getBody());
  Value predicate = loop.getPredicate();
  SmallVector<AffineExpr> origin(getShape(predicate).size(),
                                 builder.getAffineConstantExpr(0));
  Value runs = LoadOp::create(
      builder, builder.getI1Type(), predicate,
      AffineMap::get(map.getShape().size(), 0, origin, map.getContext()),
      ValueRange());
  Value yes = arith::ConstantOp::create(builder, builder.getBoolAttr(true));
  for (CheckOp check : map.getBody()->getOps<CheckOp>()) {
    builder.setInsertionPoint(check);
    check.getConditionMutable().assign(
        arith::SelectOp::create(builder, runs, check.getCondition(), yes));
  }
}

bool simplify::hoistInvariants(WhileOp loop) {
  bool changed = false, mayHaveFaulted = false;
  for (Operation &op : llvm::make_early_inc_range(*loop.getBody())) {
    if (!mayHaveFaulted && isLongCheck(&op) && isInvariant(&op, loop) &&
        isa<TensorType>(loop.getPredicate().getType())) {
      excuseChecks(cast<MapOp>(op), loop);
    } else if (!shouldHoist(&op, loop)) {
      mayHaveFaulted |=
          isa<StageOp>(op) ? canFault(&op) : !isMemoryEffectFree(&op);
      continue;
    }
    op.moveBefore(loop);
    changed = true;
  }
  return changed;
}
