//===- LibraryCall.h - A library's captured nodes ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYCALL_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYCALL_H

#include "Context.h"

#include <span>
#include <vector>

namespace monograph::runtime::cuda {

/// The nodes that one call of a library makes, in an order in which they may
/// run. They are captured into a graph of their own and copied from there. That
/// keeps child graphs out of bodies, where some drivers get them wrong, and
/// tells which nodes to update when the call is captured again with other
/// addresses.
class LibraryCall {
public:
  LibraryCall(Context &context, const std::function<void(CUstream)> &call);

  /// Adds a copy of each node to `target`, with no edges.
  std::vector<CUgraphNode> copyTo(CUgraph target) const;

  /// Gives `copies`, made from an earlier capture, the parameters of this one.
  /// Returns false if they differ in more than that.
  bool update(CUgraphExec executable,
              std::span<const CUgraphNode> copies) const;

private:
  Context &context;
  Owned<CUgraph> graph;
  std::vector<CUgraphNode> nodes;
};

CUgraphNodeType getType(CUgraphNode node);

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYCALL_H
