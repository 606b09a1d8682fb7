//===- Search.cpp - An exact search for a placement -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The arena fills from the bottom, as in MiniMalloc (Moffitt, ASPLOS 2023).
// Each decision places one of the lowest waiting items. It is wrong if, in some
// section, the items that must lie above some height do not fit there.
// Bounds.cpp then finds the decision to blame, and learns from the conflict.
//
// As in a SAT solver, the search turns first to the sections of recent
// conflicts, and restarts after a number of conflicts that follows Luby's
// sequence.
//
//===----------------------------------------------------------------------===//

#include "Search.h"

#include <algorithm>
#include <bit>
#include <limits>

using namespace monograph::planner;

/// The trail may grow with the square of this.
static constexpr int maxItems = 4096;
static constexpr int64_t conflictsPerRestart = 300;
/// Nogoods are forgotten only at a restart, so this bounds their memory.
static constexpr int64_t maxLubyTerm = 32;
/// How much more a conflict counts than the one before.
static constexpr double blameGrowth = 1.01;
/// A section with the whole capacity to spare counts as this many more choices.
static constexpr double choicesPerSlack = 10;
/// The most by which chance multiplies an item's merit, less one.
static constexpr double maxNoise = 0.7;
/// What multiplies an item's merit for each edge of the skyline that it meets.
static constexpr double fitBonus = 2.7;

/// Returns the steps that it takes to look once at an item that is waiting.
static int64_t getCost(const Item &item) {
  return 25 + item.getHull().getLength();
}

/// Returns 1, 1, 2, 1, 1, 2, 4, ... for indices from 1.
static int64_t getLubyTerm(uint64_t index) {
  while (!std::has_single_bit(index + 1))
    index -= std::bit_floor(index) - 1;
  return static_cast<int64_t>(std::bit_floor(index));
}

bool Search::isWorthTrying(const Packing &packing, int64_t steps) {
  int64_t stepsPerDecision = 0;
  for (const Item &item : packing.items)
    stepsPerDecision += getCost(item);
  // On average, half of the items are waiting.
  return packing.getNumItems() <= maxItems &&
         stepsPerDecision / 2 * packing.getNumItems() <= steps;
}

Search::Search(const Packing &packing, int64_t capacity, Effort &effort)
    : packing(packing), items(packing.items), capacity(capacity),
      effort(effort), bounds(packing, effort), floors(packing.load.size()),
      loads(floors.size()), numChoices(floors.size()), blame(floors.size(), 1),
      merits(items.size()) {}

/// Returns the first run of sections that waiting items join together. What is
/// placed there has no effect on the others.
Span Search::listWaiting() {
  Span range{0, 0};
  waiting.clear();
  for (int item = 0; item < packing.getNumItems(); ++item) {
    if (bounds.isPlaced(item))
      continue;
    Span hull = items[item].getHull();
    if (waiting.empty())
      range = hull;
    else if (hull.begin < range.end)
      range.end = std::max(range.end, hull.end);
    waiting.push_back({bounds.getOffset(item), item});
  }
  std::ranges::sort(waiting, std::greater());
  return range;
}

const Nogood *Search::findOverload() {
  std::ranges::fill(loads, 0);
  std::ranges::fill(floors, -1);
  effort.spend(200 + 2 * std::ssize(items) + std::ssize(loads));
  for (auto [offset, index] : waiting) {
    const Item &item = items[index];
    effort.spend(getCost(item));
    if (offset + item.size > capacity)
      return &(overload = {{index, capacity - item.size + 1}});
    int64_t size = packing.pad(item.size);
    int64_t room = packing.pad(capacity) - offset;
    for (Span span : item.spans) {
      for (int section = span.begin; section < span.end; ++section) {
        floors[section] = offset;
        loads[section] += size;
        if (loads[section] > room)
          return explainOverload(section, offset);
      }
    }
  }
  return nullptr;
}

