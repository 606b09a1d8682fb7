//===- Buffer.h - What the planner places -----------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PLANNER_BUFFER_H
#define MONOGRAPH_PLANNER_BUFFER_H

#include <compare>
#include <cstdint>
#include <vector>

namespace monograph::planner {

/// The times from `lower` up to, but not including, `upper`.
struct Interval {
  int64_t lower = 0;
  int64_t upper = 0;

  friend auto operator<=>(const Interval &, const Interval &) = default;
};

/// A run of bytes that needs a place in an arena. Two buffers may share bytes
/// unless they are live at one time.
///
/// Control flow maps onto this one line of time. Arms that exclude each other
/// take turns, and a buffer that dies early in one arm, but is needed by the
/// next, has a gap in its lifetime. A buffer that crosses a loop's back edge is
/// live for the whole loop. Nodes that must run at once share a time.
struct Buffer {
  /// Ascending and disjoint.
  std::vector<Interval> lifetime;
  int64_t size = 0;
  /// The offset is a multiple of this positive number.
  int64_t alignment = 1;
};

/// The sizes and alignments of one problem add up to no more than this, which
/// keeps the planner's arithmetic from overflowing.
inline constexpr int64_t maxTotalBytes = int64_t{1} << 61;

} // namespace monograph::planner

#endif // MONOGRAPH_PLANNER_BUFFER_H
