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
        Value isLive =
            buildIsLess(stage, point[KeyDim], stage.asIndex(getLength(stage)));
        if (!given)
          return isLive;
        SmallVector<AffineExpr> place(point);
        place[KeyDim] = place[KeyDim] % getShape(given)[KeyDim];
        Value element = stage.load(given, place);
        if (element.getType().isInteger())
          return stage.create<arith::AndIOp>(element, isLive);
        return stage.create<arith::SelectOp>(
            isLive, element, stage.real(element.getType(), -INFINITY));
      }));

  builder.setInsertionPoint(op);
  return map(getShape(op), [&](StageBuilder &stage, Point point) {
    Value length = stage.create<arith::MaxSIOp>(
        getLength(stage), stage.integer(builder.getIndexType(), 1));
    Value position = stage.index(point[QueryDim]);
    AffineExpr sequence =
        stage.asIndex(stage.create<arith::DivUIOp>(position, length));
    return stage.load(
        padded, {sequence, point[1],
                 stage.asIndex(stage.create<arith::RemUIOp>(position, length)),
                 point[3]});
  });
}
