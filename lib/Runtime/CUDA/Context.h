//===- Context.h - What all code on one GPU shares --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_CONTEXT_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_CONTEXT_H

#include "Driver.h"

#include <functional>
#include <mutex>

namespace monograph::runtime::cuda {

/// A device's primary context, which is never released.
class Context {
public:
  explicit Context(int index);

  int getAttribute(CUdevice_attribute attribute) const;

  /// Streams that do not wait for the default stream.
  CUstream createStream(bool isUrgent = false) const;
  Owned<void *> allocatePinned(size_t bytes) const;

  /// Returns the graph of what `work` enqueues, and runs nothing. `work` may
  /// itself call this.
  Owned<CUgraph> capture(const std::function<void(CUstream)> &work);

  /// Returns a graph that is ready to launch, with nothing left to upload.
  Owned<CUgraphExec> instantiate(CUgraph graph) const;

  CUdevice device;
  CUcontext handle;
  /// For work that must not wait behind a running graph.
  CUstream sideStream;

private:
  std::mutex mutex;
  std::vector<CUstream> idleStreams;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_CONTEXT_H
