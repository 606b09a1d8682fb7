//===- Validator.cpp - Checks a program's indices and sizes ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// FlatBuffers' verifier checks that the tables lie inside the buffer. The rest
// checks what the runtime then relies on without looking again. The machine
// code is not checked: it is trusted, as a shared library is.
//
//===----------------------------------------------------------------------===//

#include "monograph/Program/Artifact.h"
#include "monograph/Program/KernelABI.h"

#include <algorithm>
#include <array>
#include <set>

using namespace monograph;

/// The runtime walks nested bodies by recursion.
static constexpr uint32_t maxNesting = 1024;
static constexpr uint32_t maxThreads = 1024;
static constexpr uint32_t maxSharedBytes = 1 << 30;
static constexpr uint64_t generatorBytes = 16;

/// The verifier checks the alignment of a vector's length, not of its items.
template <typename T>
static bool isAligned(const flatbuffers::Vector<T> *v) {
  return !v || reinterpret_cast<uintptr_t>(v->Data()) % 8 == 0;
}

namespace {
class Validator {
public:
  explicit Validator(const fb::Program &program)
      : program(program), poolCount(Items(program.pools()).size()) {}

  bool checkProgram();
  std::string error;

private:
  /// Keeps the first message whose condition fails.
  bool require(bool condition, const char *message) {
    if (!condition && error.empty())
      error = message;
    return condition;
  }

  template <typename T, typename Check>
  bool checkEach(const char *noun, const flatbuffers::Vector<T> *vector,
                 Check check) {
    Items items(vector);
    for (uint32_t i = 0; i < items.size(); ++i) {
      if (check(*items[i], i))
        continue;
      error = noun + (' ' + std::to_string(i)) + ": " + error;
      return false;
    }
    return true;
  }

  bool checkType(const fb::TensorType &type);
  bool checkPool(uint32_t pool);
  bool checkCode(const fb::Code &code);
  bool checkEntry();
  bool checkSizes();
  std::optional<uint64_t> getOwnerSize(const fb::Buffer &buffer);
  bool checkNode(const fb::Node &node, uint32_t index, uint32_t graph);
  bool checkKernel(const fb::KernelNode &kernel);
  bool checkMatrix(const fb::Matrix &matrix, int64_t batch, int64_t rows,
                   int64_t columns);
  bool checkMatmul(const fb::MatmulNode &matmul);
  /// With `packed`, dimension 2 has that many positions.
  bool checkView(const fb::View &view, fb::ElementType element, size_t rank,
                 int64_t packed = 0);
  bool checkIntegers(int64_t buffer, int64_t count);
  bool checkAttention(const fb::AttentionNode &attention);
  bool checkConvolution(const fb::ConvolutionNode &convolution);
  bool checkOutside(const fb::OutsideNode &node);
  bool checkConditional(const fb::ConditionalNode &node, uint32_t graph);
  const fb::Buffer *findBuffer(int64_t index);

  const fb::Program &program;
  uint32_t poolCount;

  const fb::Entry *entry = nullptr;
  /// For each graph of the entry, 1 for the root, or 0 if no node holds it yet.
  std::vector<uint32_t> depths;
  std::set<uint32_t> readHandles;
};
} // namespace

bool Validator::checkType(const fb::TensorType &type) {
  return require(isAligned(type.shape()) &&
                     getByteSize(type.element(), view(type.shape())),
                 "its type is unknown or too large");
}

bool Validator::checkPool(uint32_t pool) {
  return require(pool < poolCount, "its pool does not exist");
}

bool Validator::checkCode(const fb::Code &code) {
  bool hasCode = !view(code.binary()).empty() ||
                 (code.machine() == fb::Machine::CUDA && code.ptx());
  return require(code.machine() <= fb::Machine::MAX, "unknown machine") &&
         checkEach("function", code.functions(), [&](auto &function, auto) {
           return require(hasCode, "the program has no code") &&
                  require(function.blocks() - 1 < INT32_MAX &&
                              function.threads() - 1 < maxThreads &&
                              function.shared_bytes() <= maxSharedBytes &&
                              function.mail_bytes() <= abi::maxMailBytes,
                          "its launch size is out of range") &&
                  require(function.cooperation() == fb::Cooperation::None ||
                              (function.cooperation() <= fb::Cooperation::MAX &&
                               code.machine() != fb::Machine::Host),
                          "its blocks cannot wait for each other");
         });
}

