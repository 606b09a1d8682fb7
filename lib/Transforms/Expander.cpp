//===- Expander.cpp - Builds the stages that replace an op ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Expander.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace monograph;

Value Expander::finish(Operation *made) {
  setPool(made, getPool(op));
  return made->getResult(0);
}

Value Expander::map(Shape shape, Body body) {
  StageBuilder stage(builder, op->getLoc(), shape);
  return finish(stage.buildMap(body(stage, stage.getDims())));
}

Value Expander::reduce(Combiner combiner, Shape shape, Shape extents,
                       Body body) {
  StageBuilder stage(
      builder, op->getLoc(),
      llvm::to_vector(llvm::concat<const int64_t>(shape, extents)));
  return finish(stage.buildReduce(combiner, extents.size(),
                                  body(stage, stage.getDims())));
}

Value Expander::scatter(Value destination, Shape domain, ScatterBody body,
                        bool accumulate) {
  StageBuilder stage(builder, op->getLoc(), domain);
  SmallVector<Value> values = body(stage, stage.getDims());
  return finish(stage.buildScatter(destination, values.front(),
                                   ValueRange(values).drop_front(),
                                   accumulate));
}

Value Expander::splat(TypedAttr element, Shape shape) {
  return map(shape, [&](StageBuilder &stage, Point) {
    return stage.constant(element);
  });
}

Value Expander::convert(Value tensor, Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return map(getShape(tensor), [&](StageBuilder &stage, Point point) {
    return stage.convertFloat(stage.load(tensor, point), element);
  });
}

Value Expander::transpose(Value tensor, Shape order) {
  return map(applyPermutation(getShape(tensor), order), [&](StageBuilder &stage,
                                                            Point point) {
    return stage.load(tensor,
                      applyPermutation(point, invertPermutationVector(order)));
  });
}

Expander::Values Expander::loop(ValueRange inits,
                                function_ref<Value(ValueRange)> goesOn,
                                function_ref<Values(ValueRange)> step) {
  Location location = op->getLoc();
  auto loop = WhileOp::create(builder, location, inits.getTypes(),
                              goesOn(inits), inits, /*bounded=*/true);
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&loop.getRegion(), {}, inits.getTypes(),
                                    SmallVector(inits.size(), location));
  Values next = step(body->getArguments());
  next.insert(next.begin(), goesOn(next));
  YieldOp::create(builder, location, next);
  return loop.getResults();
}

Value Expander::call(Callee callee, ValueRange inputs, Shape shape) {
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(inputs[0]));
  return finish(
      LibraryCallOp::create(builder, op->getLoc(), type, callee, inputs));
}

Value monograph::buildIsLess(StageBuilder &stage, AffineExpr a, AffineExpr b) {
  return stage.create<arith::CmpIOp>(arith::CmpIPredicate::slt, stage.index(a),
                                     stage.index(b));
}

Value monograph::buildIsWithin(StageBuilder &stage, AffineExpr index,
                               int64_t extent) {
  OpBuilder &builder = stage.getBuilder();
  if (getIndexRange(index, stage.getDomain()).isWithin(extent))
    return stage.constant(builder.getBoolAttr(true));
  return stage.create<arith::CmpIOp>(
      arith::CmpIPredicate::ult, stage.index(index),
      stage.integer(builder.getIndexType(), extent));
}
