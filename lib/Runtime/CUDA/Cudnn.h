//===- Cudnn.h - Attention and convolution by cuDNN -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_CUDNN_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_CUDNN_H

#include "LibraryCall.h"

namespace monograph::runtime::cuda {

/// Says whether a recent enough cuDNN can be opened.
bool hasCudnn();

/// Takes an attention node or a convolution node.
std::unique_ptr<LibraryCall>
makeCudnnCall(Context &context, const fb::Entry &entry, const fb::Node &node);

/// What to do about a node that cuDNN cannot serve.
inline constexpr const char *cudnnAdvice =
    "compile the program with --no-cudnn, or with cudnn=False in Python";

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_CUDNN_H
