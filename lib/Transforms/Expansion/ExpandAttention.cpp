//===- ExpandAttention.cpp - Attention as stages --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The keys are cut into chunks, usually one. Each query takes a softmax over
// each chunk, without its division, and sums the values by those weights. The
// chunks are then merged by their largest scores, as in Dao et al.,
// "Flash-Decoding for long-context inference" (2023).
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Expander.h"

namespace monograph {
#define GEN_PASS_DEF_EXPANDATTENTION
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// With fewer queries a head, reading the keys is the cost, not the products.
constexpr int64_t fewQueries = 4;
/// As many keys as one block reads without a loop.
constexpr int64_t keysPerChunk = 256;

namespace {
class Expansion : Expander {
public:
  explicit Expansion(AttentionOp op);

  Value build();

private:
  /// The dimensions that every stage starts with.
  enum Dim { Batch, KeyHead, HeadInGroup, Query, Chunk };

  /// Builds a stage whose domain is the queries, then `inner`.
  Value map(ArrayRef<int64_t> inner, Body body) {
    return Expander::map(getDomain(inner), body);
  }
  /// The same, with the last dimension reduced.
  Value reduce(Combiner combiner, ArrayRef<int64_t> inner, Body body) {
    return Expander::reduce(combiner, getDomain(inner.drop_back()),
                            inner.back(), body);
  }
  SmallVector<int64_t> getDomain(ArrayRef<int64_t> inner) const;

  AffineExpr getHead(Point point) {
    return point[KeyHead] * queries[HeadInGroup] + point[HeadInGroup];
  }
  AffineExpr getKey(Point point, AffineExpr keyInChunk) {
    return point[Chunk] * chunkSize + keyInChunk;
  }
  Value loadMask(StageBuilder &stage, Point point, AffineExpr key);
  Value isVisible(StageBuilder &stage, Point point, AffineExpr key);
  /// Loads from the keys or the values.
  Value loadRow(StageBuilder &stage, Value tensor, Point point,
                AffineExpr keyInChunk, AffineExpr feature);
  /// Returns exp(score - peak), which is 0 if nothing is visible.
  Value getWeight(StageBuilder &stage, Value score, Value peak);
  Value buildScores();
  /// Sums `partial` over the chunks, each scaled by `scales`.
  Value mergeChunks(Value partial, Value scales, ArrayRef<int64_t> inner);

