//===- Matmul.h - Matrix products by cuBLASLt -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_MATMUL_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_MATMUL_H

#include "LibraryCall.h"

#include <cublasLt.h>

namespace monograph::runtime::cuda {

/// A node's descriptors and algorithm. They hold for any addresses that a call
/// may give, so the kernels stay the same when those change.
class Matmul : public LibraryCall {
public:
  Matmul(Context &context, const fb::Entry &entry, const fb::Node &node);

  void enqueue(Addresses addresses, CUstream stream) override;

private:
  /// The first operands. Any bias, residual and workspace follow.
  enum : uint8_t { Lhs, Rhs, Result, Bias };

  size_t getResidual() const { return Bias + (node.bias() != -1); }
  void addOperands(const fb::Entry &entry);
  bool maySplit() const;
  bool chooseAlgorithm(bool useEpilogue);
  uint32_t getAlignment(size_t operand, const fb::Matrix &matrix) const;

  const fb::MatmulNode &node;
  cublasLtHandle_t handle;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> lhs, rhs, addend, result;
  cublasLtMatmulAlgo_t algorithm;
  /// Whether the bias is added as a matrix whose rows are all the same.
  bool addsBiasAsMatrix = false;
  /// `operation` holds the address of the bias.
  std::mutex mutex;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_MATMUL_H
