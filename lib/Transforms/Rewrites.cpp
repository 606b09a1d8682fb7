//===- Rewrites.cpp - Small rewrites on tensors ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Rewrites.h"

#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;
using namespace monograph;

void monograph::inheritPool(Operation *op, FlatSymbolRefAttr pool) {
  bool mayAllocate =
      isa<CallOpInterface>(op) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  if (mayAllocate && !isa<ReshapeOp>(op) && !getPool(op))
    setPool(op, pool);
}

Value monograph::createReshape(OpBuilder &builder, Location location,
                               Value tensor, ArrayRef<int64_t> shape) {
  Value source = lookThroughReshapes(tensor);
  if (getShape(source) == shape)
    return source;
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(source));
  return ReshapeOp::create(builder, location, type, source);
}

Value monograph::createSplat(OpBuilder &builder, Location location,
                             TypedAttr element, ArrayRef<int64_t> shape) {
  StageBuilder stage(builder, location, shape);
  return stage.buildMap(stage.constant(element)).getResult(0);
}

TypedAttr monograph::getSplatElement(Value tensor) {
  tensor = lookThroughReshapes(tensor);
  TypedAttr element;
  if (auto map = tensor.getDefiningOp<MapOp>())
    matchPattern(map.getBody()->back().getOperand(
                     cast<OpResult>(tensor).getResultNumber()),
                 m_Constant(&element));
  return element;
}

void monograph::foldSplatLoads(StageBuilder &stage) {
  stage.setLoadHook([&stage](Value tensor, StageBuilder::Point) {
    TypedAttr element = getSplatElement(tensor);
    return element ? stage.constant(element) : Value();
  });
}

void monograph::inlineMaps(StageBuilder &stage,
                           std::function<bool(MapOp)> filter) {
  constexpr int mostMaps = 128;
  stage.setLoadHook([&stage, filter = std::move(filter), budget = mostMaps](
                        Value tensor, StageBuilder::Point point) mutable {
    auto map = tensor.getDefiningOp<MapOp>();
    if (!map || budget == 0 || !isStraightLine(map) || (filter && !filter(map)))
      return Value();
    --budget;
    return stage.evaluateValue(
        StageOp(map)
            .getYieldedValues()[cast<OpResult>(tensor).getResultNumber()],
        point);
  });
}

void monograph::rebuildBody(StageOp stage) {
  OpBuilder outer(stage);
  StageBuilder builder(outer, stage.getLoc(), stage.getDomain());
  foldSplatLoads(builder);
  builder.replaceBody(stage, builder.evaluate(stage, builder.getDims()));
}

bool monograph::canFault(Operation *op) {
  return op
      ->walk([](Operation *nested) {
        return isa<CheckOp, scf::WhileOp>(nested) ? WalkResult::interrupt()
                                                  : WalkResult::advance();
      })
      .wasInterrupted();
}

Operation *monograph::cloneWithResults(Operation *op, TypeRange types) {
  Operation *copy = OpBuilder(op).insert(Operation::create(
      op->getLoc(), op->getName(), types, op->getOperands(),
      op->getDiscardableAttrDictionary(), op->getPropertiesStorage(),
      /*successors=*/{}, op->getNumRegions()));
  for (auto [from, to] : llvm::zip_equal(op->getRegions(), copy->getRegions()))
    to.takeBody(from);
  return copy;
}
