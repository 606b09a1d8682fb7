//===- Cudnn.cpp - Attention and convolution by cuDNN ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Both kinds are in one file, as NVIDIA's front end takes a minute to compile.
//
//===----------------------------------------------------------------------===//

#include "Cudnn.h"

#include <cudnn_frontend.h>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;
namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Numbers = std::vector<int64_t>;

/// The front end finds the library's functions here.
void *fe::cudnn_dlhandle = nullptr;

/// Before 9.10.2, attention does not take every mix of masks.
static constexpr size_t oldestVersion = 91002;

bool cuda::hasCudnn() {
  static const bool isOpen = [] {
    fe::cudnn_dlhandle = openLibrary({"libcudnn.so.9"});
    return fe::cudnn_dlhandle &&
           fe::detail::get_backend_version() >= oldestVersion;
  }();
  return isOpen;
}

static Numbers toNumbers(const flatbuffers::Vector<int64_t> *numbers) {
  return {numbers->begin(), numbers->end()};
}

namespace {
/// A context's handle and plans. Like the context, they are never released.
struct Session {
  static Session &get(const Context &context);

  /// A handle serves one thread at a time.
  std::mutex mutex;
  cudnnHandle_t handle = nullptr;
  /// A plan may take half a second to compile, and layers repeat.
  std::map<Numbers, std::shared_ptr<fe::graph::Graph>> plans;
};

class CudnnCall : public LibraryCall {
public:
  CudnnCall(Context &context, const fb::Entry &entry, const fb::Node &node);

  void enqueue(Addresses addresses, CUstream stream) override;

private:
  void check(const fe::error_t &error) const;
  void setElement(fb::ElementType type);
  /// Adds an operand, and describes it in `tensor`.
  void bind(fe::graph::Tensor_attributes &tensor, uint32_t buffer,
            int64_t offset, const Numbers &shape, const Numbers &strides);
  Tensor addInput(const fb::View &view);
  Tensor addLengths(int32_t buffer, int64_t batch);
  void setResult(const Tensor &tensor, const fb::View &view);
  void describe(const fb::AttentionNode &attention);
  void describe(const fb::ConvolutionNode &convolution);
  void plan();

  const fb::Entry &entry;
  const fb::Node &node;
  Session &session;
  std::shared_ptr<fe::graph::Graph> graph;
  fb::ElementType element;
  /// All that was said of the graph.
  Numbers key;
};
} // namespace

Session &Session::get(const Context &context) {
  static std::mutex mutex;
  static auto *sessions = new std::map<CUcontext, Session>;
  std::lock_guard lock(mutex);
  Session &session = (*sessions)[context.handle];
  RelaxedScope scope(context.handle);
  if (!session.handle)
    if (cudnnStatus_t status = fe::detail::create_handle(&session.handle))
      fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
               ? MG_OUT_OF_MEMORY
               : MG_UNAVAILABLE,
           "cuDNN cannot start: ", fe::detail::get_error_string(status));
  return session;
}

void CudnnCall::check(const fe::error_t &error) const {
  constexpr size_t mostDetail = 300;
  if (error.is_bad())
    fail(MG_UNAVAILABLE, view(node.location()), ": cuDNN cannot run this ",
         node.operation_as_AttentionNode() ? "attention" : "convolution", " (",
         error.err_msg.substr(0, mostDetail), "); ", cudnnAdvice);
}

void CudnnCall::setElement(fb::ElementType type) {
  element = type;
  key.push_back(int64_t(type));
  graph
      ->set_io_data_type(type == fb::ElementType::F16 ? fe::DataType_t::HALF
                         : type == fb::ElementType::BF16
                             ? fe::DataType_t::BFLOAT16
                             : fe::DataType_t::FLOAT)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
}

void CudnnCall::bind(fe::graph::Tensor_attributes &tensor, uint32_t buffer,
                     int64_t offset, const Numbers &shape,
                     const Numbers &strides) {
  constexpr uint32_t bestAlignment = 16;
  operands.emplace_back(*entry.buffers()->Get(buffer),
                        offset * getByteWidth(element));
  uint32_t alignment = std::min(operands.back().getAlignment(), bestAlignment);
  tensor.set_uid(int64_t(operands.size()))
      .set_dim(shape)
      .set_stride(strides)
      .set_alignment(alignment);
  key.push_back(alignment);
  key.insert(key.end(), shape.begin(), shape.end());
  key.insert(key.end(), strides.begin(), strides.end());
}

