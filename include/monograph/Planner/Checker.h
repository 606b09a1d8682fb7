//===- Checker.h - An independent check of a plan ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PLANNER_CHECKER_H
#define MONOGRAPH_PLANNER_CHECKER_H

#include "monograph/Planner/Buffer.h"

#include <optional>
#include <span>

namespace monograph::planner {

/// What is wrong with a plan.
struct Violation {
  enum class Kind { OutOfBounds, Misaligned, Overlap };

  Kind kind;
  size_t buffer;
  /// For an overlap, the buffer that held the bytes first. Else `buffer`.
  size_t other;
};

/// Checks that each buffer is aligned, lies inside the arena, and shares no
/// byte with another while both are live. Needs one offset for each buffer.
std::optional<Violation> check(std::span<const Buffer> buffers,
                               std::span<const int64_t> offsets,
                               int64_t arenaSize);

} // namespace monograph::planner

#endif // MONOGRAPH_PLANNER_CHECKER_H
