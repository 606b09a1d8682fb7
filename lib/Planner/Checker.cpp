//===- Checker.cpp - An independent check of a plan -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Replays the plan in order of time, keeping the live buffers sorted by offset.
// They are disjoint, so a newcomer can only collide with its two neighbors.
//
// This file uses none of the planner's code, so that one mistake cannot both
// make a bad plan and accept it.
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/Checker.h"

#include <algorithm>
#include <map>

using namespace monograph::planner;

namespace {
/// Ordered so that, at one time, deaths come before births.
struct Event {
  int64_t time;
  bool isBirth;
  size_t buffer;

  friend auto operator<=>(const Event &, const Event &) = default;
};
} // namespace

std::optional<Violation>
monograph::planner::check(std::span<const Buffer> buffers,
                          std::span<const int64_t> offsets, int64_t arenaSize) {
  std::vector<Event> events;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Buffer &buffer = buffers[i];
    if (offsets[i] < 0 || offsets[i] > arenaSize - buffer.size)
      return Violation{Violation::Kind::OutOfBounds, i, i};
    if (offsets[i] % buffer.alignment != 0)
      return Violation{Violation::Kind::Misaligned, i, i};
    for (auto [lower, upper] : buffer.lifetime) {
      if (buffer.size == 0 || lower == upper)
        continue;
      events.push_back({lower, true, i});
      events.push_back({upper, false, i});
    }
  }
  std::ranges::sort(events);

  std::map<int64_t, size_t> liveByOffset;
  for (auto [time, isBirth, i] : events) {
    if (!isBirth) {
      liveByOffset.erase(offsets[i]);
      continue;
    }
    auto above = liveByOffset.lower_bound(offsets[i]);
    if (above != liveByOffset.end() &&
        above->first < offsets[i] + buffers[i].size)
      return Violation{Violation::Kind::Overlap, i, above->second};
    if (above != liveByOffset.begin()) {
      auto [offset, below] = *std::prev(above);
      if (offset + buffers[below].size > offsets[i])
        return Violation{Violation::Kind::Overlap, i, below};
    }
    liveByOffset.emplace_hint(above, offsets[i], i);
  }
  return std::nullopt;
}