bool Validator::checkProgram() {
  std::set<std::string_view> poolNames, globalNames, entryNames;
  auto checkName = [&](std::set<std::string_view> &names, const auto &item) {
    return require(names.insert(view(item.name())).second,
                   "its name is repeated");
  };
  auto checkGlobal = [&](const fb::Global &global, uint32_t) {
    for (const flatbuffers::String *alias : Items(global.aliases()))
      if (!require(globalNames.insert(view(alias)).second,
                   "an alias repeats another name"))
        return false;
    return checkName(globalNames, global) && checkType(*global.type()) &&
           checkPool(global.pool());
  };
  return require(poolCount > 0, "there is no default pool") &&
         checkCode(*program.code()) &&
         checkEach(
             "pool", program.pools(),
             [&](auto &pool, auto) { return checkName(poolNames, pool); }) &&
         checkEach("global", program.globals(), checkGlobal) &&
         checkEach("entry", program.entries(), [&](auto &next, auto) {
           entry = &next;
           return checkName(entryNames, next) && checkEntry();
         });
}

std::optional<uint64_t> Validator::getOwnerSize(const fb::Buffer &buffer) {
  auto sizeIn = [&](const auto *owners) -> std::optional<uint64_t> {
    if (buffer.index() >= Items(owners).size())
      return std::nullopt;
    return getByteSize(*owners->Get(buffer.index())->type());
  };
  switch (buffer.space()) {
  case fb::Space::Arena:
    if (buffer.index() >= poolCount)
      return std::nullopt;
    return entry->arena_bytes()->Get(buffer.index());
  case fb::Space::Input:
    return sizeIn(entry->inputs());
  case fb::Space::Result:
    return sizeIn(entry->results());
  case fb::Space::Global:
    return sizeIn(program.globals());
  case fb::Space::Generator:
    return generatorBytes;
  case fb::Space::Sizes:
    return view(entry->sizes()).size() * sizeof(int32_t);
  case fb::Space::Measured:
    return countMeasured(*entry) * sizeof(int64_t);
  }
  return std::nullopt;
}

bool Validator::checkSizes() {
  if (!require(isAligned(entry->size_steps()), "a vector is misaligned"))
    return false;
  auto isBelow = [](int64_t index, size_t count) {
    return uint64_t(index) < count;
  };
  auto checkStep = [&](const fb::SizeStep &step, uint32_t index) {
    Items inputs(entry->inputs());
    if (step.operation() == fb::SizeOperation::Extent)
      return require(
          isBelow(step.lhs(), inputs.size()) &&
              isBelow(step.rhs(),
                      view(inputs[step.lhs()]->type()->shape()).size()),
          "its dimension does not exist");
    return require(step.operation() == fb::SizeOperation::Constant ||
                       (step.operation() <= fb::SizeOperation::MAX &&
                        isBelow(step.lhs(), index) &&
                        isBelow(step.rhs(), index)),
                   "it is no operation on earlier steps");
  };
  auto exists = [&](int64_t step) {
    return require(isBelow(step, Items(entry->size_steps()).size()),
                   "the step of a size does not exist");
  };
  auto checkExtents = [&]<typename Tensor>(const Tensor &tensor, uint32_t) {
    auto extents = view(tensor.extents());
    return require(extents.empty() ||
                       extents.size() == view(tensor.type()->shape()).size(),
                   "it needs an extent for each dimension") &&
           std::ranges::all_of(extents, [&](int32_t step) {
             return (std::is_same_v<Tensor, fb::Result> && step == -1) ||
                    exists(step);
           });
  };
  return checkEach("size", entry->size_steps(), checkStep) &&
         checkEach("input", entry->inputs(), checkExtents) &&
         checkEach("result", entry->results(), checkExtents) &&
         std::ranges::all_of(view(entry->sizes()), exists) &&
         checkEach("requirement", entry->requirements(),
                   [&](auto &requirement, auto) {
                     return exists(requirement.holds()) &&
                            exists(requirement.value());
                   });
}

