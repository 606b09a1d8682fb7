//===- Split.cpp - Parts that can be planned on their own -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A time that no item crosses splits the problem in two. An item that is live
// throughout its part can go to the bottom, if its size keeps the others
// aligned, and without it the part may split again.
//
//===----------------------------------------------------------------------===//

#include "Split.h"

#include <algorithm>
#include <numeric>
#include <utility>

using namespace monograph::planner;

/// Each level takes a pass over its items, and lifetimes can nest very deeply.
static constexpr int maxDepth = 32;

namespace {
struct Splitter {
  /// `items` are in order of birth.
  void split(std::span<const Item *const> items, int64_t base, int depth);
  void peel(std::span<const Item *const> items, Span hull, int64_t base,
            int depth);

  std::span<int64_t> offsets;
  std::vector<Part> parts = {};
};
} // namespace

void Splitter::split(std::span<const Item *const> items, int64_t base,
                     int depth) {
  while (!items.empty()) {
    Span hull = items.front()->getHull();
    size_t count = 1;
    for (; count < items.size() && items[count]->getHull().begin < hull.end;
         ++count)
      hull.end = std::max(hull.end, items[count]->getHull().end);
    peel(items.first(count), hull, base, depth);
    items = items.subspan(count);
  }
}

/// Returns the least shift that keeps all items aligned, or one above any size.
static int64_t getPeriod(std::span<const Item *const> items) {
  int64_t period = 1;
  for (const Item *item : items) {
    int64_t factor = item->alignment / std::gcd(period, item->alignment);
    if (factor > maxTotalBytes / period)
      return maxTotalBytes + 1;
    period *= factor;
  }
  return period;
}

void Splitter::peel(std::span<const Item *const> items, Span hull, int64_t base,
                    int depth) {
  int64_t period = getPeriod(items);
  std::vector<const Item *> rest;
  for (const Item *item : items) {
    if (depth < maxDepth && item->spans.front() == hull &&
        item->size % period == 0)
      offsets[item->buffer] = std::exchange(base, base + item->size);
    else
      rest.push_back(item);
  }
  if (rest.size() < items.size())
    return split(rest, base, depth + 1);

  std::vector<Buffer> buffers;
  for (const Item *item : items) {
    Buffer &buffer =
        buffers.emplace_back(Buffer{{}, item->size, item->alignment});
    for (Span span : item->spans)
      buffer.lifetime.push_back({span.begin, span.end});
  }
  parts.push_back({Packing(buffers), base});
  for (Item &item : parts.back().packing.items)
    item.buffer = items[item.buffer]->buffer;
}

std::vector<Part> monograph::planner::split(const Packing &packing,
                                            std::span<int64_t> offsets) {
  std::vector<const Item *> items;
  for (const Item &item : packing.items)
    items.push_back(&item);
  Splitter splitter{offsets};
  splitter.split(items, 0, 0);
  return std::move(splitter.parts);
}
