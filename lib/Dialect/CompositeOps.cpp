//===- CompositeOps.cpp - Ops with several algorithms ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

/// `scores` are the batch, queries and keys that the mask is for, if they are
/// not the operands'.
template <typename Op>
static LogicalResult verifyAttention(Op op, ArrayRef<int64_t> scores = {}) {
  Value mask = op.getMask();
  for (Value operand :
       {Value(op.getQuery()), Value(op.getKey()), Value(op.getValue()), mask})
    if (operand && getShape(operand).size() != 4)
      return op.emitOpError("expected operands of rank 4");
  ArrayRef<int64_t> q = getShape(op.getQuery()), k = getShape(op.getKey()),
                    v = getShape(op.getValue());
  bool headsVary = ShapedType::isDynamic(q[1]) || ShapedType::isDynamic(k[1]);
  if (failed(verifyCompatibleShape({q[0], q[3]}, {k[0], k[3]})) || k[1] == 0 ||
      (!headsVary && q[1] % k[1] != 0))
    return op.emitOpError()
           << "cannot match queries " << op.getQuery().getType()
           << " with keys " << op.getKey().getType();
  if (failed(verifyCompatibleShape(k.drop_back(), v.drop_back())))
    return op.emitOpError() << "cannot match keys " << op.getKey().getType()
                            << " with values " << op.getValue().getType();
  SmallVector<int64_t> expected = {q[0], q[1], q[2], v[3]};
  if (op.getType().getShape() != ArrayRef(expected))
    return op.emitOpError() << "expected a result of shape [" << expected
                            << "], but got " << op.getType();
  expected.back() = k[2];
  if (!scores.empty())
    expected = {scores[0], q[1], scores[1], scores[2]};
  auto broadcasts = [](int64_t from, int64_t to) {
    return from == 1 || succeeded(verifyCompatibleShape(ArrayRef(from), to));
  };
  if (mask && !llvm::equal(getShape(mask), expected, broadcasts))
    return op.emitOpError() << "expected a mask that broadcasts to ["
                            << expected << "], but got " << mask.getType();
  return success();
}

LogicalResult AttentionOp::verify() { return verifyAttention(*this); }

LogicalResult PackedAttentionOp::verify() {
  ArrayRef<int64_t> bounds = getBounds();
  if (failed(verifyAttention(*this, {bounds[0], bounds[1], bounds[1]})))
    return failure();
  if (getShape(getQuery())[0] != 1 ||
      getShape(getQuery())[2] != getShape(getKey())[2])
    return emitOpError("expected a batch of 1, and as many queries as keys");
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
  if (actual.size() == expected.size() &&
      (ShapedType::isDynamic(expected[getDim()]) ||
       actual[getDim()] < expected[getDim()]))
    expected[getDim()] = actual[getDim()];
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
  bool agrees = groups == 1
                    ? succeeded(verifyCompatibleShape({whole, grouped},
                                                      {filter[0], filter[1]}))
                    : whole == filter[0] && std::min(whole, grouped) >= 0 &&
                          whole % groups == 0 && grouped % groups == 0 &&
                          grouped / groups == filter[1];
  if (!agrees || failed(verifyCompatibleShape(ArrayRef(input[0]), result[0])))
    return emitOpError() << "cannot match the batches and channels of "
                         << getInput().getType() << ", "
                         << getFilter().getType() << " and " << getType()
                         << " in " << groups << " groups";
  return verifySizes(*this, getType().getShape(), getSizes());
}

static LogicalResult verifyMatrices(Operation *op, bool mustBeSquare) {
  ArrayRef<int64_t> shape = getShape(op->getOperand(0));
  if (shape.size() >= 2 && llvm::isInt<32>(shape.end()[-2]) &&
      (!mustBeSquare || shape.end()[-2] == shape.back()))
    return success();
  return op->emitOpError() << "expected " << (mustBeSquare ? "square " : "")
                           << "matrices, but got "
                           << op->getOperand(0).getType();
}

/// Verifies that `value` has the first operand's batch, and then `inner`.
static LogicalResult verifyBatchOf(Operation *op, Value value,
                                   ArrayRef<int64_t> inner) {
  SmallVector<int64_t> expected(getShape(op->getOperand(0)).drop_back(2));
  llvm::append_range(expected, inner);
  if (getShape(value) == ArrayRef(expected))
    return success();
  return op->emitOpError() << "expected the shape [" << expected
                           << "], but got " << value.getType();
}

LogicalResult CholeskyOp::verify() {
  return failure(failed(verifyMatrices(*this, /*mustBeSquare=*/true)) ||
                 failed(verifyBatchOf(*this, getInfo(), {})));
}

LogicalResult LUOp::verify() {
  return failure(failed(verifyMatrices(*this, /*mustBeSquare=*/false)) ||
                 failed(verifyBatchOf(
                     *this, getPivots(),
                     *llvm::min_element(getShape(getInput()).take_back(2)))) ||
                 failed(verifyBatchOf(*this, getInfo(), {})));
}

LogicalResult TriangularSolveOp::verify() {
  ArrayRef<int64_t> rhs = getShape(getRhs());
  return failure(failed(verifyMatrices(*this, /*mustBeSquare=*/true)) ||
                 failed(verifyBatchOf(*this, getRhs(),
                                      {getShape(getMatrix()).back(),
                                       rhs.empty() ? 1 : rhs.back()})));
}