bool Validator::checkEntry() {
  if (!require(isAligned(entry->arena_bytes()) && isAligned(entry->buffers()),
               "a vector is misaligned"))
    return false;
  auto arenas = view(entry->arena_bytes());
  depths.assign(Items(entry->graphs()).size(), 0);
  readHandles.clear();
  if (!require(!depths.empty(), "it has no graph") ||
      !require(arenas.size() == poolCount, "it needs one arena size a pool") ||
      !require(*std::max_element(arenas.begin(), arenas.end()) <= maxByteSize,
               "an arena is too large"))
    return false;
  depths[0] = 1;

  auto checkInput = [&](const fb::Input &input, uint32_t) {
    return checkType(*input.type());
  };
  auto checkResult = [&](const fb::Result &result, uint32_t) {
    return checkType(*result.type()) && checkPool(result.pool());
  };
  auto checkBuffer = [&](const fb::Buffer &buffer, uint32_t) {
    std::optional<uint64_t> size = getOwnerSize(buffer);
    return require(size.has_value(), "what it lies in does not exist") &&
           require(buffer.offset() <= *size &&
                       buffer.size() <= *size - buffer.offset(),
                   "it ends beyond what it lies in");
  };
  auto checkGraph = [&](const fb::Graph &graph, uint32_t graphIndex) {
    return require(depths[graphIndex] != 0, "it is the body of no node") &&
           require(depths[graphIndex] <= maxNesting,
                   "it is nested too deeply") &&
           checkEach("node", graph.nodes(), [&](auto &node, uint32_t index) {
             return checkNode(node, index, graphIndex);
           });
  };
  return checkEach("input", entry->inputs(), checkInput) &&
         checkEach("result", entry->results(), checkResult) && checkSizes() &&
         checkEach("buffer", entry->buffers(), checkBuffer) &&
         checkEach("graph", entry->graphs(), checkGraph) &&
         require(readHandles.size() == entry->handle_count(),
                 "a handle belongs to no conditional node");
}

bool Validator::checkNode(const fb::Node &node, uint32_t index,
                          uint32_t graph) {
  std::set<uint32_t> seen;
  for (uint32_t dependency : view(node.dependencies()))
    if (!require(dependency < index, "it depends on no earlier node") ||
        !require(seen.insert(dependency).second, "it repeats a dependency"))
      return false;
  if (const auto *kernel = node.operation_as_KernelNode())
    return checkKernel(*kernel);
  if (const auto *matmul = node.operation_as_MatmulNode())
    return checkMatmul(*matmul);
  if (const auto *attention = node.operation_as_AttentionNode())
    return checkAttention(*attention);
  if (const auto *convolution = node.operation_as_ConvolutionNode())
    return checkConvolution(*convolution);
  if (const auto *outside = node.operation_as_OutsideNode())
    return checkOutside(*outside);
  const auto *conditional = node.operation_as_ConditionalNode();
  return require(conditional, "its operation is unknown") &&
         checkConditional(*conditional, graph);
}

const fb::Buffer *Validator::findBuffer(int64_t index) {
  Items buffers(entry->buffers());
  return require(index >= 0 && index < buffers.size(),
                 "one of its buffers does not exist")
             ? buffers[index]
             : nullptr;
}

bool Validator::checkKernel(const fb::KernelNode &kernel) {
  for (uint32_t buffer : view(kernel.buffers()))
    if (!findBuffer(buffer))
      return false;
  for (uint32_t handle : view(kernel.handles()))
    if (!require(handle < entry->handle_count(), "a handle does not exist"))
      return false;
  return require(kernel.function() < Items(program.code()->functions()).size(),
                 "its function does not exist");
}

bool Validator::checkMatrix(const fb::Matrix &matrix, int64_t batch,
                            int64_t rows, int64_t columns) {
  const fb::Buffer *buffer = findBuffer(matrix.buffer());
  if (!buffer ||
      !require(matrix.element() <= fb::ElementType::MAX,
               "a matrix has an unknown element type") ||
      !require(matrix.row_stride() == 1 || matrix.column_stride() == 1,
               "a matrix has no stride of 1") ||
      !require(std::min({matrix.offset(), matrix.batch_stride(),
                         matrix.row_stride(), matrix.column_stride()}) >= 0,
               "a matrix has a negative offset or stride"))
    return false;
  size_t width = getByteWidth(matrix.element());
  __int128 last = __int128(matrix.batch_stride()) * (batch - 1) +
                  __int128(matrix.row_stride()) * (rows - 1) +
                  __int128(matrix.column_stride()) * (columns - 1) +
                  matrix.offset();
  return require(buffer->offset() % width == 0, "a matrix is misaligned") &&
         require(last < __int128(buffer->size() / width),
                 "a matrix ends beyond its buffer");
}

