//===- Calls.cpp - Library work in the artifact ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Calls.h"

#include "Globals.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;

namespace {
class CallSerializer {
public:
  CallSerializer(CallNode call, const DenseMap<Value, uint32_t> &numbers)
      : numbers(numbers), inputs(call.getInputBuffers()),
        result(call.getOutputBuffers().front()),
        workspace(call.getWorkspace()) {}

  fb::MatmulNodeT serialize(MatmulAttr matmul);
  fb::AttentionNodeT serialize(FusedAttentionAttr attention);
  fb::ConvolutionNodeT serialize(FusedConvolutionAttr convolution);

private:
  int32_t getNumber(Value buffer) const {
    return buffer ? int32_t(numbers.at(buffer)) : -1;
  }
  std::unique_ptr<fb::ViewT> getView(Value buffer, int64_t offset,
                                     ArrayRef<int64_t> shape,
                                     ArrayRef<int64_t> strides) const;
  /// Returns the bias and the residual after two factors. Either may be null.
  std::pair<Value, Value> getAddends(bool hasResidual) const {
    return {inputs.size() > 2U + hasResidual ? inputs[2] : Value(),
            hasResidual ? inputs.back() : Value()};
  }

  const DenseMap<Value, uint32_t> &numbers;
  SmallVector<Value> inputs;
  Value result, workspace;
};
} // namespace

static fb::ElementType getElement(Value buffer) {
  return serializeType(buffer.getType())->element;
}

std::unique_ptr<fb::ViewT>
CallSerializer::getView(Value buffer, int64_t offset, ArrayRef<int64_t> shape,
                        ArrayRef<int64_t> strides) const {
  if (!buffer)
    return nullptr;
  auto view = std::make_unique<fb::ViewT>();
  view->buffer = numbers.at(buffer);
  view->offset = offset;
  view->shape = shape;
  view->strides = strides;
  return view;
}

fb::MatmulNodeT CallSerializer::serialize(MatmulAttr matmul) {
  auto getMatrix = [&](Value buffer, ArrayRef<int64_t> layout) {
    auto matrix = std::make_unique<fb::MatrixT>();
    matrix->buffer = numbers.at(buffer);
    matrix->element = getElement(buffer);
    matrix->offset = layout[0];
    matrix->batch_stride = layout[1];
    matrix->row_stride = layout[2];
    matrix->column_stride = layout[3];
    return matrix;
  };
  fb::MatmulNodeT node;
  ArrayRef<int64_t> sizes = matmul.getSizes();
  std::tie(node.batch, node.m, node.n, node.k) =
      std::tuple(sizes[0], sizes[1], sizes[2], sizes[3]);
  node.lhs = getMatrix(inputs[0], matmul.getLhsLayout());
  node.rhs = getMatrix(inputs[1], matmul.getRhsLayout());
  node.result = getMatrix(result, {0, node.m * node.n, node.n, 1});
  auto [bias, residual] = getAddends(matmul.getResidual());
  node.bias = getNumber(bias);
  node.residual = getNumber(residual);
  if (matmul.getActivation() != Activation::None)
    node.activation = matmul.getActivation() == Activation::Relu
                          ? fb::Activation::Relu
                          : fb::Activation::TanhGelu;
  node.workspace = getNumber(workspace);
  return node;
}

fb::AttentionNodeT CallSerializer::serialize(FusedAttentionAttr attention) {
  fb::AttentionNodeT node;
  auto shapes = attention.getInputShapes();
  for (auto [layout, shape, input, view] : llvm::zip_first(
           attention.getLayouts(), shapes, inputs,
           std::array{&node.query, &node.key, &node.value, &node.bias}))
    *view =
        getView(input, layout[0], shape, {layout[1], layout[2], layout[3], 1});
  auto [batch, heads, queries, _] = shapes[0];
  int64_t width = shapes[2].back();
  node.result = getView(result, 0, {batch, heads, queries, width},
                        {attention.getPacked() ? 0 : queries * heads * width,
                         width, heads * width, 1});
  node.element = getElement(result);
  node.scale = attention.getScale().getValueAsDouble();
  node.behind = attention.getBehind();
  node.ahead = attention.getAhead();
  if (attention.getLengths()) {
    ArrayRef<Value> lists =
        ArrayRef(inputs).drop_front(attention.getLayouts().size());
    node.query_lengths = getNumber(lists[0]);
    node.key_lengths = getNumber(lists[1]);
    for (Value offsets : lists.drop_front(2))
      node.offsets.push_back(getNumber(offsets));
  }
  node.packed = attention.getPacked();
  node.workspace = getNumber(workspace);
  return node;
}

