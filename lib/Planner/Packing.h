//===- Packing.h - The problem in the form that solvers take ----*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_PACKING_H
#define MONOGRAPH_LIB_PLANNER_PACKING_H

#include "monograph/Planner/Buffer.h"

#include <span>

namespace monograph::planner {

/// The sections from `begin` up to, but not including, `end`.
struct Span {
  int begin;
  int end;

  friend auto operator<=>(const Span &, const Span &) = default;
};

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
  int64_t alignUp(int64_t floor) const {
    return alignment == 1 ? floor
                          : (floor + alignment - 1) / alignment * alignment;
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

  /// Sorted, so that the order of the buffers has no effect on the plan.
  std::vector<Item> items;
  /// The bytes that are live in each section.
  std::vector<int64_t> load;
};

/// An offset for each item of a packing.
struct Placement {
  std::vector<int64_t> offsets;
  int64_t height = 0;
};

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_PACKING_H