bool Validator::checkMatmul(const fb::MatmulNode &matmul) {
  int64_t batch = matmul.batch(), m = matmul.m(), n = matmul.n(),
          k = matmul.k();
  const fb::Matrix &result = *matmul.result();
  if (!require(std::min({batch, m, n, k}) > 0 &&
                   std::max({batch, m, n, k}) <= INT32_MAX,
               "its sizes are out of range") ||
      !checkMatrix(*matmul.lhs(), batch, m, k) ||
      !checkMatrix(*matmul.rhs(), batch, k, n) ||
      !checkMatrix(result, batch, m, n) ||
      (matmul.workspace() != -1 && !findBuffer(matmul.workspace())))
    return false;
  if (matmul.bias() != -1) {
    const fb::Buffer *bias = findBuffer(matmul.bias());
    size_t width = getByteWidth(result.element());
    if (!bias ||
        !require(bias->size() >= n * width && bias->offset() % width == 0,
                 "its bias is too small or misaligned"))
      return false;
  }
  if (matmul.residual() != -1) {
    const fb::Buffer *residual = findBuffer(matmul.residual());
    if (!residual ||
        !require(residual->size() >= findBuffer(result.buffer())->size() &&
                     residual->offset() % getByteWidth(result.element()) == 0,
                 "its residual is too small or misaligned"))
      return false;
  }
  fb::ElementType operand = matmul.lhs()->element();
  bool widens = result.element() == fb::ElementType::F32 &&
                operand != fb::ElementType::F64;
  bool agrees = isFloat(operand)
                    ? result.element() == operand || widens
                    : operand == fb::ElementType::I8 &&
                          result.element() == fb::ElementType::I32 &&
                          matmul.bias() == -1 && matmul.residual() == -1 &&
                          matmul.activation() == fb::Activation::None;
  return require(matmul.rhs()->element() == operand && agrees,
                 "its element types do not agree") &&
         require(matmul.activation() <= fb::Activation::MAX,
                 "its activation is unknown") &&
         require(result.column_stride() == 1, "its result is not row-major");
}

static bool areSizes(Shape sizes, size_t count, int64_t least) {
  return sizes.size() == count && std::ranges::all_of(sizes, [&](int64_t size) {
           return size >= least && size <= INT32_MAX;
         });
}

bool Validator::checkView(const fb::View &tensor, fb::ElementType element,
                          size_t rank, int64_t packed) {
  const fb::Buffer *buffer = findBuffer(tensor.buffer());
  if (!buffer ||
      !require(isFloat(element) && element != fb::ElementType::F64,
               "its element type is not one that it takes") ||
      !require(isAligned(tensor.shape()) && isAligned(tensor.strides()) &&
                   areSizes(view(tensor.shape()), rank, 1) &&
                   tensor.strides()->size() == rank && tensor.offset() >= 0 &&
                   std::ranges::min(view(tensor.strides())) >= 0,
               "a view has a bad shape, offset or stride"))
    return false;
  size_t width = getByteWidth(element);
  __int128 last = tensor.offset();
  for (size_t dim = 0; dim < rank; ++dim)
    last += __int128(tensor.strides()->Get(dim)) *
            ((packed && dim == 2 ? packed : tensor.shape()->Get(dim)) - 1);
  return require(buffer->offset() % width == 0, "a view is misaligned") &&
         require(last < __int128(buffer->size() / width),
                 "a view ends beyond its buffer");
}

bool Validator::checkIntegers(int64_t index, int64_t count) {
  const fb::Buffer *buffer = findBuffer(index);
  return buffer && require(buffer->size() >= count * sizeof(int32_t) &&
                               buffer->offset() % sizeof(int32_t) == 0,
                           "its lengths are too few or misaligned");
}

bool Validator::checkAttention(const fb::AttentionNode &attention) {
  int64_t packed = attention.packed();
  if (!require(areSizes(std::array{packed}, 1, 0) &&
                   view(attention.offsets()).size() == (packed ? 4 : 0),
               "it is packed wrongly") ||
      (attention.bias() &&
       !checkView(*attention.bias(), attention.element(), 4)))
    return false;
  for (const fb::View *tensor : {attention.query(), attention.key(),
                                 attention.value(), attention.result()})
    if (!checkView(*tensor, attention.element(), 4, packed))
      return false;
  Shape q = view(attention.query()->shape()),
        k = view(attention.key()->shape());
  int64_t width = attention.value()->shape()->Get(3);
  auto has = [](const fb::View *tensor, std::array<int64_t, 4> shape) {
    return !tensor || std::ranges::equal(view(tensor->shape()), shape);
  };
  if (packed || attention.query_lengths() != -1 ||
      attention.key_lengths() != -1)
    for (int32_t lengths : {attention.query_lengths(), attention.key_lengths()})
      if (!checkIntegers(lengths, q[0]))
        return false;
  for (uint32_t offsets : view(attention.offsets()))
    if (!checkIntegers(offsets, q[0] + 1))
      return false;
  return (attention.workspace() == -1 || findBuffer(attention.workspace())) &&
         require(
             areSizes(std::array{attention.behind(), attention.ahead()}, 2, -1),
             "its band is out of range") &&
         require(q[1] % k[1] == 0 &&
                     has(attention.key(), {q[0], k[1], k[2], q[3]}) &&
                     has(attention.value(), {q[0], k[1], k[2], width}) &&
                     has(attention.result(), {q[0], q[1], q[2], width}) &&
                     has(attention.bias(), {q[0], q[1], q[2], k[2]}),
                 "its shapes do not agree");
}