fb::ConvolutionNodeT
CallSerializer::serialize(FusedConvolutionAttr convolution) {
  auto getDense = [&](Value buffer, ArrayRef<int64_t> shape) {
    SmallVector<int64_t> stored(shape);
    if (convolution.getChannelsLast())
      std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
    SmallVector<int64_t> strides = computeStrides(stored);
    if (convolution.getChannelsLast())
      std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
    return getView(buffer, 0, shape, strides);
  };
  fb::ConvolutionNodeT node;
  ArrayRef<int64_t> shape = convolution.getResult();
  SmallVector<int64_t> channels(shape.size(), 1);
  channels[1] = shape[1];
  auto [bias, residual] = getAddends(convolution.getResidual());
  node.element = getElement(result);
  node.input = getDense(inputs[0], convolution.getInput());
  node.filter = getDense(inputs[1], convolution.getFilter());
  node.result = getDense(result, shape);
  node.bias = getDense(bias, channels);
  node.residual = getDense(residual, shape);
  node.relu = convolution.getRelu();
  node.strides = convolution.getStrides().asArrayRef();
  node.padding = convolution.getPadding().asArrayRef();
  node.dilations = convolution.getDilations().asArrayRef();
  node.transposed = convolution.getTransposed();
  node.workspace = getNumber(workspace);
  return node;
}

static std::unique_ptr<fb::PtxKernelT> serializeKernel(OutsideAttr callee) {
  PtxKernelAttr kernel = callee.getKernel();
  auto table = std::make_unique<fb::PtxKernelT>();
  table->ptx = kernel.getPtx();
  table->symbol = kernel.getSymbol();
  llvm::append_range(table->grid, kernel.getGrid().asArrayRef());
  table->threads = kernel.getThreads();
  table->shared_bytes = kernel.getSharedBytes();
  int64_t numInputs = callee.getSignature().getNumInputs();
  for (Attribute argument : kernel.getArguments()) {
    auto integer = dyn_cast<IntegerAttr>(argument);
    if (integer && integer.getType().isIndex()) {
      int64_t tensor = integer.getInt();
      table->arguments.emplace_back(
          0, tensor < numInputs ? tensor : tensor + callee.getWrites().size());
      continue;
    }
    APInt bits = integer
                     ? integer.getValue()
                     : cast<FloatAttr>(argument).getValue().bitcastToAPInt();
    table->arguments.emplace_back(bits.getZExtValue(), -1);
  }
  return table;
}

static fb::OutsideNodeT
serializeOutside(CallNode call, OutsideAttr callee,
                 const DenseMap<Value, uint32_t> &numbers) {
  auto describe = [&](ValueRange buffers, TypeRange types) {
    std::vector<std::unique_ptr<fb::OutsideTensorT>> tensors;
    for (auto [buffer, type] : llvm::zip_equal(buffers, types)) {
      tensors.push_back(std::make_unique<fb::OutsideTensorT>());
      tensors.back()->buffer = numbers.at(buffer);
      tensors.back()->type = serializeType(type);
    }
    return tensors;
  };
  fb::OutsideNodeT node;
  node.name = callee.getOp();
  node.config = callee.getConfig();
  node.group = callee.getGroup();
  node.on_host = callee.getOnHost();
  FunctionType signature = callee.getSignature();
  node.inputs = describe(call.getInputBuffers(), signature.getInputs());
  node.results = describe(call.getOutputBuffers(), signature.getResults());
  llvm::append_range(node.writes, callee.getWrites().asArrayRef());
  if (callee.getKernel())
    node.kernel = serializeKernel(callee);
  return node;
}

LogicalResult monograph::serializeCall(CallNode call,
                                       const DenseMap<Value, uint32_t> &numbers,
                                       fb::OperationUnion &operation) {
  return TypeSwitch<Attribute, LogicalResult>(call.getCallee())
      .Case<MatmulAttr, FusedAttentionAttr, FusedConvolutionAttr>(
          [&](auto callee) {
            operation.Set(CallSerializer(call, numbers).serialize(callee));
            return success();
          })
      .Case([&](OutsideAttr callee) -> LogicalResult {
        if (callee.getKernel() && getTarget(call).kind != Target::Kind::CUDA)
          return emitError(call.getLoc())
                 << "the outside op '" << callee.getOp()
                 << "' is a GPU's kernel, so it needs a target such as sm_90";
        operation.Set(serializeOutside(call, callee, numbers));
        return success();
      })
      .Default([&](Attribute callee) {
        return call.emitOpError()
               << "calls " << callee << ", which the runtime does not have";
      });
}
