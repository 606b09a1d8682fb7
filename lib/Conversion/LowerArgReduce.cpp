//===- LowerArgReduce.cpp - Find where an extreme is ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each element gets a key, an unsigned integer that is largest for the extreme.
// If key and index fit in 64 bits together, one reduction finds both. Otherwise
// one finds the largest key, and a second the first index that has it.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "monograph/Transforms/OrderKey.h"

using namespace mlir;
using namespace monograph;

Value conversion::lowerArgReduce(OpBuilder &builder, ArgReduceOp op) {
  Type i64 = builder.getI64Type();
  int64_t extent = getShape(op.getInput())[op.getDim()];
  SmallVector<int64_t> domain(getShape(op));
  domain.push_back(extent);
  auto getKeyAndIndex = [&](StageBuilder &stage) {
    SmallVector<AffineExpr> place = stage.getDims();
    AffineExpr index = place.pop_back_val();
    place.insert(place.begin() + op.getDim(), index);
    Value key = buildOrderKey(stage, stage.load(op.getInput(), place),
                              op.getCombiner());
    return std::pair(key,
                     stage.create<arith::IndexCastOp>(i64, stage.index(index)));
  };

  StageBuilder first(builder, op.getLoc(), domain);
  auto [key, index] = getKeyAndIndex(first);
  if (key.getType() != i64 && extent <= UINT32_MAX) {
    // The index counts down in the low half, so that the first of equals wins.
    Value high = first.create<arith::ExtUIOp>(i64, key);
    high = first.create<arith::ShLIOp>(high, first.integer(i64, 32));
    Value low =
        first.create<arith::XOrIOp>(index, first.integer(i64, UINT32_MAX));
    Value best = first.buildReduce(Combiner::UMax, 1,
                                   first.create<arith::OrIOp>(high, low));

    StageBuilder last(builder, op.getLoc(), getShape(op));
    Value mask = last.integer(i64, UINT32_MAX);
    low = last.create<arith::AndIOp>(last.load(best, last.getDims()), mask);
    return last.buildMap(last.create<arith::XOrIOp>(low, mask)).getResult(0);
  }

  Value best = first.buildReduce(Combiner::UMax, 1, key);
  StageBuilder second(builder, op.getLoc(), domain);
  std::tie(key, index) = getKeyAndIndex(second);
  Value isBest = second.create<arith::CmpIOp>(
      arith::CmpIPredicate::eq, key,
      second.load(best, ArrayRef<AffineExpr>(second.getDims()).drop_back()));
  return second.buildReduce(Combiner::Min, 1,
                            second.create<arith::SelectOp>(
                                isBest, index, second.integer(i64, extent)));
}
