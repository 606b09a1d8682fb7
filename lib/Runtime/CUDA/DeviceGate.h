//===- DeviceGate.h - Turns on a GPU ----------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_DEVICEGATE_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_DEVICEGATE_H

#include "Context.h"
#include "monograph/Runtime/Backend.h"

#include <atomic>

namespace monograph::runtime::cuda {

/// Nodes of a graph that later nodes must come after.
using Frontier = std::vector<CUgraphNode>;

class DeviceGate : public Gate {
public:
  explicit DeviceGate(Context &context);

  void enter(Stream stream) override;
  void leave(Stream stream) override;
  bool isIdle() override;
  void drain() override;

  bool isShared() const override { return wasCaptured; }

  /// These bracket work in a caller's graph, as `enter` and `leave` do on a
  /// stream. `capture` numbers the graph's capture.
  void enter(CUgraph graph, cuuint64_t capture, Frontier &frontier);
  void leave(CUgraph graph, Frontier &frontier);

private:
  Context &context;
  Owned<CUevent> done;
  std::atomic<bool> wasCaptured = false;
  /// The last capture that passed, and the node with which it left.
  std::optional<cuuint64_t> lastCapture;
  CUgraphNode exit = nullptr;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_DEVICEGATE_H
