//===- CompositeOps.cpp - Ops with several algorithms ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

LogicalResult AttentionOp::verify() {
  if (llvm::any_of(getOperands(),
                   [](Value v) { return getShape(v).size() != 4; }))
    return emitOpError("expected operands of rank 4");
  ArrayRef<int64_t> q = getShape(getQuery()), k = getShape(getKey()),
                    v = getShape(getValue());
  if (q[0] != k[0] || q[3] != k[3] || k[1] == 0 || q[1] % k[1] != 0)
    return emitOpError() << "cannot match queries " << getQuery().getType()
                         << " with keys " << getKey().getType();
  if (k.drop_back() != v.drop_back())
    return emitOpError() << "cannot match keys " << getKey().getType()
                         << " with values " << getValue().getType();
  SmallVector<int64_t> expected = {q[0], q[1], q[2], v[3]};
  if (getType().getShape() != ArrayRef(expected))
    return emitOpError() << "expected a result of shape [" << expected
                         << "], but got " << getType();
  expected.back() = k[2];
  auto broadcasts = [](int64_t from, int64_t to) {
    return from == 1 || from == to;
  };
  if (getMask() && !llvm::equal(getShape(getMask()), expected, broadcasts))
    return emitOpError() << "expected a mask that broadcasts to [" << expected
                         << "], but got " << getMask().getType();
  return success();
}

static LogicalResult verifyDimension(Operation *op, Value input, uint64_t dim) {
  if (dim < getShape(input).size())
    return success();
  return op->emitOpError() << "expected a dimension of " << input.getType()
                           << ", but got " << int64_t(dim);
}

LogicalResult SortOp::verify() {
  if (failed(verifyDimension(*this, getInput(), getDim())))
    return failure();
  if (getIsUnsigned() && isa<FloatType>(getElementTypeOrSelf(getInput())))
    return emitOpError("cannot sort floats as unsigned");
  SmallVector<int64_t> expected(getShape(getInput()));
  ArrayRef<int64_t> actual = getShape(getValues());
  if (actual.size() == expected.size())
    expected[getDim()] = std::min(expected[getDim()], actual[getDim()]);
  if (actual != ArrayRef(expected))
    return emitOpError() << "expected results like " << getInput().getType()
                         << ", or shorter along dimension " << getDim()
                         << ", but got " << getValues().getType();
  return success();
}

LogicalResult SampleOp::verify() {
  ArrayRef<int64_t> shape = getShape(getScores());
  if (!getScores().getType().hasStaticShape() || shape[1] < 1 ||
      shape[1] > INT32_MAX)
    return emitOpError() << "expected rows of 1 to " << INT32_MAX
                         << " scores, but got " << getScores().getType();
  if (getShape(getResult())[0] != shape[0])
    return emitOpError() << "expected a result for each of " << shape[0]
                         << " rows, but got " << getType();
  return success();
}

LogicalResult ScanOp::verify() {
  return failure(
      failed(verifyDimension(*this, getInput(), getDim())) ||
      failed(verifyCombiner(*this, getCombiner(), getType().getElementType())));
}

SmallVector<int64_t> ConvolutionOp::getChannelsSecond(Value value) {
  SmallVector<int64_t> shape(getShape(value));
  if (getChannelsLast())
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

static bool holdsAllOf(Type wide, Type narrow) {
  if (wide == narrow)
    return true;
  return wide.isIntOrFloat() && narrow.isIntOrFloat() &&
         isa<FloatType>(wide) == isa<FloatType>(narrow) &&
         wide.getIntOrFloatBitWidth() > narrow.getIntOrFloatBitWidth();
}

LogicalResult ConvolutionOp::verify() {
  size_t rank = getStrides().size();
  if (!llvm::all_equal({rank + 2, getPadding().size() + 2,
                        getDilations().size() + 2, getShape(getInput()).size(),
                        getShape(getFilter()).size(),
                        getShape(getResult()).size()}))
    return emitOpError() << "expected " << rank
                         << " paddings and dilations, and tensors of rank "
                         << rank + 2;
  if (!llvm::all_of(llvm::concat<const int64_t>(getStrides(), getPadding(),
                                                getDilations()),
                    llvm::isInt<32>))
    return emitOpError("expected strides, paddings and dilations of 32 bits");
  if (!holdsAllOf(getType().getElementType(), getElementTypeOrSelf(getInput())))
    return emitOpError() << "cannot give " << getType() << " from "
                         << getInput().getType();

  SmallVector<int64_t> input = getChannelsSecond(getInput()),
                       filter = getChannelsSecond(getFilter()),
                       result = getChannelsSecond(getResult());
  int64_t groups = getGroups();
  // The filter's first dimension spans all groups, and its second only one.
  auto [whole, grouped] = getTransposed() ? std::pair(input[1], result[1])
                                          : std::pair(result[1], input[1]);
  if (input[0] != result[0] || whole != filter[0] || whole % groups != 0 ||
      grouped % groups != 0 || grouped / groups != filter[1])
    return emitOpError() << "cannot match the batches and channels of "
                         << getInput().getType() << ", "
                         << getFilter().getType() << " and " << getType()
                         << " in " << groups << " groups";
  return success();
}
