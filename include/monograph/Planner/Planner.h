//===- Planner.h - Offsets for buffers in one arena -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PLANNER_PLANNER_H
#define MONOGRAPH_PLANNER_PLANNER_H

#include "monograph/Planner/Buffer.h"

#include <chrono>
#include <functional>
#include <optional>
#include <span>

namespace monograph::planner {

/// A place for each buffer.
struct Plan {
  std::vector<int64_t> offsets;
  /// The size of the arena.
  int64_t size = 0;
  /// The most bytes that are live at once.
  int64_t lowerBound = 0;
  /// No smaller arena exists. Alignment, or a search that ran to its end, can
  /// put this above `lowerBound`. The plan is optimal if it equals `size`.
  int64_t provenBound = 0;
};

struct Options {
  /// Stop at the first plan that fits in this many bytes, or at the proof that
  /// none does.
  std::optional<int64_t> capacity = std::nullopt;
  /// Search for this much processor time. Without it the effort is counted in
  /// steps, and the plan depends on nothing but the buffers.
  std::optional<std::chrono::duration<double>> timeLimit = std::nullopt;
  /// Called with each plan that improves on the last.
  std::function<void(const Plan &)> onProgress = nullptr;
};

/// Places `buffers` in as small an arena as the effort allows. There is always
/// a plan, though it may be over the capacity.
Plan plan(std::span<const Buffer> buffers, const Options &options = {});

} // namespace monograph::planner

#endif // MONOGRAPH_PLANNER_PLANNER_H