Tensor CudnnCall::addInput(const fb::View &view) {
  // The library broadcasts by extents of 1, and takes no stride of 0.
  Numbers shape = toNumbers(view.shape()), strides = toNumbers(view.strides());
  for (size_t dim = strides.size() - 1; dim-- > 0;)
    if (strides[dim] == 0) {
      shape[dim] = 1;
      strides[dim] = strides[dim + 1] * shape[dim + 1];
    }
  fe::graph::Tensor_attributes tensor;
  bind(tensor, view.buffer(), view.offset(), shape, strides);
  return graph->tensor(tensor);
}

Tensor CudnnCall::addLengths(int32_t buffer, int64_t batch) {
  fe::graph::Tensor_attributes tensor;
  bind(tensor, buffer, 0, {batch, 1, 1, 1}, {1, 1, 1, 1});
  return graph->tensor(tensor.set_data_type(fe::DataType_t::INT32));
}

void CudnnCall::setResult(const Tensor &tensor, const fb::View &view) {
  bind(tensor->set_output(true), view.buffer(), view.offset(),
       toNumbers(view.shape()), toNumbers(view.strides()));
}

void CudnnCall::describe(const fb::AttentionNode &attention) {
  setElement(attention.element());
  bool hasLengths = attention.key_lengths() != -1;
  key.insert(key.end(), {attention.behind(), attention.ahead(), hasLengths,
                         attention.bias() != nullptr, attention.packed() != 0,
                         std::bit_cast<int64_t>(attention.scale())});
  Tensor queries = addInput(*attention.query()),
         keys = addInput(*attention.key()),
         values = addInput(*attention.value());
  fe::graph::SDPA_attributes options;
  options.set_generate_stats(false).set_attn_scale(float(attention.scale()));
  if (attention.bias())
    options.set_bias(addInput(*attention.bias()));
  if (hasLengths) {
    int64_t batch = attention.query()->shape()->Get(0);
    options.set_padding_mask(true);
    options.set_seq_len_q(addLengths(attention.query_lengths(), batch));
    options.set_seq_len_kv(addLengths(attention.key_lengths(), batch));
    if (!attention.packed() &&
        (attention.ahead() != -1 || attention.behind() != -1))
      options.set_diagonal_alignment(fe::DiagonalAlignment_t::BOTTOM_RIGHT);
  }
  if (attention.ahead() != -1)
    options.set_diagonal_band_right_bound(int(attention.ahead()));
  // This bound counts the diagonal too.
  if (attention.behind() != -1)
    options.set_diagonal_band_left_bound(int(attention.behind() + 1));
  Tensor result = graph->sdpa(queries, keys, values, options)[0];
  setResult(result, *attention.result());
  std::array tensors = {queries, keys, values, result};
  for (size_t index = 0; uint32_t offsets : view(attention.offsets())) {
    // The library ignores the batch stride, but wants one that would do.
    const Tensor &tensor = tensors[index++];
    Numbers shape = tensor->get_dim(), strides = tensor->get_stride();
    shape[0] = attention.query()->shape()->Get(0);
    strides[0] = strides[2] * shape[2];
    tensor->set_dim(shape).set_stride(strides).set_ragged_offset(
        addLengths(int32_t(offsets), shape[0] + 1));
  }
  addWorkspace(entry, attention.workspace());
}