  AttentionOp op;
  Type element, wide;
  SmallVector<int64_t> queries;
  int64_t chunkSize, numChunks = 1;
};
} // namespace

Expansion::Expansion(AttentionOp op)
    : Expander(op), op(op), element(op.getType().getElementType()),
      wide(element.isF64() ? element : builder.getF32Type()) {
  ArrayRef<int64_t> query = getShape(op.getQuery());
  ArrayRef<int64_t> key = getShape(op.getKey());
  queries = {query[0], key[1], key[1] == 0 ? 0 : query[1] / key[1], query[2]};
  chunkSize = key[2];
  if (query[2] > fewQueries || key[2] < 2 * keysPerChunk)
    return;
  // The last chunk may be short, and then its other keys are hidden.
  numChunks = llvm::divideCeil(key[2], keysPerChunk);
  chunkSize = llvm::alignTo(llvm::divideCeil(key[2], numChunks), warpSize);
}

SmallVector<int64_t> Expansion::getDomain(ArrayRef<int64_t> inner) const {
  return llvm::to_vector(llvm::concat<const int64_t>(queries, inner));
}

Value Expansion::loadMask(StageBuilder &stage, Point point, AffineExpr key) {
  SmallVector<AffineExpr> place = {point[Batch], getHead(point), point[Query],
                                   key};
  for (auto [index, extent] : llvm::zip_equal(place, getShape(op.getMask())))
    if (extent == 1)
      index = builder.getAffineConstantExpr(0);
  return stage.load(op.getMask(), place);
}

Value Expansion::isVisible(StageBuilder &stage, Point point, AffineExpr key) {
  Value visible = buildIsWithin(stage, key, getShape(op.getKey())[2]);
  if (op.getCausal())
    visible = stage.create<arith::AndIOp>(
        stage.create<arith::CmpIOp>(arith::CmpIPredicate::sle, stage.index(key),
                                    stage.index(point[Query])),
        visible);
  if (op.getMask() && getElementTypeOrSelf(op.getMask()).isInteger())
    visible = stage.create<arith::AndIOp>(loadMask(stage, point, key), visible);
  return visible;
}

Value Expansion::loadRow(StageBuilder &stage, Value tensor, Point point,
                         AffineExpr keyInChunk, AffineExpr feature) {
  AffineExpr key = getKey(point, keyInChunk);
  // All hidden keys stand for the first, which stays in the nearest cache. So
  // only the live part of a long cache is read.
  if (numChunks > 1)
    key = stage.asIndex(stage.create<arith::SelectOp>(
        isVisible(stage, point, key), stage.index(key),
        stage.integer(builder.getIndexType(), 0)));
  return stage.convertFloat(
      stage.load(tensor, {point[Batch], point[KeyHead], key, feature}), wide);
}

Value Expansion::getWeight(StageBuilder &stage, Value score, Value peak) {
  Value isEmpty = stage.create<arith::CmpFOp>(
      arith::CmpFPredicate::OEQ, peak,
      stage.constant(getIdentity(Combiner::Max, wide)));
  peak = stage.create<arith::SelectOp>(isEmpty, stage.real(wide, 0), peak);
  return stage.create<math::ExpOp>(stage.create<arith::SubFOp>(score, peak));
}

Value Expansion::buildScores() {
  Value products = reduce(
      Combiner::Add, {numChunks, chunkSize, getShape(op.getQuery())[3]},
      [&](StageBuilder &stage, Point point) {
        Value query = stage.load(op.getQuery(), {point[Batch], getHead(point),
                                                 point[Query], point.back()});
        return stage.create<arith::MulFOp>(
            stage.convertFloat(query, wide),
            loadRow(stage, op.getKey(), point, point[Chunk + 1], point.back()));
      });
  return map({numChunks, chunkSize}, [&](StageBuilder &stage, Point point) {
    AffineExpr key = getKey(point, point.back());
    Value score = stage.create<arith::MulFOp>(
        stage.load(products, point),
        stage.real(wide, op.getScale().convertToDouble()));
    if (op.getMask() && !getElementTypeOrSelf(op.getMask()).isInteger())
      score = stage.create<arith::AddFOp>(
          score, stage.convertFloat(loadMask(stage, point, key), wide));
    return stage.create<arith::SelectOp>(
        isVisible(stage, point, key), score,
        stage.constant(getIdentity(Combiner::Max, wide)));
  });
}

Value Expansion::mergeChunks(Value partial, Value scales,
                             ArrayRef<int64_t> inner) {
  SmallVector<int64_t> domain(inner);
  domain.push_back(numChunks);
  return reduce(Combiner::Add, domain, [&](StageBuilder &stage, Point point) {
    SmallVector<AffineExpr> place(point.drop_back());
    place.insert(place.begin() + Chunk, point.back());
    return stage.create<arith::MulFOp>(
        stage.load(partial, place),
        stage.load(scales, Point(place).take_front(Chunk + 1)));
  });
}

Value Expansion::build() {
  auto sumOrMax = [&](Combiner combiner, Value tensor) {
    return reduce(combiner, getShape(tensor).drop_front(Chunk),
                  [&](StageBuilder &stage, Point point) {
                    return stage.convertFloat(stage.load(tensor, point), wide);
                  });
  };
  // Many queries may go to a library, which needs operands of one type.
  Type weightType = queries[Query] > fewQueries ? element : wide;
  auto weigh = [&](Value scores, Type type) {
    Value peaks = sumOrMax(Combiner::Max, scores);
    Value weights = map(getShape(scores).drop_front(Chunk),
                        [&](StageBuilder &stage, Point point) {
                          return stage.convertFloat(
                              getWeight(stage, stage.load(scores, point),
                                        stage.load(peaks, point.drop_back())),
                              type);
                        });
    return std::pair(weights, peaks);
  };

  auto [weights, peaks] = weigh(buildScores(), weightType);
  Value totals = sumOrMax(Combiner::Add, weights);
  int64_t width = getShape(op.getValue())[3];
  Value sums =
      reduce(Combiner::Add, {numChunks, width, chunkSize},
             [&](StageBuilder &stage, Point point) {
               SmallVector<AffineExpr> place(point.take_front(Chunk + 1));
               place.push_back(point.back());
               return stage.create<arith::MulFOp>(
                   stage.convertFloat(stage.load(weights, place), wide),
                   loadRow(stage, op.getValue(), point, point.back(),
                           point[Chunk + 1]));
             });
  if (numChunks > 1) {
    Value scales = weigh(peaks, wide).first;
    totals = mergeChunks(totals, scales, {});
    sums = mergeChunks(sums, scales, width);
  }

  Value result = map(width, [&](StageBuilder &stage, Point point) {
    auto loadMerged = [&](Value tensor, Point place) {
      SmallVector<AffineExpr> indices(place);
      if (numChunks == 1)
        indices.insert(indices.begin() + Chunk,
                       builder.getAffineConstantExpr(0));
      return stage.load(tensor, indices);
    };
    Value total = loadMerged(totals, point.drop_back());
    Value zero = stage.real(wide, 0);
    return stage.convertFloat(
        stage.create<arith::SelectOp>(
            stage.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, total, zero),
            zero, stage.create<arith::DivFOp>(loadMerged(sums, point), total)),
        element);
  });
  return ReshapeOp::create(builder, op.getLoc(), op.getType(), result);
}

namespace {
struct ExpandAttentionPass
    : monograph::impl::ExpandAttentionBase<ExpandAttentionPass> {
  void runOnOperation() override {
    expandAll<AttentionOp>(
        getOperation(), [](AttentionOp op) { return Expansion(op).build(); });
  }
};
} // namespace
