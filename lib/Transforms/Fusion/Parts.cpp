//===- Parts.cpp - Long reductions in two steps ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Parts.h"

#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/StageBuilder.h"

using namespace mlir;
using namespace monograph;

constexpr int64_t maxParts = 2048;

int64_t monograph::chooseNumParts(int64_t length, int64_t numResults,
                                  double work, int64_t numMultiprocessors) {
  int64_t wanted =
      std::max<int64_t>(numMultiprocessors, work / maxWorkPerResult);
  wanted = std::min({int64_t(llvm::divideCeil(wanted, numResults)), maxParts,
                     length / minPartLength});
  // Equal parts need no mask, and can share rows with their producer.
  for (int64_t multiple : {8, 1})
    for (int64_t parts = wanted; parts > wanted / 2; --parts)
      if (length % (parts * multiple) == 0)
        return parts;
  return wanted;
}

ReduceOp monograph::buildParts(ReduceOp reduce, int64_t numParts,
                               size_t partDim) {
  int64_t length = getNumPoints(reduce) / getNumOutputs(reduce);
  bool isExact = length % numParts == 0;
  int64_t partLength =
      isExact ? length / numParts
              : llvm::alignTo(llvm::divideCeil(length, numParts), 8);
  Type wide = getAccumulatorType(reduce.getType().getElementType());

  OpBuilder builder(reduce);
  SmallVector<int64_t> domain = getOutputShape(reduce);
  domain.insert(domain.begin() + partDim, numParts);
  domain.push_back(partLength);
  StageBuilder partial(builder, reduce.getLoc(), domain);
  SmallVector<AffineExpr> point = partial.getDims();
  AffineExpr position = point.pop_back_val();
  position = point[partDim] * partLength + position;
  point.erase(point.begin() + partDim);
  llvm::append_range(point, delinearizeIndex(position, reduce.getExtents()));
  Value value =
      partial.convertFloat(partial.evaluate(reduce, point).front(), wide);
  if (!isExact)
    value = partial.create<arith::SelectOp>(
        partial.create<arith::CmpIOp>(
            arith::CmpIPredicate::slt, partial.index(position),
            partial.integer(builder.getIndexType(), length)),
        value, partial.constant(getIdentity(reduce.getCombiner(), wide)));
  ReduceOp parts = partial.buildReduce(reduce.getCombiner(), 1, value);
  setPool(parts, getPool(reduce));
  return parts;
}

ReduceOp monograph::splitIntoParts(ReduceOp reduce, int64_t numParts,
                                   size_t partDim) {
  ReduceOp parts = buildParts(reduce, numParts, partDim);
  OpBuilder builder(reduce);
  SmallVector<int64_t> domain = getOutputShape(reduce);
  domain.push_back(numParts);
  StageBuilder total(builder, reduce.getLoc(), domain);
  SmallVector<AffineExpr> point = total.getDims();
  std::rotate(point.begin() + partDim, point.end() - 1, point.end());
  Operation *result =
      total.buildReduce(reduce.getCombiner(), 1, total.load(parts, point));
  setPool(result, getPool(reduce));
  if (Type element = reduce.getType().getElementType();
      element != parts.getType().getElementType()) {
    StageBuilder rounded(builder, reduce.getLoc(), getShape(reduce));
    result = rounded.buildMap(rounded.convertFloat(
        rounded.load(result->getResult(0), rounded.getDims()), element));
    setPool(result, getPool(reduce));
  }
  reduce->replaceAllUsesWith(result);
  reduce.erase();
  return parts;
}
