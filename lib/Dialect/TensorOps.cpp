//===- TensorOps.cpp - Ops on whole tensors -------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

/// Verifies that `result` has the shape of `input` without dimension `dim`.
static LogicalResult verifyDropsDimension(Operation *op, Value input,
                                          int64_t dim, Value result) {
  SmallVector<int64_t> shape(getShape(input));
  if (dim < 0 || dim >= std::ssize(shape) || shape[dim] == 0)
    return op->emitOpError() << "expected " << input.getType()
                             << " to have elements along dimension " << dim;
  shape.erase(shape.begin() + dim);
  if (getShape(result) != ArrayRef(shape))
    return op->emitOpError() << "expected a result of shape [" << shape
                             << "], but got " << result.getType();
  return success();
}

LogicalResult ReshapeOp::verify() {
  if (!isVarying(getSource()) && !isVarying(getResult()) &&
      getNumElements(getSource()) != getNumElements(getResult()))
    return emitOpError() << "expected " << getSource().getType() << " and "
                         << getType() << " to have the same element count";
  return verifySizes(*this, getType().getShape(), getSizes());
}

LogicalResult ArgReduceOp::verify() {
  bool isFloat = isa<FloatType>(getInput().getType().getElementType());
  bool isSigned =
      getCombiner() == Combiner::Max || getCombiner() == Combiner::Min;
  bool isUnsigned =
      getCombiner() == Combiner::UMax || getCombiner() == Combiner::UMin;
  if (!isSigned && (!isUnsigned || isFloat))
    return emitOpError(
        "expected 'max' or 'min', or for integers 'umax' or 'umin'");
  return verifyDropsDimension(*this, getInput(), getDim(), getResult());
}

LogicalResult RandomOp::verify() {
  if ((getDistribution() == Distribution::Bits) ==
      isa<FloatType>(getType().getElementType()))
    return emitOpError() << "cannot draw " << getType() << " as '"
                         << stringifyDistribution(getDistribution()) << "'";
  return verifySizes(*this, getType().getShape(), getSizes());
}

LogicalResult RandomIntegerOp::verify() {
  return verifySizes(*this, getType().getShape(), getSizes());
}

LogicalResult RandomCategoricalOp::verify() {
  return verifyDropsDimension(
      *this, getWeights(), getWeights().getType().getRank() - 1, getResult());
}
