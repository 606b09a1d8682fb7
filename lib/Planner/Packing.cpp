//===- Packing.cpp - The problem in the form that solvers take ------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Packing.h"

#include <algorithm>
#include <numeric>

using namespace monograph::planner;

/// Returns the time at which each section starts.
static std::vector<int64_t> findSections(std::span<const Buffer> buffers) {
  std::vector<std::pair<int64_t, bool>> events;
  for (const Buffer &buffer : buffers)
    for (auto [lower, upper] : buffer.lifetime)
      if (buffer.size > 0 && lower < upper)
        events.insert(events.end(), {{lower, true}, {upper, false}});
  std::ranges::sort(events);

  std::vector<int64_t> starts;
  for (size_t i = 1; i < events.size(); ++i)
    if (events[i - 1].second && !events[i].second)
      starts.push_back(events[i - 1].first);
  return starts;
}

Packing::Packing(std::span<const Buffer> buffers) {
  std::vector<int64_t> starts = findSections(buffers);
  auto getSection = [&](int64_t time) {
    return static_cast<int>(std::ranges::lower_bound(starts, time) -
                            starts.begin());
  };

  load.resize(starts.size() + 1);
  for (size_t i = 0; i < buffers.size(); ++i) {
    Item item{{}, buffers[i].size, buffers[i].alignment, i};
    for (auto [lower, upper] : buffers[i].lifetime) {
      if (item.size == 0 || lower == upper)
        continue;
      Span span{getSection(lower), getSection(upper)};
      load[span.begin] += item.size;
      load[span.end] -= item.size;
      if (!item.spans.empty() && item.spans.back().end == span.begin)
        item.spans.back().end = span.end;
      else
        item.spans.push_back(span);
    }
    if (!item.spans.empty())
      items.push_back(std::move(item));
  }
  load.pop_back();
  std::partial_sum(load.begin(), load.end(), load.begin());
  std::ranges::sort(items);
  for (const Item &item : items)
    grain = std::gcd(grain, item.alignment);
}

Placement::Placement(const Packing &packing, std::vector<int64_t> offsets)
    : offsets(std::move(offsets)) {
  for (size_t i = 0; i < packing.items.size(); ++i)
    height = std::max(height, this->offsets[i] + packing.items[i].size);
}
