//===- Packing.h - The problem in the form that solvers take ----*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_PACKING_H
#define MONOGRAPH_LIB_PLANNER_PACKING_H

#include "monograph/Planner/Buffer.h"

#include <algorithm>
#include <span>

namespace monograph::planner {

/// The sections from `begin` up to, but not including, `end`.
struct Span {
  int begin;
  int end;

  int getLength() const { return end - begin; }
  bool contains(Span other) const {
    return begin <= other.begin && other.end <= end;
  }
  bool overlaps(Span other) const {
    return begin < other.end && other.begin < end;
  }

  friend auto operator<=>(const Span &, const Span &) = default;
};

inline int64_t roundUp(int64_t value, int64_t unit) {
  return unit == 1 ? value : (value + unit - 1) / unit * unit;
}

/// A buffer that takes up room.
struct Item {
  /// Ascending, disjoint and not empty.
  std::vector<Span> spans;
  int64_t size;
  int64_t alignment;
  /// The index of the buffer that this stands for.
  size_t buffer;

  /// From the first section to the last, with any gaps.
  Span getHull() const { return {spans.front().begin, spans.back().end}; }

  /// The lowest offset at or above `floor` that the item may have.
  int64_t alignUp(int64_t floor) const { return roundUp(floor, alignment); }

  bool isLiveIn(Span sections) const {
    return std::ranges::any_of(
        spans, [&](Span span) { return span.overlaps(sections); });
  }
  bool isLiveIn(int section) const { return isLiveIn({section, section + 1}); }

  /// Returns true if the two are live at one time.
  bool meets(const Item &other) const {
    return std::ranges::any_of(other.spans,
                               [&](Span span) { return isLiveIn(span); });
  }

  friend auto operator<=>(const Item &, const Item &) = default;
};

/// Buffers over *sections*: the stretches of time between a birth and the next
/// death. Whatever is live at another time is live in some section too, so the
/// sections alone decide which buffers conflict.
struct Packing {
  explicit Packing(std::span<const Buffer> buffers);

  int getNumItems() const { return static_cast<int>(items.size()); }
  int getNumSections() const { return static_cast<int>(load.size()); }

  /// Returns the room that an item of this size takes from those above it.
  int64_t pad(int64_t size) const { return roundUp(size, grain); }

  /// Sorted, so that the order of the buffers has no effect on the plan.
  std::vector<Item> items;
  /// The bytes that are live in each section.
  std::vector<int64_t> load;
  /// Divides every alignment, and so every offset.
  int64_t grain = 0;
};

/// An offset for each item of a packing.
struct Placement {
  Placement(const Packing &packing, std::vector<int64_t> offsets);

  std::vector<int64_t> offsets;
  int64_t height = 0;
};

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_PACKING_H