void CudnnCall::describe(const fb::ConvolutionNode &convolution) {
  setElement(convolution.element());
  key.insert(key.end(), {convolution.transposed(), convolution.relu(),
                         convolution.bias() != nullptr});
  auto configure = [&](auto options) {
    for (const auto *steps : {convolution.strides(), convolution.padding(),
                              convolution.dilations()})
      key.insert(key.end(), steps->begin(), steps->end());
    return options.set_stride(toNumbers(convolution.strides()))
        .set_padding(toNumbers(convolution.padding()))
        .set_dilation(toNumbers(convolution.dilations()));
  };
  auto getMode = [](fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  };
  Tensor input = addInput(*convolution.input()),
         filter = addInput(*convolution.filter());
  Tensor result =
      convolution.transposed()
          ? graph->conv_dgrad(input, filter,
                              configure(fe::graph::Conv_dgrad_attributes()))
          : graph->conv_fprop(input, filter,
                              configure(fe::graph::Conv_fprop_attributes()));
  result->set_dim(toNumbers(convolution.result()->shape()))
      .set_stride(toNumbers(convolution.result()->strides()));
  // In this order the library has kernels that need no compiling.
  for (const fb::View *addend : {convolution.residual(), convolution.bias()})
    if (addend)
      result = graph->pointwise(result, addInput(*addend),
                                getMode(fe::PointwiseMode_t::ADD));
  if (convolution.relu())
    result = graph->pointwise(result, getMode(fe::PointwiseMode_t::RELU_FWD));
  setResult(result, *convolution.result());
  addWorkspace(entry, convolution.workspace());
}

void CudnnCall::plan() {
  using enum fe::NumericalNote_t;
  check(graph->validate());
  check(graph->build_operation_graph(session.handle));
  check(graph->create_execution_plans(
      {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
  std::vector notes = {NONDETERMINISTIC, DOWN_CONVERT_INPUTS, FFT, WINOGRAD,
                       REDUCED_PRECISION_REDUCTION};
  // On those, f32 would be TF32.
  if (element == fb::ElementType::F32)
    notes.push_back(TENSOR_CORE);
  graph->deselect_numeric_notes(notes);
  graph->deselect_workspace_greater_than(int64_t(workspaceBytes));
  check(graph->check_support());
  check(graph->build_plans());
  if (graph->get_workspace_size() > int64_t(workspaceBytes))
    check({fe::error_code_t::GRAPH_NOT_SUPPORTED, "it needs more workspace"});
}

CudnnCall::CudnnCall(Context &context, const fb::Entry &entry,
                     const fb::Node &node)
    : entry(entry), node(node), session(Session::get(context)),
      graph(std::make_shared<fe::graph::Graph>()),
      key({int64_t(node.operation_type())}) {
  if (const auto *attention = node.operation_as_AttentionNode())
    describe(*attention);
  else
    describe(*node.operation_as_ConvolutionNode());
  // The padding of a workspace differs from node to node.
  constexpr size_t pageBytes = 1 << 10;
  workspaceBytes -= workspaceBytes % pageBytes;
  key.push_back(int64_t(workspaceBytes));

  RelaxedScope scope(context.handle);
  std::lock_guard lock(session.mutex);
  std::shared_ptr<fe::graph::Graph> &planned = session.plans[key];
  if (!planned) {
    plan();
    planned = graph;
  }
  graph = planned;
}

void CudnnCall::enqueue(Addresses addresses, CUstream stream) {
  std::unordered_map<int64_t, void *> tensors;
  for (char *address :
       addresses.first(addresses.size() - (workspaceBytes != 0)))
    tensors.emplace(tensors.size() + 1, address);
  std::lock_guard lock(session.mutex);
  if (cudnnStatus_t status = fe::detail::set_stream(session.handle, stream))
    fail(MG_INTERNAL_ERROR,
         "cuDNN refuses a stream: ", fe::detail::get_error_string(status));
  check(graph->execute(session.handle, tensors,
                       workspaceBytes ? addresses.back() : nullptr));
}

std::unique_ptr<LibraryCall> cuda::makeCudnnCall(Context &context,
                                                 const fb::Entry &entry,
                                                 const fb::Node &node) {
  if (!hasCudnn())
    fail(MG_UNAVAILABLE, view(node.location()),
         ": the program needs cuDNN 9.10.2 or later; add the folder of such a "
         "libcudnn.so.9 to LD_LIBRARY_PATH, or ",
         cudnnAdvice);
  return std::make_unique<CudnnCall>(context, entry, node);
}
