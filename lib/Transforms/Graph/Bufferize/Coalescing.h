//===- Coalescing.h - Which tensors share a buffer --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_COALESCING_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_COALESCING_H

#include "CopyInsertion.h"

namespace monograph {

/// Maps each tensor of a function to the number of its buffer.
using BufferNumbers = llvm::DenseMap<mlir::Value, unsigned>;

/// Puts the source and the result of as many copies as it can in one buffer.
llvm::FailureOr<BufferNumbers> coalesce(mlir::func::FuncOp function,
                                        llvm::ArrayRef<FixedBuffer> fixed,
                                        const CopyPlan &plan,
                                        KernelAliasing &aliasing);

/// Returns the tensor that `tensor` is a copy of, or else `tensor`.
mlir::Value getOriginal(mlir::Value tensor);

/// Returns the pool that the op which makes `tensor` names for it, if any.
mlir::FlatSymbolRefAttr getTensorPool(mlir::Value tensor);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_COALESCING_H
