//===- GraphBuilder.h - An entry's nodes in a CUDA graph --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_GRAPHBUILDER_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_GRAPHBUILDER_H

#include "DeviceModule.h"

namespace monograph::runtime::cuda {

/// Adds one call of an entry to a graph, and later moves it to other addresses.
class GraphBuilder {
public:
  /// The call's nodes come after `dependencies`.
  GraphBuilder(EntryCode &code, Bases bases, CUgraph graph,
               std::span<const CUgraphNode> dependencies);

  /// What later work must come after.
  const std::vector<CUgraphNode> &getLeaves() const { return leaves; }

  bool isAt(Bases addresses) const {
    return std::equal(bases.begin(), bases.end(), addresses.begin());
  }

  /// Updates the nodes whose addresses differ. Returns false if the graph must
  /// be built again instead.
  bool update(CUgraphExec executable, Bases bases);

private:
  /// The nodes of a kernel or of a library call.
  struct Site {
    const fb::Node *source;
    std::vector<CUgraphNode> nodes;
    /// What a library call's nodes were made from.
    std::vector<LibraryNode> library;
  };

  void addConditionals();
  std::vector<CUgraphNode> addNodes(uint32_t graph,
                                    std::vector<CUgraphNode> roots);
  const std::vector<CUgraphNode> &addSite(CUgraph graph, const fb::Node &node);
  std::vector<LibraryNode> getLibraryNodes(const fb::Node &node) const;
  bool updateSite(CUgraphExec executable, const Site &site);

  EntryCode &code;
  std::vector<void *> bases;
  std::vector<CUgraph> graphs;
  std::vector<cuuint64_t> handles;
  /// The node that reads each handle.
  std::vector<CUgraphNode> conditionals;
  std::vector<Site> sites;
  /// For each slot, the sites that hold an address in it.
  std::vector<std::vector<size_t>> users;
  std::vector<CUgraphNode> leaves;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_GRAPHBUILDER_H
