//===- OutsideCaptures.h - Outside ops as nodes -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_OUTSIDECAPTURES_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_OUTSIDECAPTURES_H

#include "LibraryCall.h"
#include "LibraryNode.h"
#include "monograph/Runtime/Outside.h"

namespace monograph::runtime::cuda {

/// The nodes of the ops that the host supplies to one instance's entry.
class OutsideCaptures {
public:
  OutsideCaptures(Context &context, const OutsideOps &ops);

  /// Captures the op, unless that has been done at these addresses.
  const std::vector<LibraryNode> &
  getNodes(const fb::Node &node, const std::vector<char *> &addresses);

private:
  struct Capture {
    std::shared_ptr<void> temporaries;
    /// NCCL keeps what its kernels need for as long as this lasts.
    Owned<CUgraph> graph;
    std::vector<LibraryNode> nodes;
  };

  Context &context;
  const OutsideOps &ops;
  uint64_t number;
  /// No other has its handle, to which a library may tie a workspace.
  Owned<CUstream> stream;
  /// None is ever dropped, since a graph of the caller's may hold its nodes.
  std::map<std::pair<const fb::Node *, std::vector<char *>>, Capture> captures;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_OUTSIDECAPTURES_H
