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

LogicalResult RandomOp::verify() {
  if ((getDistribution() == Distribution::Bits) ==
      isa<FloatType>(getType().getElementType()))
    return emitOpError() << "cannot draw " << getType() << " as '"
                         << stringifyDistribution(getDistribution()) << "'";
  return success();
}

LogicalResult RandomCategoricalOp::verify() {
  return verifyDropsDimension(
      *this, getWeights(), getWeights().getType().getRank() - 1, getResult());
}

static LogicalResult verifyMatrix(Operation *op, Value matrix,
                                  ArrayRef<int64_t> layout,
                                  ArrayRef<int64_t> extents) {
  int64_t last = layout[0];
  for (auto [stride, extent] : llvm::zip_equal(layout.drop_front(), extents))
    last += stride * (extent - 1);
  if (*llvm::min_element(layout) < 0 || (layout[2] != 1 && layout[3] != 1) ||
      last >= getNumElements(matrix))
    return op->emitOpError()
           << "cannot find matrices of sizes [" << extents << "] and layout ["
           << layout << "] in " << matrix.getType();
  return success();
}

template <typename Op>
static LogicalResult verifyGemm(Op op, Value result) {
  ArrayRef<int64_t> sizes = op.getSizes();
  int64_t batch = sizes[0], m = sizes[1], n = sizes[2], k = sizes[3];
  if (*llvm::min_element(sizes) < 1 || getNumElements(result) != batch * m * n)
    return op.emitOpError() << "cannot give " << result.getType()
                            << " from sizes [" << sizes << "]";
  if (op.getBias() &&
      (getNumElements(op.getBias()) != n ||
       getElementTypeOrSelf(op.getBias()) != getElementTypeOrSelf(result)))
    return op.emitOpError()
           << "expected a bias of " << n << " elements of the result's type";
  return success(succeeded(verifyMatrix(op, op.getLhs(), op.getLhsLayout(),
                                        {batch, m, k})) &&
                 succeeded(verifyMatrix(op, op.getRhs(), op.getRhsLayout(),
                                        {batch, k, n})));
}

LogicalResult GemmOp::verify() { return verifyGemm(*this, getResult()); }

LogicalResult GemmNodeOp::verify() { return verifyGemm(*this, getOutput()); }
