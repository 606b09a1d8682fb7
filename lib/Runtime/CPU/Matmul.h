//===- Matmul.h - Matrix products on the CPU --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_MATMUL_H
#define MONOGRAPH_LIB_RUNTIME_CPU_MATMUL_H

#include "monograph/Runtime/Backend.h"

namespace monograph::runtime::cpu {

/// The addresses are those of the node's buffers. `bias` may be null.
void runMatmul(const fb::MatmulNode &node, const char *lhs, const char *rhs,
               const char *bias, char *result);

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_MATMUL_H
