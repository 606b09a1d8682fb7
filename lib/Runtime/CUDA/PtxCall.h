//===- PtxCall.h - A kernel that another compiler made ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_PTXCALL_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_PTXCALL_H

#include "LibraryCall.h"

namespace monograph::runtime::cuda {

/// Loads the kernel of an outside op that has one.
std::unique_ptr<LibraryCall>
makePtxCall(Context &context, const fb::Entry &entry, const fb::Node &node);

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_PTXCALL_H
