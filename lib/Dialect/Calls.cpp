//===- Calls.cpp - Library work -------------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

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

LogicalResult MatmulAttr::verifyCall(Operation *op, ValueRange inputs,
                                     ValueRange outputs) const {
  if (inputs.size() < 2 || inputs.size() > 3 || outputs.size() != 1)
    return op->emitOpError(
        "expected two factors, at most one bias, and one result");
  if (getSizes().size() != 4 || getLhsLayout().size() != 4 ||
      getRhsLayout().size() != 4)
    return op->emitOpError("expected four sizes, and layouts of four numbers");
  ArrayRef<int64_t> sizes = getSizes();
  int64_t batch = sizes[0], m = sizes[1], n = sizes[2], k = sizes[3];
  Value result = outputs.front();
  if (*llvm::min_element(sizes) < 1 || getNumElements(result) != batch * m * n)
    return op->emitOpError() << "cannot give " << result.getType()
                             << " from sizes [" << sizes << "]";
  for (Value bias : inputs.drop_front(2))
    if (getNumElements(bias) != n ||
        getElementTypeOrSelf(bias) != getElementTypeOrSelf(result))
      return op->emitOpError()
             << "expected a bias of " << n << " elements of the result's type";
  return success(
      succeeded(verifyMatrix(op, inputs[0], getLhsLayout(), {batch, m, k})) &&
      succeeded(verifyMatrix(op, inputs[1], getRhsLayout(), {batch, k, n})));
}

/// A result that is too small to fill the device is summed in parts, each of
/// which needs room. The limits are those that NVIDIA advises.
int64_t MatmulAttr::getWorkspaceBytes(const Target &target) const {
  constexpr int64_t side = 64, leastDepth = 64, blocksEach = 8,
                    counterBytes = 64 << 10;
  ArrayRef<int64_t> sizes = getSizes();
  int64_t tiles = sizes[0] * llvm::divideCeil(sizes[1], side) *
                  llvm::divideCeil(sizes[2], side);
  int64_t parts = std::min(blocksEach * target.multiprocessors /
                               std::max<int64_t>(tiles, 4),
                           sizes[3] / leastDepth);
  if (target.kind != Target::Kind::CUDA || parts < 2)
    return 0;
  return std::min<int64_t>(parts * tiles * side * side * sizeof(float) +
                               counterBytes,
                           (target.computeCapability >= 90 ? 32 : 4) << 20);
}

template <typename Gemm>
static Callee describeGemm(Gemm op) {
  return MatmulAttr::get(op.getContext(), op.getSizesAttr(),
                         op.getLhsLayoutAttr(), op.getRhsLayoutAttr());
}

Callee GemmOp::getCallee() { return describeGemm(*this); }

LogicalResult GemmOp::verify() {
  return getCallee().verifyCall(*this, getOperands(), getResult());
}

LogicalResult CallNodeOp::verify() {
  return getCallee().verifyCall(*this, getInputs(), getOutputs());
}

Callee GemmNodeOp::getCallee() { return describeGemm(*this); }

SmallVector<Value> GemmNodeOp::getInputBuffers() {
  SmallVector<Value> inputs = {getLhs(), getRhs()};
  if (getBias())
    inputs.push_back(getBias());
  return inputs;
}

LogicalResult GemmNodeOp::verify() {
  return getCallee().verifyCall(*this, getInputBuffers(), getOutput());
}
