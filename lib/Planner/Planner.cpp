//===- Planner.cpp - Offsets for buffers in one arena ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Tries first fit in several orders, and stops at the lower bound.
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/Planner.h"

#include "FirstFit.h"

#include <algorithm>
#include <numeric>

using namespace monograph::planner;

Plan monograph::planner::plan(std::span<const Buffer> buffers,
                              const Options &options) {
  Packing packing(buffers);
  Plan best{std::vector<int64_t>(buffers.size())};
  for (const Buffer &buffer : buffers)
    best.lowerBound = std::max(best.lowerBound, buffer.size);
  for (int64_t load : packing.load)
    best.lowerBound = std::max(best.lowerBound, load);
  best.provenBound = best.lowerBound;
  best.size = maxTotalBytes + 1;

  using Key = std::pair<int64_t, int64_t>;
  for (auto getKey : std::initializer_list<Key (*)(int64_t, Span)>{
           [](int64_t size, Span s) { return Key{size, -s.begin}; },
           [](int64_t size, Span s) { return Key{size, s.end}; },
           [](int64_t size, Span s) { return Key{size, s.end - s.begin}; },
           [](int64_t size, Span s) { return Key{s.end - s.begin, size}; }}) {
    std::vector<int> order(packing.items.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int index) {
      return std::pair(
          getKey(packing.items[index].size, packing.items[index].getHull()),
          -index);
    });
    Placement placement = placeFirstFit(packing, order);
    if (placement.height >= best.size)
      continue;
    best.size = std::max(placement.height, best.lowerBound);
    for (int index : order)
      best.offsets[packing.items[index].buffer] = placement.offsets[index];
    if (options.onProgress)
      options.onProgress(best);
    if (best.size <= options.capacity.value_or(best.provenBound))
      break;
  }
  return best;
}
