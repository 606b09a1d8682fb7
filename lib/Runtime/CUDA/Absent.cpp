//===- Absent.cpp - The back end without the toolkit ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Backend.h"

using namespace monograph::runtime;

int cuda::countDevices() { return 0; }

std::unique_ptr<Backend> cuda::openDevice(int) {
  fail(MG_UNAVAILABLE,
       "no GPU can be used: this runtime was built without the CUDA toolkit");
}
