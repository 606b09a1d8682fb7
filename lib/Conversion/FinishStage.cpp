//===- FinishStage.cpp - Bring a stage to its final form ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Copies the outside scalars that a stage uses into it, guards its ops, and
// moves each check to a map of its own that spans only the dimensions it
// depends on. What is left is pure, so that it can be inlined, moved or
// dropped.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

/// Each check's map repeats the work that leads to it, so a stage with more
/// checks than this keeps them.
static constexpr size_t maxSplitChecks = 16;

/// Replaces a stage whose body never runs.
static void replaceEmptyStage(StageOp stage) {
  OpBuilder builder(stage);
  for (Value result : stage->getResults()) {
    if (auto scatter = dyn_cast<ScatterOp>(*stage)) {
      result.replaceAllUsesWith(scatter.getDestination());
      continue;
    }
    auto reduce = dyn_cast<ReduceOp>(*stage);
    TypedAttr element =
        getIdentity(reduce ? reduce.getCombiner() : Combiner::Add,
                    getElementTypeOrSelf(result));
    Value splat =
        createSplat(builder, stage.getLoc(), element, getShape(result));
    setPool(splat.getDefiningOp(), getPool(stage));
    result.replaceAllUsesWith(splat);
  }
  stage.erase();
}

static void copyScalarsIn(StageOp stage) {
  Region &body = stage->getRegion(0);
  auto builder = OpBuilder::atBlockBegin(&body.front());
  DenseMap<Value, Value> copies;
  visitUsedValuesDefinedAbove(body, body, [&](OpOperand *use) {
    if (isa<TensorType>(use->get().getType()))
      return;
    Value &copy = copies[use->get()];
    if (!copy)
      copy = builder.clone(*use->get().getDefiningOp())->getResult(0);
    use->set(copy);
  });
}

static void splitOff(StageOp stage, CheckOp check) {
  llvm::SmallBitVector used = getUsedDims(check.getCondition(), stage);
  if (check.getValue())
    used |= getUsedDims(check.getValue(), stage);
  OpBuilder outer(stage);
  SmallVector<int64_t> domain;
  SmallVector<AffineExpr> point;
  for (auto [dim, extent] : llvm::enumerate(stage.getDomain())) {
    point.push_back(used[dim] ? outer.getAffineDimExpr(domain.size())
                              : outer.getAffineConstantExpr(0));
    if (used[dim])
      domain.push_back(extent);
  }

  StageBuilder builder(outer, check.getLoc(), domain);
  IRMapping mapping;
  for (Operation &op : llvm::make_range(stage.getBlock().begin(),
                                        std::next(check->getIterator())))
    builder.clone(op, mapping, point);
  builder.buildMap({});
  check.erase();
}

/// Returns true if `op` holds a check, or a loop that can pass the trip limit.
static bool canFaultWithin(Operation &op) {
  return op.getNumRegions() > 0 && canFault(&op);
}

void conversion::finishStage(StageOp stage) {
  if (llvm::is_contained(stage.getDomain(), 0))
    return replaceEmptyStage(stage);
  copyScalarsIn(stage);
  guardScalarOps(stage);
  rebuildBody(stage);

  auto checks = llvm::to_vector(stage.getBlock().getOps<CheckOp>());
  if (!checks.empty() && checks.size() <= maxSplitChecks &&
      llvm::none_of(stage.getBlock(), canFaultWithin)) {
    for (CheckOp check : checks)
      splitOff(stage, check);
    rebuildBody(stage);
  }

  auto scatter = dyn_cast<ScatterOp>(*stage);
  if (scatter && getNumElements(scatter) == 0)
    scatter.replaceAllUsesWith(scatter.getDestination());
  if (isOpTriviallyDead(stage) && (scatter || stage->getNumResults() == 0))
    stage.erase();
}
