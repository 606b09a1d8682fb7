//===- LibraryNode.h - A node that a library made ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYNODE_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYNODE_H

#include "Context.h"

#include <optional>
#include <vector>

namespace monograph::runtime::cuda {

/// A copy of all that describes a captured kernel, fill or copy. Making nodes
/// from it keeps child graphs out of bodies, where some drivers get them wrong.
class LibraryNode {
public:
  /// Throws if a conditional body could not hold the node.
  explicit LibraryNode(CUgraphNode node);

  /// Whether the two differ in no more than the values of their `words`.
  bool isLike(const LibraryNode &other) const;
  bool isKernel() const { return type == CU_GRAPH_NODE_TYPE_KERNEL; }

  /// Adds a node with no edges.
  CUgraphNode addTo(CUgraph graph, const Context &context) const;
  /// Changes a node that a like one added. Returns false if the driver cannot.
  bool update(CUgraphExec executable, CUgraphNode node,
              const Context &context) const;

  /// All that may hold an address: a kernel's arguments, or what is filled or
  /// copied.
  std::vector<uint64_t> words;

private:
  void readKernel(CUgraphNode node);

  /// Calls `use` with the driver's description of the kernel.
  template <typename Use>
  auto withKernel(Use use) const;
  CUDA_MEMSET_NODE_PARAMS getFill() const;
  CUDA_MEMCPY3D getCopy() const;

  CUgraphNodeType type;
  CUDA_KERNEL_NODE_PARAMS kernel = {};
  size_t argumentBytes = 0;
  std::vector<std::pair<CUkernelNodeAttrID, CUkernelNodeAttrValue>> attributes;
  CUDA_MEMSET_NODE_PARAMS fill = {};
  std::optional<CUDA_MEMCPY3D> copy;
};

/// Returns a graph's nodes, in an order in which they may run.
std::vector<LibraryNode> readNodes(CUgraph graph);

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYNODE_H
