//===- TileAttention.cpp - Attention in linear memory ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Attention.h"

namespace monograph {
#define GEN_PASS_DEF_TILEATTENTION
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

/// With fewer, the time would go to reading the keys again.
constexpr int64_t leastQueries = 64;

/// Builds the attention of `count` queries from a start on.
static AttentionOp
buildTile(Expander &expander, AttentionOp op, int64_t count,
          function_ref<AffineExpr(StageBuilder &)> getStart) {
  auto slice = [&](SmallVector<int64_t> shape, Expander::Body load) {
    shape[QueryDim] = shape[QueryDim] == 1 ? 1 : count;
    return expander.map(shape, [&](StageBuilder &stage, Point point) {
      SmallVector<AffineExpr> place(point);
      place[QueryDim] = place[QueryDim] + getStart(stage);
      return load(stage, place);
    });
  };
  Value queries = slice(llvm::to_vector(getShape(op.getQuery())),
                        [&](StageBuilder &stage, Point place) {
                          return stage.load(op.getQuery(), place);
                        });
  Value visible;
  if (op.getMask() || op.getCausal()) {
    Mask mask(op);
    visible = slice(mask.getShape(), [&](StageBuilder &stage, Point place) {
      return mask.buildElement(stage, place);
    });
  }
  SmallVector<int64_t> shape(getShape(op));
  shape[QueryDim] = count;
  auto tile = AttentionOp::create(
      expander.builder, op.getLoc(), op.getType().clone(shape), queries,
      op.getKey(), op.getValue(), visible, op.getScale(), /*causal=*/false);
  expander.finish(tile);
  return tile;
}

AttentionOp monograph::tileQueries(AttentionOp op, int64_t scoresEach,
                                   int64_t maxScores) {
  int64_t numQueries = getShape(op)[QueryDim];
  int64_t most =
      std::max(maxScores / std::max<int64_t>(scoresEach, 1), leastQueries);
  if (numQueries <= most)
    return op;
  int64_t numTiles = llvm::divideCeil(numQueries, most);
  int64_t count = std::min<int64_t>(
      llvm::alignTo(llvm::divideCeil(numQueries, numTiles), 8), numQueries);

  Expander expander(op);
  Type i64 = expander.builder.getI64Type();
  auto goesOn = [&](ValueRange carries) {
    return expander.map({}, [&](StageBuilder &stage, Point) {
      return stage.create<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                         stage.load(carries[0], {}),
                                         stage.integer(i64, numQueries));
    });
  };
  AttentionOp tile;
  auto step = [&](ValueRange carries) -> Expander::Values {
    // The last tile overlaps the one before it.
    auto getStart = [&](StageBuilder &stage) {
      return stage.asIndex(stage.create<arith::MinSIOp>(
          stage.load(carries[0], {}), stage.integer(i64, numQueries - count)));
    };
    tile = buildTile(expander, op, count, getStart);
    Value result = expander.scatter(
        carries[1], getShape(tile), [&](StageBuilder &stage, Point point) {
          return Expander::Values{stage.load(tile, point),
                                  stage.index(point[0]), stage.index(point[1]),
                                  stage.index(point[2] + getStart(stage)),
                                  stage.index(point[3])};
        });
    Value next = expander.map({}, [&](StageBuilder &stage, Point) {
      return stage.create<arith::AddIOp>(stage.load(carries[0], {}),
                                         stage.integer(i64, count));
    });
    return {next, result};
  };
  Expander::Values inits = {
      expander.splat(expander.builder.getI64IntegerAttr(0), {}),
      expander.splat(
          expander.builder.getZeroAttr(op.getType().getElementType()),
          getShape(op))};
  op.replaceAllUsesWith(expander.loop(inits, goesOn, step).back());
  op.erase();
  return tile;
}

namespace {
struct TileAttentionPass
    : monograph::impl::TileAttentionBase<TileAttentionPass> {
  using Base::Base;

  void runOnOperation() override {
    for (AttentionOp op : collectAttention(getOperation())) {
      SmallVector<int64_t> shape = getScoreShape(op);
      tileQueries(op, shape[BatchDim] * shape[HeadDim] * shape[KeyDim],
                  maxScores);
    }
  }
};
} // namespace
