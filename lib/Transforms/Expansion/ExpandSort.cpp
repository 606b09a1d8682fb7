//===- ExpandSort.cpp - Rewrites sorts as stages --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stable merge sort in which every element finds its own place. It first
// counts the elements of its short run that go before it. Each later pass
// merges several runs: an element's place is the sum of what bisection finds in
// each. Only the first k of a run are kept, so a top-k keeps shrinking.
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Expander.h"
#include "monograph/Transforms/OrderKey.h"

namespace monograph {
#define GEN_PASS_DEF_EXPANDSORT
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;
using Predicate = arith::CmpIPredicate;

constexpr int64_t firstRunLength = 128, runsPerMerge = 8;

namespace {
/// Sorted runs, as row, run and element. Slots that are empty sort last.
struct Runs {
  /// Unsigned integers in ascending order, and the index that each came from.
  Value keys, origins;
};

class SortExpander : Expander {
public:
  explicit SortExpander(SortOp sort)
      : Expander(sort), sort(sort), rowShape(getShape(sort.getInput())),
        extent(rowShape[sort.getDim()]),
        count(getShape(sort.getValues())[sort.getDim()]) {
    rowShape.erase(rowShape.begin() + sort.getDim());
  }

  SmallVector<Value> expand();

private:
  Runs sortFirstRuns();
  Runs merge(Runs runs);
  /// Moves each key to its rank in the run that `group` runs become.
  Runs move(Value keys, Body getOrigin, Value ranks, int64_t group);

