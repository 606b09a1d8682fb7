//===- CudnnAbsent.cpp - A runtime that was built without cuDNN -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cudnn.h"

using namespace monograph;
using namespace monograph::runtime;

bool cuda::hasCudnn() { return false; }

std::unique_ptr<cuda::LibraryCall>
cuda::makeCudnnCall(Context &, const fb::Entry &, const fb::Node &node) {
  fail(MG_UNAVAILABLE, view(node.location()),
       ": the program needs cuDNN, but this runtime was built without it; ",
       cudnnAdvice);
}
