//===- Search.h - An exact search for a placement ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_SEARCH_H
#define MONOGRAPH_LIB_PLANNER_SEARCH_H

#include "Bounds.h"
#include "Random.h"

namespace monograph::planner {

/// Looks for a placement that is no higher than a capacity.
class Search {
public:
  enum class Outcome { Found, Impossible, Unknown };

  /// Returns true if this many steps are enough to place every item once.
  static bool isWorthTrying(const Packing &packing, int64_t steps);

  Search(const Packing &packing, int64_t capacity, Effort &effort);

  /// Goes on for this many steps, or until the outcome is known.
  Outcome resume(int64_t steps, Random &random);

  int64_t getCapacity() const { return capacity; }

  /// Returns what was found.
  Placement getPlacement() const { return {packing, bounds.getOffsets()}; }

private:
  struct Waiting {
    int64_t offset;
    int item;

    friend auto operator<=>(const Waiting &, const Waiting &) = default;
  };

  Outcome run(int64_t maxConflicts, Slice slice, Random &random);
  Span listWaiting();
  const Nogood *findOverload();
  const Nogood *explainOverload(int section, int64_t height);
  int chooseSection(std::span<const int> candidates, Span range);
  int chooseItem(Span range);
  void fadeBlame();

  const Packing &packing;
  const std::vector<Item> &items;
  int64_t capacity;
  Effort &effort;
  Bounds bounds;
  uint64_t numRuns = 0;

  /// The items that have no place, highest first.
  std::vector<Waiting> waiting;
  /// For each section, the lowest bound and the total size of those items.
  std::vector<int64_t> floors;
  std::vector<int64_t> loads;
  std::vector<int> numChoices;
  Nogood overload;

  /// For each section, its conflicts, with the recent ones counting most.
  std::vector<double> blame;
  double blamePerConflict = 1;
  std::vector<double> merits;
};

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_SEARCH_H
