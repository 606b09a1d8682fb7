//===- Library.h - Library work on the host ---------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_LIBRARY_H
#define MONOGRAPH_LIB_RUNTIME_CPU_LIBRARY_H

#include "monograph/Runtime/Backend.h"

namespace monograph::runtime::cpu {

/// Returns the address of one of the entry's buffers.
using Locate = std::function<char *(uint32_t buffer)>;

void runMatmul(const fb::MatmulNode &node, const Locate &locate);

/// These are the plain definitions, for programs that were shaped for a GPU.
void runAttention(const fb::AttentionNode &node, const Locate &locate);
void runConvolution(const fb::ConvolutionNode &node, const Locate &locate);

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_LIBRARY_H
