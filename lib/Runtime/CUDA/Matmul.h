//===- Matmul.h - Matrix products by cuBLASLt -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_MATMUL_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_MATMUL_H

#include "Context.h"
#include "monograph/Runtime/Backend.h"

#include <cublasLt.h>

namespace monograph::runtime::cuda {

/// A node's descriptors and algorithm. They hold for any addresses that a call
/// may give, so the kernels stay the same when those change.
class Matmul {
public:
  Matmul(Context &context, const fb::Entry &entry, const fb::Node &node);

  void enqueue(const Slots &slots, Bases bases, CUstream stream);

private:
  bool chooseAlgorithm(bool useEpilogue);
  uint32_t getAlignment(uint32_t buffer, int64_t byteOffset,
                        int64_t byteStride) const;
  uint32_t getAlignment(const fb::Matrix &matrix) const;

  const fb::Entry &entry;
  const fb::MatmulNode &node;
  cublasLtHandle_t handle;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> lhs, rhs, addend, result;
  cublasLtMatmulAlgo_t algorithm;
  /// Whether the bias is added as a matrix whose rows are all the same.
  bool addsBiasAsMatrix = false;
  size_t workspacePadding = 0, workspaceBytes = 0;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_MATMUL_H
