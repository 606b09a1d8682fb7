//===- GraphQueue.h - The steps of calls as nodes ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_GRAPHQUEUE_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_GRAPHQUEUE_H

#include "DeviceGate.h"

namespace monograph::runtime::cuda {

/// Fills in a CUDA_MEMCPY2D or a CUDA_MEMCPY3D.
template <typename Copy>
void describeRows(Copy &copy, Rows to, Rows from, size_t width, size_t height) {
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = toDevicePointer(from.first);
  copy.srcPitch = height == 1 ? 0 : from.pitch;
  copy.dstDevice = toDevicePointer(to.first);
  copy.dstPitch = height == 1 ? 0 : to.pitch;
  copy.WidthInBytes = width;
  copy.Height = height;
}

/// Adds steps to a graph, one after another, without opening a capture.
class GraphQueue : public Queue {
public:
  GraphQueue(Context &context, CUgraph graph, Frontier frontier = {})
      : context(context), graph(graph), frontier(std::move(frontier)) {}

  void copyRows(Rows to, Rows from, size_t width, size_t height) override;
  void fill(void *to, uint32_t word, size_t words) override;
  void call(Executable &executable, Bases bases) override;

  Context &context;
  CUgraph graph;
  Frontier frontier;
};

/// Work as a graph of our own, ready to launch.
class OwnGraph {
public:
  OwnGraph(Context &context, const std::function<void(GraphQueue &)> &work);

  CUgraphExec getExecutable() const { return executable.get(); }
  void launch(Stream stream) const;

private:
  CUcontext context;
  Owned<CUgraph> graph;
  Owned<CUgraphExec> executable;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_GRAPHQUEUE_H
