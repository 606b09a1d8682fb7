//===- FirstFit.cpp - Each item in the lowest gap that holds it -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A model's trace has hundreds of millions of conflicting pairs, so they are
// never listed. A segment tree over the sections keeps the bytes that are taken
// as merged ranges, which stay few because a good packing has few holes. A
// lifetime meets O(log n) such sets, and the offset climbs until it is free in
// them all.
//
//===----------------------------------------------------------------------===//

#include "FirstFit.h"

#include <algorithm>

using namespace monograph::planner;

namespace {
/// A set of bytes, as ascending ranges that do not touch.
class ByteSet {
public:
  bool empty() const { return ranges.empty(); }

  void insert(Interval bytes) {
    auto first =
        std::ranges::lower_bound(ranges, bytes.lower, {}, &Interval::upper);
    auto last = first;
    for (; last != ranges.end() && last->lower <= bytes.upper; ++last)
      bytes = {std::min(bytes.lower, last->lower),
               std::max(bytes.upper, last->upper)};
    if (first == last) {
      ranges.insert(first, bytes);
      return;
    }
    *first = bytes;
    ranges.erase(first + 1, last);
  }

  /// The lowest offset from `offset` up at which `item` misses the set.
  int64_t findRoom(const Item &item, int64_t offset, Slice slice) const {
    auto first = std::ranges::upper_bound(ranges, offset, {}, &Interval::upper);
    auto it = first;
    for (; it != ranges.end() && it->lower < offset + item.size; ++it)
      offset = std::max(offset, item.alignUp(it->upper));
    slice.spend(30 + 2 * (it - first));
    return offset;
  }

private:
  std::vector<Interval> ranges;
};

class Occupancy {
public:
  explicit Occupancy(int numSections)
      : root{0, numSections}, nodes(4 * static_cast<size_t>(numSections)) {}

  int64_t place(const Item &item, Slice slice) {
    obstacles.clear();
    for (Span span : item.spans)
      visit(1, root, span, [&](Node &node, bool isCovered) {
        const ByteSet &taken = isCovered ? node.sometimes : node.throughout;
        if (!taken.empty())
          obstacles.push_back(&taken);
      });

    int64_t offset = 0;
    for (size_t i = 0, agreed = 0; agreed < obstacles.size();
         i = (i + 1) % obstacles.size()) {
      int64_t room = obstacles[i]->findRoom(item, offset, slice);
      agreed = room == offset ? agreed + 1 : 1;
      offset = room;
    }

    for (Span span : item.spans)
      visit(1, root, span, [&](Node &node, bool isCovered) {
        node.sometimes.insert({offset, offset + item.size});
        if (isCovered)
          node.throughout.insert({offset, offset + item.size});
      });
    return offset;
  }

private:
  struct Node {
    /// Taken by items that cover this node, but not its parent.
    ByteSet throughout;
    /// Taken by those, and by items that cover only a part of this node.
    ByteSet sometimes;
  };

  /// Calls `fn` on the largest nodes that `span` covers, and those above them.
  template <typename Fn>
  void visit(size_t index, Span extent, Span span, const Fn &fn) {
    bool isCovered = span.contains(extent);
    fn(nodes[index], isCovered);
    if (isCovered)
      return;
    int middle = (extent.begin + extent.end) / 2;
    if (span.begin < middle)
      visit(2 * index, {extent.begin, middle}, span, fn);
    if (middle < span.end)
      visit(2 * index + 1, {middle, extent.end}, span, fn);
  }

  Span root;
  std::vector<Node> nodes;
  std::vector<const ByteSet *> obstacles;
};
} // namespace

std::optional<Placement>
monograph::planner::placeFirstFit(const Packing &packing,
                                  std::span<const int> order, Slice slice) {
  Occupancy occupancy(packing.getNumSections());
  std::vector<int64_t> offsets(order.size());
  for (int index : order) {
    if (slice.isOver())
      return std::nullopt;
    offsets[index] = occupancy.place(packing.items[index], slice);
  }
  return Placement(packing, std::move(offsets));
}
