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
#include <span>

namespace monograph::runtime::cuda {

/// A device's primary context, which is never released.
class Context {
public:
  explicit Context(int index);

  int getAttribute(CUdevice_attribute attribute) const;

  /// Streams that do not wait for the default stream.
  CUstream createStream(bool isUrgent = false) const;
  Owned<CUevent> createEvent(unsigned flags) const;
  Owned<CUgraph> createGraph() const;
  /// Memory that is outside all pools. Dropping it waits for the device.
  Owned<void *> allocate(size_t bytes) const;
  Owned<void *> allocatePinned(size_t bytes) const;

  /// Adds a node that fills 32-bit words.
  CUgraphNode addFill(CUgraph graph, std::span<const CUgraphNode> dependencies,
                      void *to, uint32_t word, size_t words) const;

  /// Returns the graph of what `work` enqueues, and runs nothing.
  Owned<CUgraph> capture(const std::function<void(CUstream)> &work);
  /// Does the same on a stream of the caller's.
  Owned<CUgraph> capture(CUstream stream,
                         const std::function<void(CUstream)> &work) const;

  /// Returns null, and says why, if the device cannot run the image.
  Owned<CUmodule> loadImage(const void *image, std::string &reason) const;
  /// Throws if a block cannot have so much dynamic shared memory.
  CUfunction getFunction(CUmodule module, const char *symbol,
                         uint32_t sharedBytes) const;

  /// Returns a graph that is ready to launch, with nothing left to upload.
  Owned<CUgraphExec> instantiate(CUgraph graph) const;

  CUdevice device;
  CUcontext handle;
  /// For work that must not wait behind a running graph.
  CUstream sideStream;

private:
  CUstream createCaptureStream() const;

  std::mutex captureMutex;
  CUstream captureStream = nullptr;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_CONTEXT_H
