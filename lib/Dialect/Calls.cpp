//===- Calls.cpp - Library work -------------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

/// Returns true if each place of `extents`, at a layout of an offset and then
/// strides, lies in `value`.
static bool liesIn(Value value, ArrayRef<int64_t> layout,
                   ArrayRef<int64_t> extents) {
  __int128 last = layout[0];
  for (auto [stride, extent] : llvm::zip_equal(layout.drop_front(), extents))
    last += __int128(stride) * (extent - 1);
  return *llvm::min_element(layout) >= 0 && last < getNumElements(value);
}

static bool areSizes(ArrayRef<int64_t> sizes, int64_t least = 1) {
  return llvm::all_of(
      sizes, [&](int64_t size) { return size >= least && size <= INT32_MAX; });
}

static bool hasElements(Value value, ArrayRef<int64_t> shape) {
  int64_t count = 1;
  return llvm::none_of(shape,
                       [&](int64_t extent) {
                         return llvm::MulOverflow(count, extent, count);
                       }) &&
         count == getNumElements(value);
}

/// Verifies the inputs after the factors: any bias, and then any residual.
static LogicalResult verifyAddends(Operation *op, ValueRange addends,
                                   bool hasResidual, int64_t numChannels,
                                   Value result) {
  Type element = getElementTypeOrSelf(result);
  if (hasResidual) {
    if (addends.empty() || getElementTypeOrSelf(addends.back()) != element ||
        getNumElements(addends.back()) != getNumElements(result))
      return op->emitOpError("expected a residual that is like the result");
    addends = addends.drop_back();
  }
  for (Value bias : addends)
    if (getNumElements(bias) != numChannels ||
        getElementTypeOrSelf(bias) != element)
      return op->emitOpError() << "expected a bias of " << numChannels
                               << " elements of the result's type";
  return success();
}

//===----------------------------------------------------------------------===//
// Matrix products
//===----------------------------------------------------------------------===//

static LogicalResult verifyMatrix(Operation *op, Value matrix,
                                  ArrayRef<int64_t> layout,
                                  ArrayRef<int64_t> extents) {
  if ((layout[2] != 1 && layout[3] != 1) || !liesIn(matrix, layout, extents))
    return op->emitOpError()
           << "cannot find matrices of sizes [" << extents << "] and layout ["
           << layout << "] in " << matrix.getType();
  return success();
}

LogicalResult MatmulAttr::verifyCall(Operation *op, ValueRange inputs,
                                     ValueRange outputs) const {
  if (inputs.size() < 2 || inputs.size() > 3U + getResidual() ||
      outputs.size() != 1)
    return op->emitOpError(
        "expected two factors, at most one bias, and one result");
  if (getSizes().size() != 4 || getLhsLayout().size() != 4 ||
      getRhsLayout().size() != 4)
    return op->emitOpError("expected four sizes, and layouts of four numbers");
  ArrayRef<int64_t> sizes = getSizes();
  int64_t batch = sizes[0], m = sizes[1], n = sizes[2], k = sizes[3];
  Value result = outputs.front();
  if (*llvm::min_element(sizes) < 1 || !hasElements(result, {batch, m, n}))
    return op->emitOpError() << "cannot give " << result.getType()
                             << " from sizes [" << sizes << "]";
  if ((getResidual() || getActivation() != Activation::None) &&
      !isa<FloatType>(getElementTypeOrSelf(result)))
    return op->emitOpError("expected floats for a residual or an activation");
  return success(
      succeeded(
          verifyAddends(op, inputs.drop_front(2), getResidual(), n, result)) &&
      succeeded(verifyMatrix(op, inputs[0], getLhsLayout(), {batch, m, k})) &&
      succeeded(verifyMatrix(op, inputs[1], getRhsLayout(), {batch, k, n})));
}

