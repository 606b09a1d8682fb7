//===- SimplifyScatters.cpp - Updates of a slice of a slice ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// To update part of a view, a functional program takes the view out, updates
// it and puts it back. That copies the view twice, unless the update goes
// straight to the view's source.
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"
#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;

using Point = SmallVector<AffineExpr>;

static Point asIndices(StageBuilder &stage, ValueRange values) {
  return llvm::map_to_vector(values,
                             [&](Value value) { return stage.asIndex(value); });
}

/// Returns the indices in shape `to` of the element at `point` in shape `from`.
static Point reshapePoint(ArrayRef<AffineExpr> point, ArrayRef<int64_t> from,
                          ArrayRef<int64_t> to, MLIRContext *context) {
  if (from == to)
    return Point(point);
  return delinearizeIndex(linearizeIndex(point, from, context), to);
}

/// Returns true if the elements of `view` are those that `outer` replaces.
static bool putsBack(ScatterOp outer, OpResult view) {
  auto map = dyn_cast<MapOp>(view.getOwner());
  if (!map || !isStraightLine(map) || getNumPoints(map) != getNumPoints(outer))
    return false;
  // The builder gives equal loads the same value.
  OpBuilder builder(outer);
  StageBuilder probe(builder, outer.getLoc(), outer.getShape());
  SmallVector<Value> yielded = probe.evaluate(outer, probe.getDims());
  Value replaced =
      probe.load(outer.getDestination(),
                 asIndices(probe, ValueRange(yielded).drop_front()));
  Point point = reshapePoint(probe.getDims(), outer.getShape(), map.getShape(),
                             outer.getContext());
  return replaced == probe.evaluate(map, point)[view.getResultNumber()];
}

static bool isPlain(ScatterOp scatter) {
  return !scatter.getAccumulate() && isStraightLine(scatter) &&
         scatter.getType().getRank() > 0;
}

/// Returns the scatter whose whole result `outer` puts back, if there is one.
static ScatterOp findInnerUpdate(ScatterOp outer) {
  auto load = StageOp(outer).getYieldedValues()[0].getDefiningOp<LoadOp>();
  auto inner = load ? load.getTensor().getDefiningOp<ScatterOp>() : ScatterOp();
  if (!inner || inner->getBlock() != outer->getBlock() || !isPlain(inner) ||
      !isPlain(outer) || !load.getSymbols().empty() ||
      !areEqualIndices(
          getPosition(load),
          getIdentityPosition(outer.getShape(), outer.getContext()),
          outer.getShape()))
    return {};
  auto view = dyn_cast<OpResult>(lookThroughReshapes(inner.getDestination()));
  return view && putsBack(outer, view) ? inner : ScatterOp();
}

ScatterOp simplify::mergeNestedUpdate(ScatterOp outer) {
  ScatterOp inner = findInnerUpdate(outer);
  if (!inner)
    return outer;

  OpBuilder builder(outer);
  StageBuilder stage(builder, inner.getLoc(), inner.getShape());
  SmallVector<Value> update = stage.evaluate(inner, stage.getDims());
  Point inView = asIndices(stage, ValueRange(update).drop_front());
  SmallVector<Value> yielded =
      stage.evaluate(outer, reshapePoint(inView, getShape(inner),
                                         outer.getShape(), outer.getContext()));
  MutableArrayRef<Value> place = MutableArrayRef(yielded).drop_front();

  // A place outside the view must still be skipped.
  Type index = builder.getIndexType();
  for (auto [position, extent] : llvm::zip_equal(inView, getShape(inner))) {
    Value isInside = stage.create<arith::CmpIOp>(arith::CmpIPredicate::ult,
                                                 stage.index(position),
                                                 stage.integer(index, extent));
    place.front() = stage.create<arith::SelectOp>(isInside, place.front(),
                                                  stage.integer(index, -1));
  }
  ScatterOp merged =
      stage.buildScatter(outer.getDestination(), update.front(), place);
  setPool(merged, getPool(outer));
  outer.replaceAllUsesWith(merged.getResult());
  outer.erase();
  return merged;
}
