//===- Matmul.cpp - Matrix products by cuBLASLt ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// cuBLASLt's matrices are column-major, and a row-major matrix read that way is
// its transpose. So it is asked for result^T = rhs^T * lhs^T.
//
//===----------------------------------------------------------------------===//

#include "Matmul.h"
#include "monograph/Runtime/Memory.h"

#include <algorithm>
#include <dlfcn.h>
#include <numeric>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static void *findSymbol(const char *name) {
  static void *library =
      openLibrary({"libcublasLt.so.13", "libcublasLt.so.12"});
  if (!library)
    fail(MG_UNAVAILABLE,
         "the program has matrix products, but libcublasLt.so.13 "
         "(or .12) was not found; add its folder to LD_LIBRARY_PATH");
  void *symbol = dlsym(library, name);
  if (!symbol)
    fail(MG_UNAVAILABLE, "cuBLASLt has no ", name);
  return symbol;
}

static void check(cublasStatus_t status, const char *function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? MG_OUT_OF_MEMORY
                                              : MG_INTERNAL_ERROR,
         function, " failed with status ", int(status));
}

#define FIND_LIBRARY(function)                                                 \
  [] {                                                                         \
    static auto *found =                                                       \
        reinterpret_cast<decltype(&function)>(findSymbol(#function));          \
    return found;                                                              \
  }()
#define CALL_LIBRARY(function, ...)                                            \
  ::check(FIND_LIBRARY(function)(__VA_ARGS__), #function)

/// Like the context, a handle is never released.
static cublasLtHandle_t getHandle(const Context &context) {
  static std::mutex mutex;
  static auto *handles = new std::map<CUcontext, cublasLtHandle_t>;
  std::lock_guard lock(mutex);
  cublasLtHandle_t &handle = (*handles)[context.handle];
  if (!handle)
    CALL_LIBRARY(cublasLtCreate, &handle);
  return handle;
}

static cudaDataType getDataType(fb::ElementType element) {
  switch (element) {
  case fb::ElementType::F16:
    return CUDA_R_16F;
  case fb::ElementType::BF16:
    return CUDA_R_16BF;
  case fb::ElementType::F64:
    return CUDA_R_64F;
  case fb::ElementType::I8:
    return CUDA_R_8I;
  case fb::ElementType::I32:
    return CUDA_R_32I;
  default:
    return CUDA_R_32F;
  }
}

template <typename Value>
static void set(cublasLtMatmulDesc_t operation,
                cublasLtMatmulDescAttributes_t attribute, Value value) {
  CALL_LIBRARY(cublasLtMatmulDescSetAttribute, operation, attribute,
               static_cast<const void *>(&value), sizeof(Value));
}

template <typename Value>
static void set(cublasLtMatrixLayout_t layout,
                cublasLtMatrixLayoutAttribute_t attribute, Value value) {
  CALL_LIBRARY(cublasLtMatrixLayoutSetAttribute, layout, attribute, &value,
               sizeof value);
}

template <typename Value>
static void set(cublasLtMatmulPreference_t preference,
                cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
  CALL_LIBRARY(cublasLtMatmulPreferenceSetAttribute, preference, attribute,
               &value, sizeof value);
}

/// Describes `lines` runs of `length` elements, `stride` apart.
static Owned<cublasLtMatrixLayout_t> makeLayout(fb::ElementType element,
                                                int64_t length, int64_t lines,
                                                int64_t stride, int64_t batch,
                                                int64_t batchStride) {
  cublasLtMatrixLayout_t layout;
  CALL_LIBRARY(cublasLtMatrixLayoutCreate, &layout, getDataType(element),
               length, lines, lines == 1 ? length : stride);
  Owned<cublasLtMatrixLayout_t> owned(
      layout, FIND_LIBRARY(cublasLtMatrixLayoutDestroy));
  if (batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t(batch));
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batchStride);
  }
  return owned;
}

static bool isRowMajor(const fb::Matrix &matrix, int64_t rows,
                       int64_t columns) {
  return (matrix.column_stride() == 1 || columns == 1) &&
         (matrix.row_stride() >= columns || rows == 1);
}

static Owned<cublasLtMatrixLayout_t> makeLayout(const fb::Matrix &matrix,
                                                int64_t batch, int64_t rows,
                                                int64_t columns) {
  if (isRowMajor(matrix, rows, columns))
    return makeLayout(matrix.element(), columns, rows, matrix.row_stride(),
                      batch, matrix.batch_stride());
  if ((matrix.row_stride() != 1 && rows != 1) ||
      (matrix.column_stride() < rows && columns != 1))
    fail(MG_INVALID_FILE, "cuBLASLt cannot read a matrix whose rows overlap");
  return makeLayout(matrix.element(), rows, columns, matrix.column_stride(),
                    batch, matrix.batch_stride());
}

Matmul::Matmul(Context &context, const fb::Entry &entry, const fb::Node &source)
    : node(*source.operation_as_MatmulNode()) {
  RelaxedScope scope(context.handle);
  handle = getHandle(context);
  lhs = makeLayout(*node.lhs(), node.batch(), node.m(), node.k());
  rhs = makeLayout(*node.rhs(), node.batch(), node.k(), node.n());
  result = makeLayout(*node.result(), node.batch(), node.m(), node.n());
  addOperands(entry);

  // Not every mix of types and layouts has a kernel with a bias in its
  // epilogue.
  bool hasBias = node.bias() != -1;
  if (!(hasBias && chooseAlgorithm(/*useEpilogue=*/true)) &&
      ((hasBias && node.residual() != -1) ||
       !chooseAlgorithm(/*useEpilogue=*/false)))
    fail(MG_UNAVAILABLE, view(source.location()),
         ": cuBLASLt has no kernel for ", node.batch(), " products of ",
         node.m(), 'x', node.k(), " by ", node.k(), 'x', node.n(), ' ',
         getName(node.lhs()->element()));
}

void Matmul::addOperands(const fb::Entry &entry) {
  Items buffers(entry.buffers());
  for (const fb::Matrix *matrix : {node.lhs(), node.rhs(), node.result()})
    operands.emplace_back(*buffers[matrix->buffer()],
                          matrix->offset() * getByteWidth(matrix->element()));
  if (node.bias() != -1)
    operands.emplace_back(*buffers[node.bias()]);
  if (node.residual() != -1)
    operands.emplace_back(*buffers[node.residual()], operands[Result].offset);
  addWorkspace(entry, node.workspace());
}

uint32_t Matmul::getAlignment(size_t operand, const fb::Matrix &matrix) const {
  int64_t stride = node.batch() > 1 ? matrix.batch_stride() : 0;
  return std::gcd(operands[operand].getAlignment(),
                  stride * getByteWidth(matrix.element()));
}

/// A split sum cannot take its bias as a matrix. And in unaligned rows, it is
/// rounded to the result's type before the bias is added.
bool Matmul::maySplit() const {
  auto isAligned = [](const fb::Matrix *matrix) {
    int64_t stride = std::max(matrix->row_stride(), matrix->column_stride());
    return stride * getByteWidth(matrix->element()) % 16 == 0;
  };
  if (node.bias() == -1 || addsBiasAsMatrix)
    return !addsBiasAsMatrix;
  return getByteWidth(node.result()->element()) > 2 ||
         std::ranges::all_of(std::array{node.lhs(), node.rhs(), node.result()},
                             isAligned);
}

static cublasLtEpilogue_t getEpilogue(fb::Activation activation,
                                      bool addsBias) {
  if (activation == fb::Activation::Relu)
    return addsBias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  if (activation == fb::Activation::TanhGelu)
    return addsBias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return addsBias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

bool Matmul::chooseAlgorithm(bool useEpilogue) {
  std::pair compute(CUBLAS_COMPUTE_32F, CUDA_R_32F);
  if (node.lhs()->element() == fb::ElementType::F64)
    compute = {CUBLAS_COMPUTE_64F, CUDA_R_64F};
  else if (node.lhs()->element() == fb::ElementType::I8)
    compute = {CUBLAS_COMPUTE_32I, CUDA_R_32I};
  cublasLtMatmulDesc_t created;
  CALL_LIBRARY(cublasLtMatmulDescCreate, &created, compute.first,
               compute.second);
  operation.reset(created, FIND_LIBRARY(cublasLtMatmulDescDestroy));
  set(created, CUBLASLT_MATMUL_DESC_TRANSA,
      isRowMajor(*node.rhs(), node.k(), node.n()) ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(created, CUBLASLT_MATMUL_DESC_TRANSB,
      isRowMajor(*node.lhs(), node.m(), node.k()) ? CUBLAS_OP_N : CUBLAS_OP_T);

  addsBiasAsMatrix = node.bias() != -1 && !useEpilogue;
  addend = addsBiasAsMatrix
               ? makeLayout(node.result()->element(), node.n(), node.m(),
                            /*stride=*/0, node.batch(), 0)
               : result;
  uint32_t resultAlignment = getAlignment(Result, *node.result());
  if (node.bias() != -1)
    resultAlignment = std::min(resultAlignment, operands[Bias].getAlignment());
  if (node.residual() != -1)
    resultAlignment =
        std::min(resultAlignment, operands[getResidual()].getAlignment());
  set(created, CUBLASLT_MATMUL_DESC_EPILOGUE,
      getEpilogue(node.activation(), useEpilogue));
  if (useEpilogue) {
    set(created, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
        getDataType(node.result()->element()));
    // The heuristic reads the bias's alignment off its address.
    set(created, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t(resultAlignment));
  }

  cublasLtMatmulPreference_t preference;
  CALL_LIBRARY(cublasLtMatmulPreferenceCreate, &preference);
  Owned<cublasLtMatmulPreference_t> owned(
      preference, FIND_LIBRARY(cublasLtMatmulPreferenceDestroy));
  // The other schemes round partial sums to the result's type.
  set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
      getAlignment(Rhs, *node.rhs()));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
      getAlignment(Lhs, *node.lhs()));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, resultAlignment);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, resultAlignment);

  // Told of a little workspace, the heuristic ranks kernels first that are up
  // to 40 times slower. So it is told of plenty, or else of none.
  for (uint64_t allowance : {uint64_t{32} << 20, uint64_t{0}}) {
    if (allowance != 0 && !maySplit())
      continue;
    set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, allowance);
    std::array<cublasLtMatmulHeuristicResult_t, 4> ranked = {};
    int count = 0;
    if (FIND_LIBRARY(cublasLtMatmulAlgoGetHeuristic)(
            handle, created, rhs.get(), lhs.get(), addend.get(), result.get(),
            preference, ranked.size(), ranked.data(),
            &count) != CUBLAS_STATUS_SUCCESS)
      continue;
    for (const auto &candidate : std::span(ranked).first(count)) {
      algorithm = candidate.algo;
      if (candidate.workspaceSize <= workspaceBytes)
        return true;
    }
  }
  return false;
}

void Matmul::enqueue(Addresses addresses, CUstream stream) {
  std::lock_guard lock(mutex);
  if (node.bias() != -1 && !addsBiasAsMatrix)
    set(operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses[Bias]);

  static constexpr float floats[] = {0, 1};
  static constexpr double doubles[] = {0, 1};
  static constexpr int32_t integers[] = {0, 1};
  auto getScale = [&](bool isOne) -> const void * {
    if (node.lhs()->element() == fb::ElementType::F64)
      return &doubles[isOne];
    if (node.lhs()->element() == fb::ElementType::I8)
      return &integers[isOne];
    return &floats[isOne];
  };
  size_t added = addsBiasAsMatrix        ? size_t(Bias)
                 : node.residual() != -1 ? getResidual()
                                         : size_t(Result);
  CALL_LIBRARY(cublasLtMatmul, handle, operation.get(), getScale(true),
               addresses[Rhs], rhs.get(), addresses[Lhs], lhs.get(),
               getScale(added != Result), addresses[added], addend.get(),
               addresses[Result], result.get(), &algorithm,
               workspaceBytes ? addresses.back() : nullptr, workspaceBytes,
               stream);
}
