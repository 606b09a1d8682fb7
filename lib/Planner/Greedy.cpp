//===- Greedy.cpp - Placements that never go back -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// No one order suits every program, but one of a few usually meets the lower
// bound. Those that favor one direction of time come in mirrored pairs.
// Reordering is Joslin and Clements's "squeaky wheel" optimization.
//
//===----------------------------------------------------------------------===//

#include "Greedy.h"

#include "FirstFit.h"
#include "Skyline.h"

#include <algorithm>
#include <numeric>

using namespace monograph::planner;

namespace {
/// Items with greater keys are taken first.
using Key = std::pair<double, double>;

struct Rule {
  enum { OnSkyline, FirstFit } method;
  Key (*getKey)(double size, Span hull);
};
} // namespace

static Key byArea(double size, Span hull) {
  return {size * hull.getLength(), size};
}
static Key byLength(double size, Span hull) { return {hull.getLength(), size}; }
static Key bySize(double size, Span hull) { return {size, hull.getLength()}; }
static Key byBirth(double size, Span hull) { return {-hull.begin, hull.end}; }
static Key byDeath(double size, Span hull) { return {hull.end, -hull.begin}; }
static Key bySizeAndBirth(double size, Span hull) {
  return {size, -hull.begin};
}
static Key bySizeAndDeath(double size, Span hull) { return {size, hull.end}; }

static constexpr Rule rules[] = {
    {Rule::OnSkyline, byArea},         {Rule::OnSkyline, byLength},
    {Rule::OnSkyline, bySize},         {Rule::OnSkyline, byBirth},
    {Rule::OnSkyline, byDeath},        {Rule::OnSkyline, bySizeAndBirth},
    {Rule::OnSkyline, bySizeAndDeath}, {Rule::FirstFit, bySizeAndBirth},
    {Rule::FirstFit, bySizeAndDeath},  {Rule::FirstFit, byArea}};

const int monograph::planner::numGreedyRules = std::size(rules);

/// What it costs to sort one item and to place it on the skyline.
static constexpr int64_t stepsPerItem = 700;

static std::vector<Key> getKeys(const Packing &packing,
                                Key (*getKey)(double, Span)) {
  std::vector<Key> keys;
  for (const Item &item : packing.items)
    keys.push_back(getKey(static_cast<double>(item.size), item.getHull()));
  return keys;
}

static std::vector<int> sortByKeys(std::span<const Key> keys) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](int index) { return std::pair(keys[index], -index); });
  return order;
}

std::optional<Placement>
monograph::planner::placeGreedily(const Packing &packing, int rule,
                                  Slice slice) {
  std::vector<int> order = sortByKeys(getKeys(packing, rules[rule].getKey));
  slice.spend(stepsPerItem * packing.getNumItems());
  if (rules[rule].method == Rule::FirstFit)
    return placeFirstFit(packing, order, slice);
  return placeOnSkyline(packing, order);
}

void monograph::planner::improveByReordering(const Packing &packing,
                                             int64_t goal, Placement &best,
                                             Slice slice, Random &random) {
  // A fresh start keeps the order from drifting, and the keys from overflowing.
  constexpr int triesPerStart = 64;
  constexpr double maxBoost = 0.8;

  std::vector<Key> keys;
  for (int64_t tries = 0; best.height > goal && !slice.isOver(); ++tries) {
    if (tries % triesPerStart == 0)
      keys = getKeys(packing, random.draw() < 0.5 ? byLength : byArea);
    Placement placement = placeOnSkyline(packing, sortByKeys(keys));
    slice.spend(stepsPerItem * packing.getNumItems());

    int64_t tooHigh =
        std::midpoint(goal, std::min(best.height, placement.height));
    for (int i = 0; i < packing.getNumItems(); ++i)
      if (placement.offsets[i] + packing.items[i].size > tooHigh)
        keys[i].first *= 1 + maxBoost * random.draw();
    if (placement.height < best.height)
      best = std::move(placement);
  }
}