bool Validator::checkConvolution(const fb::ConvolutionNode &convolution) {
  size_t rank = convolution.strides()->size();
  if (!require(isAligned(convolution.strides()) &&
                   isAligned(convolution.padding()) &&
                   isAligned(convolution.dilations()) &&
                   (rank == 2 || rank == 3) &&
                   areSizes(view(convolution.strides()), rank, 1) &&
                   areSizes(view(convolution.padding()), rank, 0) &&
                   areSizes(view(convolution.dilations()), rank, 1),
               "its strides, padding or dilations are out of range"))
    return false;
  const fb::View *bias = convolution.bias(), *residual = convolution.residual();
  for (const fb::View *tensor : {convolution.input(), convolution.filter(),
                                 convolution.result(), bias, residual})
    if (tensor && !checkView(*tensor, convolution.element(), rank + 2))
      return false;
  Shape result = view(convolution.result()->shape()), windows = result,
        source = view(convolution.input()->shape()),
        filter = view(convolution.filter()->shape());
  if (convolution.transposed())
    std::swap(source, windows);
  return (convolution.workspace() == -1 ||
          findBuffer(convolution.workspace())) &&
         require(source[0] == windows[0] && filter[0] == windows[1] &&
                     source[1] % filter[1] == 0 &&
                     filter[0] % (source[1] / filter[1]) == 0 &&
                     (!bias || bias->shape()->Get(1) == result[1]) &&
                     (!residual ||
                      std::ranges::equal(view(residual->shape()), result)),
                 "its shapes do not agree");
}

bool Validator::checkOutside(const fb::OutsideNode &node) {
  auto checkTensor = [&](const fb::OutsideTensor &tensor, uint32_t) {
    const fb::Buffer *buffer = findBuffer(tensor.buffer());
    return buffer && checkType(*tensor.type()) &&
           require(getByteSize(*tensor.type()) <= buffer->size(),
                   "it ends beyond its buffer");
  };
  if (!checkEach("input", node.inputs(), checkTensor) ||
      !checkEach("result", node.results(), checkTensor))
    return false;
  const fb::PtxKernel *kernel = node.kernel();
  if (!kernel)
    return true;
  int64_t numTensors =
      int64_t(Items(node.inputs()).size()) + Items(node.results()).size();
  return require(program.code()->machine() == fb::Machine::CUDA &&
                     kernel->grid()->size() == 3 &&
                     isAligned(kernel->arguments()),
                 "its kernel cannot be launched") &&
         checkEach("argument", kernel->arguments(), [&](auto &argument, auto) {
           return require(argument.tensor() >= -1 &&
                              argument.tensor() < numTensors,
                          "its tensor does not exist");
         });
}

bool Validator::checkConditional(const fb::ConditionalNode &node,
                                 uint32_t graph) {
  auto bodies = view(node.bodies());
  for (uint32_t body : bodies) {
    if (!require(body > graph && body < depths.size() && depths[body] == 0,
                 "a body is not a later graph of its own"))
      return false;
    depths[body] = depths[graph] + 1;
  }
  size_t wanted = node.kind() == fb::ConditionalKind::IfElse ? 2 : 1;
  return require(node.kind() <= fb::ConditionalKind::MAX, "unknown kind") &&
         require(node.kind() == fb::ConditionalKind::Switch
                     ? !bodies.empty()
                     : bodies.size() == wanted,
                 "it has the wrong number of bodies") &&
         require(node.handle() < entry->handle_count() &&
                     readHandles.insert(node.handle()).second,
                 "it has no handle of its own");
}

std::optional<std::string> monograph::findProgramError(Bytes program) {
  const char *malformed = "its FlatBuffer is malformed";
  if (program.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return malformed;
  // Tables that are shared would otherwise let a small file take long to check.
  flatbuffers::Verifier verifier(program.data(), program.size(),
                                 /*_max_depth=*/16,
                                 /*_max_tables=*/program.size() / 4);
  if (!fb::VerifyProgramBuffer(verifier))
    return malformed;
  Validator validator(*fb::GetProgram(program.data()));
  if (validator.checkProgram())
    return std::nullopt;
  return validator.error;
}