/// A result that is too small to fill the device is summed in parts, each of
/// which needs room. The limits are those that NVIDIA advises.
int64_t MatmulAttr::getWorkspaceBytes(const Target &target,
                                      TypeRange inputs) const {
  constexpr int64_t side = 64, leastDepth = 64, blocksEach = 8,
                    counterBytes = 64 << 10;
  ArrayRef<int64_t> sizes = getSizes();
  int64_t tiles = sizes[0] * llvm::divideCeil(sizes[1], side) *
                  llvm::divideCeil(sizes[2], side);
  int64_t parts = std::min(blocksEach * target.multiprocessors /
                               std::max<int64_t>(tiles, 4),
                           sizes[3] / leastDepth);
  // Calls that share a workspace take turns, which a short sum on tensor cores
  // is not worth. The quick kernels for those need aligned rows.
  constexpr int64_t shortSum = 1024, someTiles = 16, aligned = 8;
  bool isQuick = isHalf(getElementTypeOrSelf(inputs[0])) &&
                 sizes[2] % aligned == 0 && sizes[3] % aligned == 0 &&
                 sizes[3] <= shortSum && tiles >= someTiles;
  if (target.kind != Target::Kind::CUDA || parts < 2 || isQuick)
    return 0;
  return std::min<int64_t>(parts * tiles * side * side * sizeof(float) +
                               counterBytes,
                           (target.computeCapability >= 90 ? 32 : 4) << 20);
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

bool FusedAttentionAttr::supports(const Target &target, ShapedType query,
                                  ShapedType value, bool isPacked) {
  int64_t width = query.getShape().back(), valueWidth = value.getShape().back();
  int64_t widest =
      target.computeCapability == 90 && width >= valueWidth ? 256 : 128;
  auto isGoodWidth = [&](int64_t features) {
    return features > 0 && features % rowAlignment == 0 && features <= widest;
  };
  bool takesPacked =
      target.computeCapability >= 90 && target.computeCapability < 120;
  return target.usesCudnn && isHalf(query.getElementType()) &&
         isGoodWidth(width) && isGoodWidth(valueWidth) &&
         (!isPacked || takesPacked);
}

std::array<std::array<int64_t, 4>, 4>
FusedAttentionAttr::getInputShapes() const {
  ArrayRef<int64_t> sizes = getSizes();
  int64_t batch = sizes[0], heads = sizes[1], keyHeads = sizes[2],
          queries = sizes[3], keys = sizes[4];
  return {{{batch, heads, queries, sizes[5]},
           {batch, keyHeads, keys, sizes[5]},
           {batch, keyHeads, keys, sizes[6]},
           {batch, heads, queries, keys}}};
}

SmallVector<ArrayRef<int64_t>, 4> FusedAttentionAttr::getLayouts() const {
  SmallVector<ArrayRef<int64_t>, 4> layouts = {getQueryLayout(), getKeyLayout(),
                                               getValueLayout()};
  if (getBiasLayout())
    layouts.push_back(getBiasLayout());
  return layouts;
}

LogicalResult FusedAttentionAttr::verifyCall(Operation *op, ValueRange inputs,
                                             ValueRange outputs) const {
  ArrayRef<int64_t> sizes = getSizes();
  if (sizes.size() != 7 || !areSizes(sizes) || sizes[1] % sizes[2] != 0 ||
      !areSizes({getBehind(), getAhead()}, -1) || !areSizes(getPacked(), 0) ||
      (getPacked() && !getLengths()))
    return op->emitOpError("expected seven positive sizes, whole groups of "
                           "heads, and no negative bound");
  SmallVector<ArrayRef<int64_t>, 4> layouts = getLayouts();
  size_t numInputs =
      layouts.size() + (getLengths() ? 2 : 0) + (getPacked() ? 4 : 0);
  if (inputs.size() != numInputs || outputs.size() != 1)
    return op->emitOpError()
           << "expected " << numInputs << " inputs and one result";
  Type element = getElementTypeOrSelf(outputs[0]);
  if (!isHalf(element) ||
      !hasElements(outputs[0], {getPacked() ? getPacked() : sizes[0] * sizes[3],
                                sizes[1], sizes[6]}))
    return op->emitOpError() << "cannot give " << outputs[0].getType()
                             << " from sizes [" << sizes << "]";
  auto shapes = getInputShapes();
  for (auto &shape : llvm::drop_end(shapes))
    if (getPacked())
      shape = {1, shape[1], getPacked(), shape[3]};
  for (auto [layout, shape, input] : llvm::zip_first(layouts, shapes, inputs)) {
    SmallVector<int64_t> whole(layout);
    whole.push_back(1);
    if (layout.size() != 4 || !liesIn(input, whole, shape) ||
        getElementTypeOrSelf(input) != element)
      return op->emitOpError()
             << "cannot find " << element << " of sizes [" << ArrayRef(shape)
             << "] and layout [" << layout << "] in " << input.getType();
  }
  for (auto [number, list] :
       llvm::enumerate(inputs.drop_front(layouts.size()))) {
    bool isOffsets = number >= 2;
    if (!getElementTypeOrSelf(list).isInteger(32) ||
        getNumElements(list) != sizes[0] + isOffsets)
      return op->emitOpError() << "expected " << sizes[0] + isOffsets
                               << (isOffsets ? " offsets" : " lengths")
                               << " of i32, but got " << list.getType();
  }
  return success();
}

/// A single query's keys are split among blocks, each with a result of its own.
int64_t FusedAttentionAttr::getWorkspaceBytes(const Target &target,
                                              TypeRange) const {
  constexpr int64_t counterBytes = 4 << 10, mostParts = 64, statistics = 8;
  ArrayRef<int64_t> sizes = getSizes();
  if (target.kind != Target::Kind::CUDA)
    return 0;
  int64_t parts =
      std::min<int64_t>(mostParts, llvm::divideCeil(8 * target.multiprocessors,
                                                    sizes[0] * sizes[2]));
  // Each sequence of a packed batch gets descriptors of its own.
  constexpr int64_t descriptorBytes = 1 << 10;
  return counterBytes + (getPacked() ? sizes[0] * descriptorBytes : 0) +
         (sizes[3] == 1) * parts * sizes[0] * sizes[1] *
             (sizes[6] + statistics) * int64_t(sizeof(float));
}

//===----------------------------------------------------------------------===//
// Convolutions
//===----------------------------------------------------------------------===//

LogicalResult FusedConvolutionAttr::verifyCall(Operation *op, ValueRange inputs,
                                               ValueRange outputs) const {
  if (inputs.size() < 2 || inputs.size() > 3U + getResidual() ||
      outputs.size() != 1)
    return op->emitOpError(
        "expected an input, a filter, at most one bias, and one result");
  ArrayRef<int64_t> strides = getStrides(), padding = getPadding(),
                    dilations = getDilations();
  size_t rank = strides.size();
  if ((rank != 2 && rank != 3) || padding.size() != rank ||
      dilations.size() != rank || !areSizes(strides) || !areSizes(dilations) ||
      !areSizes(padding, 0))
    return op->emitOpError(
        "expected two or three strides, paddings and dilations");
  Type element = getElementTypeOrSelf(outputs[0]);
  std::array<ArrayRef<int64_t>, 3> shapes = {getInput(), getFilter(),
                                             getResult()};
  for (auto [shape, value] : llvm::zip_equal(
           shapes, std::array<Value, 3>{inputs[0], inputs[1], outputs[0]}))
    if (shape.size() != rank + 2 || !areSizes(shape) ||
        !hasElements(value, shape) || getElementTypeOrSelf(value) != element ||
        !(isHalf(element) || element.isF32()))
      return op->emitOpError()
             << "expected f16, bf16 or f32 throughout, and the shape [" << shape
             << "], but got " << value.getType();

  auto [source, filter, windows] = shapes;
  if (getTransposed())
    std::swap(source, windows);
  bool agree = source[0] == windows[0] && filter[0] == windows[1] &&
               source[1] % filter[1] == 0 &&
               filter[0] % (source[1] / filter[1]) == 0;
  for (size_t axis : llvm::seq(rank))
    agree &= windows[axis + 2] == countWindows(source[axis + 2],
                                               filter[axis + 2], strides[axis],
                                               padding[axis], dilations[axis]);
  if (!agree)
    return op->emitOpError("cannot match the shapes of the input, the filter "
                           "and the result");
  return verifyAddends(op, inputs.drop_front(2), getResidual(), getResult()[1],
                       outputs[0]);
}

/// There is room for a long sum with a small result to be split.
int64_t FusedConvolutionAttr::getWorkspaceBytes(const Target &target,
                                                TypeRange) const {
  constexpr int64_t bytes = 1 << 20;
  return target.kind == Target::Kind::CUDA ? bytes : 0;
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

template <typename Gemm>
static Callee describeGemm(Gemm op) {
  return MatmulAttr::get(op.getContext(), op.getSizesAttr(),
                         op.getLhsLayoutAttr(), op.getRhsLayoutAttr(),
                         /*residual=*/false, Activation::None);
}

Callee GemmOp::getCallee() { return describeGemm(*this); }

LogicalResult GemmOp::verify() {
  return getCallee().verifyCall(*this, getOperands(), getResult());
}

LogicalResult LibraryCallOp::verify() {
  return getCallee().verifyCall(*this, getInputs(), getResults());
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
