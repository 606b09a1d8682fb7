//===- Range.h - A named range for NVIDIA's profilers -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_RANGE_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_RANGE_H

#include <nvtx3/nvToolsExt.h>

namespace monograph::runtime::cuda {

/// With no profiler attached, it costs two tests of a pointer.
class Range {
public:
  explicit Range(const char *name) { nvtxRangePushA(name); }
  Range(const Range &) = delete;
  ~Range() { nvtxRangePop(); }
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_RANGE_H
