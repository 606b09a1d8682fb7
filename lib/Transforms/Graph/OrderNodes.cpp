//===- OrderNodes.cpp - Give nodes their edges ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each block is walked in order, keeping for every range of bytes the node that
// last wrote it and those that have read it since. That gives each node the
// nodes that it must follow. Going through these from the latest, one that an
// edge already leads back to needs no edge, which leaves the transitive
// reduction.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Prerequisites.h"

#include "monograph/Transforms/Passes.h"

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

private:
  SmallVector<unsigned> getHazards(NodeOp node);

  SmallVector<Value> tokens;
  /// For each node, the earlier nodes that edges lead back to.
  std::vector<BitVector> ancestors;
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
  unsigned index = tokens.size();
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
  SmallVector<unsigned> hazards = getHazards(node);
  llvm::sort(hazards, std::greater<>());
  BitVector reached(tokens.size());
  SmallVector<Value> after;
  for (unsigned hazard : hazards) {
    if (reached[hazard])
      continue;
    reached.set(hazard);
    reached |= ancestors[hazard];
    after.push_back(tokens[hazard]);
  }
  std::ranges::reverse(after);
  node.getAfterMutable().assign(after);
  tokens.push_back(node.getToken());
  ancestors.push_back(std::move(reached));
}

void OrderNodesPass::runOnOperation() {
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    if (failed(expectNodes(function)))
      return signalPassFailure();
    function.walk([](Block *block) {
      BlockOrderer orderer;
      for (NodeOp node : block->getOps<NodeOp>())
        orderer.addNode(node);
    });
  }
}
