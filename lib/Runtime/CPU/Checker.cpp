//===- Checker.cpp - The CPU's checking mode ------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"
#include "monograph/Runtime/Walker.h"

#include <algorithm>
#include <numeric>

using namespace monograph;
using namespace monograph::runtime::cpu;

static void fillWithPoison(void *memory, size_t bytes) {
  std::fill_n(static_cast<uint8_t *>(memory), bytes, poison);
}

void Checker::startCall(runtime::Bases bases) {
  residents.clear();
  for (uint32_t pool = 0; pool < entry.arena_bytes()->size(); ++pool)
    fillWithPoison(bases[pool], entry.arena_bytes()->Get(pool));
  size_t slot = slots.firstResult;
  for (const fb::Result *result : Items(entry.results()))
    fillWithPoison(bases[slot++], getByteSize(*result->type()));
}

static bool overlap(const fb::Buffer &a, const fb::Buffer &b) {
  return a.index() == b.index() && a.offset() < b.offset() + b.size() &&
         b.offset() < a.offset() + a.size();
}

void Checker::touchBuffers(const fb::Node &node, runtime::Bases bases) {
  // The buffers of a resident loop may take turns with the same bytes. Those
  // that outlive it come last.
  std::vector<const fb::Buffer *> intact;
  for (uint32_t index : runtime::getBuffers(node)) {
    const fb::Buffer *buffer = entry.buffers()->Get(index);
    if (auto found = residents.find({buffer->index(), buffer->offset()});
        found != residents.end() && found->second == index)
      intact.push_back(buffer);
  }

  for (uint32_t index : runtime::getBuffers(node)) {
    const fb::Buffer &buffer = *entry.buffers()->Get(index);
    if (buffer.space() != fb::Space::Arena || buffer.size() == 0)
      continue;
    std::pair begin(buffer.index(), buffer.offset());
    auto first = residents.lower_bound(begin);
    // Residents do not overlap, so only the one before can reach in from below.
    if (first != residents.begin()) {
      const fb::Buffer &below = *entry.buffers()->Get(std::prev(first)->second);
      if (std::pair(below.index(), below.offset() + below.size()) > begin)
        --first;
    }
    residents.erase(first,
                    residents.lower_bound(
                        {buffer.index(), buffer.offset() + buffer.size()}));
    residents[begin] = index;
    if (std::ranges::none_of(intact, [&](const fb::Buffer *other) {
          return overlap(buffer, *other);
        }))
      fillWithPoison(slots.locate(buffer, bases), buffer.size());
  }
}

std::vector<uint32_t> Checker::orderNodes(const fb::Graph &graph) {
  Items nodes(graph.nodes());
  std::vector<std::vector<uint32_t>> dependents(nodes.size());
  std::vector<uint32_t> waitingFor(nodes.size()), ready, order;
  for (uint32_t node = 0; node < nodes.size(); ++node) {
    for (uint32_t dependency : view(nodes[node]->dependencies())) {
      dependents[dependency].push_back(node);
      ++waitingFor[node];
    }
    if (waitingFor[node] == 0)
      ready.push_back(node);
  }

  // Picking evenly would seldom hold a node back behind a long chain. With a
  // priority for each, and the best always first, that is as likely as not.
  std::vector<uint32_t> priorities = orderBlocks(nodes.size());
  bool isEven = random() % 2;
  while (!ready.empty()) {
    auto next = isEven
                    ? ready.begin() + random() % ready.size()
                    : std::min_element(ready.begin(), ready.end(),
                                       [&](uint32_t a, uint32_t b) {
                                         return priorities[a] < priorities[b];
                                       });
    order.push_back(*next);
    ready.erase(next);
    for (uint32_t dependent : dependents[order.back()])
      if (--waitingFor[dependent] == 0)
        ready.push_back(dependent);
  }
  return order;
}

std::vector<uint32_t> Checker::orderBlocks(uint32_t count) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}
