//===- PackedSequences.cpp - Sequences that lie end to end ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PackedSequences.h"

#include "Mask.h"

using namespace mlir;
using namespace monograph;

static Value clamp(StageBuilder &stage, Value value, int64_t most) {
  value =
      stage.create<arith::MaxSIOp>(value, stage.integer(value.getType(), 0));
  return stage.create<arith::MinSIOp>(value,
                                      stage.integer(value.getType(), most));
}

Value PackedSequences::getLength(StageBuilder &stage) {
  return clamp(stage, stage.load(op.getLength(), {}), op.getBounds()[1]);
}

Value PackedSequences::getStart(StageBuilder &stage, AffineExpr sequence) {
  Value count = clamp(stage, stage.load(op.getCount(), {}), op.getBounds()[0]);
  Value earlier = stage.create<arith::MinSIOp>(stage.index(sequence), count);
  return clamp(stage, stage.create<arith::MulIOp>(earlier, getLength(stage)),
               getShape(op)[QueryDim]);
}

std::pair<AffineExpr, AffineExpr> PackedSequences::locate(StageBuilder &stage,
                                                          AffineExpr position) {
  auto narrow = [&](Value index) {
    return llvm::isInt<32>(std::max(getShape(op)[QueryDim], op.getBounds()[1]))
               ? stage.create<arith::IndexCastOp>(builder.getI32Type(), index)
               : index;
  };
  Value dividend = narrow(stage.index(position)),
        length = narrow(getLength(stage));
  length =
      stage.create<arith::MaxSIOp>(length, stage.integer(length.getType(), 1));
  AffineExpr sequence =
      stage.asIndex(stage.create<arith::DivUIOp>(dividend, length));
  return {sequence,
          stage.asIndex(stage.create<arith::RemUIOp>(dividend, length))};
}

Value PackedSequences::loadMask(StageBuilder &stage, Point point,
                                Value isLive) {
  Value mask = op.getMask();
  if (!mask)
    return isLive;
  SmallVector<AffineExpr> place;
  for (auto [index, extent] : llvm::zip_equal(point, getShape(mask)))
    place.push_back(extent == 1 ? builder.getAffineConstantExpr(0) : index);
  Value element = stage.load(mask, place);
  if (element.getType().isInteger())
    return stage.create<arith::AndIOp>(element, isLive);
  return stage.create<arith::SelectOp>(
      isLive, element, stage.real(element.getType(), -INFINITY));
}

Value PackedSequences::buildByQuery() {
  int64_t positions = getShape(op)[QueryDim], heads = getShape(op)[HeadDim],
          keys = op.getBounds()[1];
  AffineExpr zero = builder.getAffineConstantExpr(0);
  auto isKey = [&](StageBuilder &stage, AffineExpr key) {
    return buildIsLess(stage, key, stage.asIndex(getLength(stage)));
  };
  auto gather = [&](Value packed) {
    ArrayRef<int64_t> shape = getShape(packed);
    return map({positions, shape[1], keys, shape[3]}, [&](StageBuilder &stage,
                                                          Point point) {
      AffineExpr start = point[0] - locate(stage, point[0]).second;
      Value element =
          stage.load(packed, {zero, point[1], start + point[2], point[3]});
      return stage.create<arith::SelectOp>(isKey(stage, point[2]), element,
                                           stage.real(element.getType(), 0));
    });
  };
  Value queries = transpose(op.getQuery(), {2, 1, 0, 3}),
        allKeys = gather(op.getKey()), values = gather(op.getValue());
  int64_t maskHeads = op.getMask() ? getShape(op.getMask())[HeadDim] : 1;
  Value mask = map({positions, maskHeads, 1, keys}, [&](StageBuilder &stage,
                                                        Point point) {
    auto [sequence, query] = locate(stage, point[0]);
    Value isLive = op.getCausal() ? buildIsLess(stage, point[KeyDim], query + 1)
                                  : isKey(stage, point[KeyDim]);
    return loadMask(stage, {sequence, point[HeadDim], query, point[KeyDim]},
                    isLive);
  });
  Value result = finish(AttentionOp::create(
      builder, op.getLoc(),
      op.getType().clone({positions, heads, 1, getShape(op).back()}), queries,
      allKeys, values, mask, op.getScale(), /*causal=*/false));
  return transpose(result, {2, 1, 0, 3});
}

Value PackedSequences::buildLengths() {
  return map(op.getBounds()[0], [&](StageBuilder &stage, Point point) {
    Value start = getStart(stage, point[0]);
    return stage.create<arith::IndexCastOp>(
        builder.getI32Type(),
        stage.create<arith::SubIOp>(getStart(stage, point[0] + 1), start));
  });
}

Value PackedSequences::buildOffsets(int64_t stride) {
  return map(op.getBounds()[0] + 1, [&](StageBuilder &stage, Point point) {
    return stage.create<arith::IndexCastOp>(
        builder.getI32Type(),
        stage.index(stage.asIndex(getStart(stage, point[0])) * stride));
  });
}

AttentionOp PackedSequences::buildPadded() {
  auto getPaddedType = [&](Value packed) {
    ArrayRef<int64_t> shape = getShape(packed);
    return op.getType().clone(
        {op.getBounds()[0], shape[1], op.getBounds()[1], shape[3]});
  };
  auto pad = [&](Value packed) {
    return map(getPaddedType(packed).getShape(), [&](StageBuilder &stage,
                                                     Point point) {
      AffineExpr position = stage.asIndex(getStart(stage, point[0])) + point[2];
      Value isLive = buildIsLess(stage, position,
                                 stage.asIndex(getStart(stage, point[0] + 1)));
      Value element = stage.load(packed, {builder.getAffineConstantExpr(0),
                                          point[1], position, point[3]});
      return stage.create<arith::SelectOp>(isLive, element,
                                           stage.real(element.getType(), 0));
    });
  };
  Values operands = {pad(op.getQuery()), pad(op.getKey()), pad(op.getValue())};
  auto padded = AttentionOp::create(
      builder, op.getLoc(), getPaddedType(op), operands[0], operands[1],
      operands[2], op.getMask(), op.getScale(), op.getCausal());
  finish(padded);
  return padded;
}

Value PackedSequences::finishPadded(AttentionOp padded) {
  Value given = op.getMask();
  SmallVector<int64_t> shape =
      given ? llvm::to_vector(getShape(given)) : SmallVector<int64_t>(4, 1);
  shape[KeyDim] = op.getBounds()[1];
  builder.setInsertionPoint(padded);
  padded.getMaskMutable().assign(
      map(shape, [&](StageBuilder &stage, Point point) {
        return loadMask(
            stage, point,
            buildIsLess(stage, point[KeyDim], stage.asIndex(getLength(stage))));
      }));

  builder.setInsertionPoint(op);
  return map(getShape(op), [&](StageBuilder &stage, Point point) {
    auto [sequence, query] = locate(stage, point[QueryDim]);
    return stage.load(padded, {sequence, point[1], query, point[3]});
  });
}