/// Names as few items of `section` as do not fit above `height`, and the lowest
/// height above which they would not fit either.
const Nogood *Search::explainOverload(int section, int64_t height) {
  blame[section] += blamePerConflict;
  overload.clear();
  for (auto [offset, item] : waiting)
    if (offset >= height && items[item].isLiveIn(section))
      overload.push_back({item, 0});
  std::ranges::sort(overload, std::greater(), [&](Bound bound) {
    return std::pair(items[bound.item].size, bound.item);
  });

  int64_t room = packing.pad(capacity);
  size_t count = 0;
  while (room >= height)
    room -= packing.pad(items[overload[count++].item].size);
  overload.resize(count);
  for (Bound &bound : overload)
    bound.offset = room + 1;
  return &overload;
}

/// Returns the section that is most likely to fail: it has few candidates,
/// little room to waste, and much blame.
int Search::chooseSection(std::span<const int> candidates, Span range) {
  std::ranges::fill(numChoices, 0);
  for (int item : candidates)
    for (Span span : items[item].spans)
      for (int section = span.begin; section < span.end; ++section)
        ++numChoices[section];

  std::pair best{std::numeric_limits<double>::infinity(), 0};
  for (int section = range.begin; section < range.end; ++section) {
    if (numChoices[section] == 0)
      continue;
    auto slack = static_cast<double>(packing.pad(capacity) - floors[section] -
                                     loads[section]);
    double freedom = numChoices[section] + (slack > 0) +
                     choicesPerSlack * slack / static_cast<double>(capacity);
    best = std::min(best, {freedom / blame[section], section});
  }
  return best.second;
}

/// Prefers an item that is long, and that leaves the skyline smooth.
int Search::chooseItem(Span range) {
  std::vector<int> candidates;
  int64_t floor = std::numeric_limits<int64_t>::max();
  for (auto it = waiting.rbegin(); it != waiting.rend() && it->offset <= floor;
       ++it) {
    if (range.contains(items[it->item].getHull())) {
      floor = it->offset;
      candidates.push_back(it->item);
    }
  }
  int section = chooseSection(candidates, range);

  std::pair best{0.0, 0};
  for (int item : candidates) {
    if (!items[item].isLiveIn(section))
      continue;
    double merit = merits[item];
    Span hull = items[item].getHull();
    for (int beside : {hull.begin - 1, hull.end}) {
      bool isInside = range.contains({beside, beside + 1});
      if (!isInside || floors[beside] != floor)
        merit *= fitBonus;
      if (isInside && floors[beside] == floor + packing.pad(items[item].size))
        merit *= fitBonus;
    }
    best = std::max(best, {merit, item});
  }
  return best.second;
}

/// Makes past conflicts count for less than the next.
void Search::fadeBlame() {
  constexpr double tooLarge = 1e50;
  blamePerConflict *= blameGrowth;
  if (blamePerConflict < tooLarge)
    return;
  for (double &amount : blame)
    amount = std::max(amount, 1 / tooLarge) / tooLarge;
  blamePerConflict /= tooLarge;
}

/// Searches from no decisions, until that many conflicts have been met.
Search::Outcome Search::run(int64_t maxConflicts, Slice slice, Random &random) {
  bounds.restart();
  double noise = maxNoise * random.draw();
  for (int item = 0; item < packing.getNumItems(); ++item)
    merits[item] =
        items[item].getHull().getLength() * (1 + noise * random.draw());

  for (int64_t numConflicts = 0;
       numConflicts < maxConflicts && !slice.isOver();) {
    const Nogood *conflict = bounds.propagate();
    if (!conflict) {
      Span range = listWaiting();
      if (waiting.empty())
        return Outcome::Found;
      conflict = findOverload();
      if (!conflict) {
        bounds.place(chooseItem(range));
        continue;
      }
    }
    if (!bounds.resolve(*conflict))
      return Outcome::Impossible;
    fadeBlame();
    ++numConflicts;
  }
  return Outcome::Unknown;
}

Search::Outcome Search::resume(int64_t steps, Random &random) {
  Slice slice(effort, steps);
  Outcome outcome = Outcome::Unknown;
  while (outcome == Outcome::Unknown && !slice.isOver()) {
    int64_t length = std::min(getLubyTerm(++numRuns), maxLubyTerm);
    outcome = run(length * conflictsPerRestart, slice, random);
  }
  return outcome;
}
