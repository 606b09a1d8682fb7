//===- Skyline.cpp - Items from the bottom of the arena up ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This is the best-fit rule for strip packing, for rectangles that cannot move
// in time. The skyline is the height that is used in each section, and a valley
// is a level stretch of it between higher ones. A valley that holds no item is
// given up: it rises to its lower neighbor.
//
//===----------------------------------------------------------------------===//

#include "Skyline.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

using namespace monograph::planner;

static constexpr int none = std::numeric_limits<int>::max();

namespace {
/// The items that have no place yet, known by their rank in the order. They are
/// the leaves of a k-d tree over their first and last sections.
class WaitingItems {
public:
  explicit WaitingItems(std::span<const Span> hulls)
      : numLeaves(std::bit_ceil(hulls.size())), nodes(2 * numLeaves),
        leafOf(hulls.size()) {
    std::vector<Node> leaves;
    leaves.reserve(hulls.size());
    for (Span hull : hulls)
      leaves.push_back({static_cast<int>(leaves.size()), hull, hull});
    build(1, leaves, &Span::begin, &Span::end);
  }

  /// Returns the first item that lies within `valley`, or `none`.
  int findFirst(Span valley) const { return findFirst(1, valley, none); }

  void erase(int rank) {
    nodes[leafOf[rank]] = Node();
    for (size_t index = leafOf[rank] / 2; index > 0; index /= 2)
      update(index);
  }

private:
  struct Node {
    int firstRank = none;
    /// The earliest begin and the latest end of the items below.
    Span outer = {none, 0};
    /// Their latest begin and earliest end.
    Span inner = {0, none};
  };

  void build(size_t index, std::span<Node> leaves, int Span::*axis,
             int Span::*nextAxis) {
    if (leaves.empty())
      return;
    if (index >= numLeaves) {
      nodes[index] = leaves.front();
      leafOf[leaves.front().firstRank] = index;
      return;
    }
    size_t half = leaves.size() / 2;
    std::ranges::nth_element(
        leaves, leaves.begin() + half, {},
        [&](const Node &leaf) { return leaf.outer.*axis; });
    build(2 * index, leaves.first(half), nextAxis, axis);
    build(2 * index + 1, leaves.subspan(half), nextAxis, axis);
    update(index);
  }

  void update(size_t index) {
    const Node &a = nodes[2 * index];
    const Node &b = nodes[2 * index + 1];
    nodes[index] = {std::min(a.firstRank, b.firstRank),
                    {std::min(a.outer.begin, b.outer.begin),
                     std::max(a.outer.end, b.outer.end)},
                    {std::max(a.inner.begin, b.inner.begin),
                     std::min(a.inner.end, b.inner.end)}};
  }

  int findFirst(size_t index, Span valley, int best) const {
    const Node &node = nodes[index];
    if (node.firstRank >= best || !valley.contains(node.inner))
      return best;
    if (valley.contains(node.outer))
      return node.firstRank;
    size_t likelier =
        2 * index + (nodes[2 * index].firstRank != node.firstRank);
    return findFirst(likelier ^ 1, valley, findFirst(likelier, valley, best));
  }

  size_t numLeaves;
  std::vector<Node> nodes;
  std::vector<size_t> leafOf;
};

/// Level stretches, of which one is in hand. The others are on two stacks.
class Skyline {
public:
  struct Stretch {
    Span span;
    int64_t height;
  };

  explicit Skyline(int numSections)
      : left{{{}, wall}}, right{{{}, wall}}, current{{0, numSections}, 0} {}

  /// Walks downhill to a valley.
  Stretch findValley() {
    while (true) {
      if (left.back().height == current.height)
        current.span.begin = pop(left).span.begin;
      else if (right.back().height == current.height)
        current.span.end = pop(right).span.end;
      else if (left.back().height < current.height)
        right.push_back(std::exchange(current, pop(left)));
      else if (right.back().height < current.height)
        left.push_back(std::exchange(current, pop(right)));
      else
        return current;
    }
  }

  void giveUpValley() {
    current.height = std::min(left.back().height, right.back().height);
  }

  /// Raises a part of the valley.
  void raise(Span span, int64_t height) {
    if (current.span.begin < span.begin)
      left.push_back({{current.span.begin, span.begin}, current.height});
    if (span.end < current.span.end)
      right.push_back({{span.end, current.span.end}, current.height});
    current = {span, height};
  }

private:
  static constexpr int64_t wall = std::numeric_limits<int64_t>::max();

  static Stretch pop(std::vector<Stretch> &stack) {
    Stretch top = stack.back();
    stack.pop_back();
    return top;
  }

  std::vector<Stretch> left;
  std::vector<Stretch> right;
  Stretch current;
};
} // namespace

Placement monograph::planner::placeOnSkyline(const Packing &packing,
                                             std::span<const int> order) {
  std::vector<Span> hulls;
  for (int index : order)
    hulls.push_back(packing.items[index].getHull());
  WaitingItems waiting(hulls);
  Skyline skyline(packing.getNumSections());

  std::vector<int64_t> offsets(order.size());
  for (size_t numPlaced = 0; numPlaced < order.size();) {
    Skyline::Stretch valley = skyline.findValley();
    int rank = waiting.findFirst(valley.span);
    if (rank == none) {
      skyline.giveUpValley();
      continue;
    }
    const Item &item = packing.items[order[rank]];
    int64_t offset = offsets[order[rank]] = item.alignUp(valley.height);
    skyline.raise(hulls[rank], offset + item.size);
    waiting.erase(rank);
    ++numPlaced;
  }
  return {packing, std::move(offsets)};
}