  SortOp sort;
  SmallVector<int64_t> rowShape;
  int64_t extent, count;
};
} // namespace

/// Of equal keys, the earlier goes first.
static Value goesBefore(StageBuilder &stage, Value other, Value own,
                        Value isEarlier) {
  return stage.create<arith::SelectOp>(
      isEarlier, stage.create<arith::CmpIOp>(Predicate::ule, other, own),
      stage.create<arith::CmpIOp>(Predicate::ult, other, own));
}

/// Returns for how many of the first `length` indices `holds` is true, given
/// that those come first.
static Value bisect(StageBuilder &stage, int64_t length,
                    function_ref<Value(AffineExpr)> holds) {
  OpBuilder &builder = stage.getBuilder();
  auto number = [&](int64_t value) {
    return stage.integer(builder.getIndexType(), value);
  };
  int64_t levels = llvm::Log2_64(length);
  Value zero = number(0), end = number(levels + 1), one = number(1);
  auto loop = scf::ForOp::create(builder, stage.getLoc(), zero, end, one, zero);
  stage.buildIn(loop.getBody(), [&] {
    Value found = loop.getRegionIterArg(0);
    Value probe = stage.create<arith::AddIOp>(
        found, stage.create<arith::ShRUIOp>(number(int64_t{1} << levels),
                                            loop.getInductionVar()));
    Value isInRange =
        stage.create<arith::CmpIOp>(Predicate::sle, probe, number(length));
    Value advances =
        stage.create<arith::AndIOp>(isInRange, holds(stage.asIndex(probe) - 1));
    scf::YieldOp::create(builder, stage.getLoc(),
                         stage.create<arith::SelectOp>(advances, probe, found));
  });
  return loop.getResult(0);
}

Runs SortExpander::move(Value keys, Body getOrigin, Value ranks,
                        int64_t group) {
  Shape from = getShape(keys);
  std::array<int64_t, 3> to = {from[0], llvm::divideCeilSigned(from[1], group),
                               std::min(from[2] * group, count)};
  auto moveInto = [&](TypedAttr empty, Body getElement) {
    return scatter(splat(empty, to), from,
                   [&](StageBuilder &stage, Point point) {
                     return SmallVector<Value>{
                         getElement(stage, point), stage.index(point[0]),
                         stage.index(point[1].floorDiv(group)),
                         stage.index(stage.asIndex(stage.load(ranks, point)))};
                   });
  };
  return {moveInto(getIdentity(Combiner::UMin, getElementTypeOrSelf(keys)),
                   [&](StageBuilder &stage, Point point) {
                     return stage.load(keys, point);
                   }),
          moveInto(builder.getI64IntegerAttr(0), getOrigin)};
}

Runs SortExpander::sortFirstRuns() {
  int64_t length = std::min(extent, firstRunLength);
  std::array<int64_t, 3> shape = {ShapedType::getNumElements(rowShape),
                                  llvm::divideCeilSigned(extent, length),
                                  length};
  Value keys = map(shape, [&](StageBuilder &stage, Point point) {
    AffineExpr index = point[1] * length + point[2];
    SmallVector<AffineExpr> place = delinearizeIndex(point[0], rowShape);
    place.insert(place.begin() + sort.getDim(), index);
    Value key =
        buildOrderKey(stage, stage.load(sort.getInput(), place),
                      sort.getIsUnsigned() ? Combiner::UMax : Combiner::Max);
    Value last = stage.integer(key.getType(), -1);
    if (sort.getDescending())
      key = stage.create<arith::XOrIOp>(key, last);
    return stage.create<arith::SelectOp>(buildIsWithin(stage, index, extent),
                                         key, last);
  });
  Value ranks = reduce(
      Combiner::Add, shape, length, [&](StageBuilder &stage, Point point) {
        Value other = stage.load(keys, {point[0], point[1], point[3]});
        Value own = stage.load(keys, point.drop_back());
        return stage.create<arith::ExtUIOp>(
            builder.getI32Type(),
            goesBefore(stage, other, own,
                       buildIsLess(stage, point[3], point[2])));
      });
  auto getOrigin = [&](StageBuilder &stage, Point point) {
    return stage.create<arith::IndexCastOp>(
        builder.getI64Type(), stage.index(point[1] * length + point[2]));
  };
  return move(keys, getOrigin, ranks, /*group=*/1);
}

Runs SortExpander::merge(Runs runs) {
  Shape shape = getShape(runs.keys);
  int64_t group = std::min(shape[1], runsPerMerge);
  Value ranks = reduce(
      Combiner::Add, shape, group, [&](StageBuilder &stage, Point point) {
        AffineExpr run = point[1].floorDiv(group) * group + point[3];
        Value own = stage.load(runs.keys, point.drop_back());
        Value isEarlier = buildIsLess(stage, run, point[1]);
        Value found = bisect(stage, shape[2], [&](AffineExpr index) {
          return goesBefore(stage,
                            stage.load(runs.keys, {point[0], run, index}), own,
                            isEarlier);
        });
        Value isOwn = stage.create<arith::CmpIOp>(
            Predicate::eq, stage.index(run), stage.index(point[1]));
        found =
            stage.create<arith::SelectOp>(isOwn, stage.index(point[2]), found);
        found = stage.create<arith::SelectOp>(
            buildIsWithin(stage, run, shape[1]), found,
            stage.integer(found.getType(), 0));
        return stage.create<arith::IndexCastOp>(builder.getI64Type(), found);
      });
  auto getOrigin = [&](StageBuilder &stage, Point point) {
    return stage.load(runs.origins, point);
  };
  return move(runs.keys, getOrigin, ranks, group);
}

SmallVector<Value> SortExpander::expand() {
  Runs runs = sortFirstRuns();
  while (getShape(runs.keys)[1] > 1)
    runs = merge(runs);
  Value indices = map(getShape(sort.getIndices()), [&](StageBuilder &stage,
                                                       Point point) {
    SmallVector<AffineExpr> row(point);
    row.erase(row.begin() + sort.getDim());
    return stage.load(runs.origins,
                      {linearizeIndex(row, rowShape, sort.getContext()),
                       builder.getAffineConstantExpr(0), point[sort.getDim()]});
  });
  Value values = map(getShape(indices), [&](StageBuilder &stage, Point point) {
    SmallVector<AffineExpr> place(point);
    place[sort.getDim()] = stage.asIndex(stage.load(indices, point));
    return stage.load(sort.getInput(), place);
  });
  return {values, indices};
}

namespace {
struct ExpandSortPass : monograph::impl::ExpandSortBase<ExpandSortPass> {
  void runOnOperation() override {
    expandAll<SortOp>(getOperation(),
                      [](SortOp sort) { return SortExpander(sort).expand(); });
  }
};
} // namespace
