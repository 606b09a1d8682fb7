//===- OrderNodes.cpp - Give nodes their edges ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each block is walked in order, keeping for every range of bytes the node that
// last wrote it and those that have read it since. That gives each node the
// nodes that it must follow. One that another of these leads back to needs no
// edge, which leaves the transitive reduction. Ancestors are found for a batch
// of nodes at a time, so that memory stays linear.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Prerequisites.h"

#include "monograph/Transforms/Passes.h"

#include <bitset>
#include <map>

namespace monograph {
#define GEN_PASS_DEF_ORDERNODES
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
/// The latest accesses to each byte of an arena, or to one other resource.
class AccessHistory {
public:
  /// Records an access by `node`, and appends the nodes that it must follow.
  void add(unsigned node, int64_t begin, int64_t end, bool isWrite,
           SmallVectorImpl<unsigned> &hazards);

private:
  struct Accessors {
    std::optional<unsigned> writer;
    SmallVector<unsigned, 2> readers;
  };
  /// Each range runs from its key to the next.
  using Ranges = std::map<int64_t, Accessors>;

  Ranges::iterator splitAt(int64_t offset) {
    return ranges
        .try_emplace(offset, std::prev(ranges.upper_bound(offset))->second)
        .first;
  }

  Ranges ranges = {{0, {}}};
};

class BlockOrderer {
public:
  void addNode(NodeOp node);
  void setEdges();

private:
  SmallVector<unsigned> getHazards(NodeOp node);
  /// Drops those from the batch that starts at `first` to nodes up to `last`.
  void dropImpliedEdges(unsigned first, unsigned last);

  static constexpr unsigned batchSize = 1024;

  SmallVector<NodeOp> nodes;
  /// For each node, the earlier nodes that it follows.
  SmallVector<SmallVector<unsigned>> edges;
  /// For each batch of nodes, the last node that follows one of them.
  SmallVector<unsigned> lastFollowers;
  DenseMap<StringRef, AccessHistory> arenas;
  DenseMap<ResourceId, AccessHistory> others;
};

struct OrderNodesPass : monograph::impl::OrderNodesBase<OrderNodesPass> {
  void runOnOperation() override;
};
} // namespace

void AccessHistory::add(unsigned node, int64_t begin, int64_t end, bool isWrite,
                        SmallVectorImpl<unsigned> &hazards) {
  if (begin == end)
    return;
  auto first = splitAt(begin), last = splitAt(end);
  for (auto &[offset, accessors] : llvm::make_range(first, last)) {
    if (accessors.writer)
      hazards.push_back(*accessors.writer);
    if (isWrite)
      hazards.append(accessors.readers);
    else
      accessors.readers.push_back(node);
  }
  if (isWrite) {
    first->second = {node, {}};
    ranges.erase(std::next(first), last);
  }
}

SmallVector<unsigned> BlockOrderer::getHazards(NodeOp node) {
  unsigned index = nodes.size();
  SmallVector<unsigned> hazards;
  for (auto [resource, value, isWrite] : getAccesses(node)) {
    auto alloc = value ? value.getDefiningOp<AllocOp>() : nullptr;
    if (!alloc || !alloc.getOffset()) {
      others[resource].add(index, 0, 1, isWrite, hazards);
      continue;
    }
    int64_t offset = *alloc.getOffset();
    arenas[alloc.getPoolName()].add(
        index, offset, offset + getByteSize(value.getType()), isWrite, hazards);
  }
  // The bodies of a conditional node may reuse bytes among themselves.
  llvm::erase(hazards, index);
  return hazards;
}

void BlockOrderer::addNode(NodeOp node) {
  SmallVector<unsigned> earlier = getHazards(node);
  llvm::sort(earlier);
  earlier.erase(llvm::unique(earlier), earlier.end());
  for (unsigned source : earlier)
    lastFollowers[source / batchSize] = nodes.size();
  edges.push_back(std::move(earlier));
  nodes.push_back(node);
  lastFollowers.resize(llvm::divideCeil(nodes.size(), batchSize));
}

void BlockOrderer::dropImpliedEdges(unsigned first, unsigned last) {
  std::vector<std::bitset<batchSize>> ancestors(last - first + 1);
  for (auto [index, reached] : llvm::enumerate(ancestors)) {
    SmallVector<unsigned> &sources = edges[first + index];
    for (unsigned source : sources)
      if (source >= first)
        reached |= ancestors[source - first];
    llvm::erase_if(sources, [&](unsigned source) {
      if (source < first || source - first >= batchSize)
        return false;
      bool isImplied = reached[source - first];
      reached.set(source - first);
      return isImplied;
    });
  }
}

void BlockOrderer::setEdges() {
  for (auto [batch, last] : llvm::enumerate(lastFollowers))
    if (last != 0)
      dropImpliedEdges(batch * batchSize, last);
  for (auto [node, sources] : llvm::zip_equal(nodes, edges))
    node.getAfterMutable().assign(
        llvm::map_to_vector(sources, [&](unsigned source) -> Value {
          return nodes[source].getToken();
        }));
}

void OrderNodesPass::runOnOperation() {
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    if (failed(expectNodes(function)))
      return signalPassFailure();
    function.walk([](Block *block) {
      BlockOrderer orderer;
      for (NodeOp node : block->getOps<NodeOp>())
        orderer.addNode(node);
      orderer.setEdges();
    });
  }
}
