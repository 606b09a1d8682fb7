//===- Planner.cpp - Offsets for buffers in one arena ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The problem is split into parts, and all effort goes to the part that is
// tallest at the time, until that one meets the goal. A part first tries the
// greedy rules. Then come rounds, each twice as long as the last, of searching
// at the goal, bisecting the heights above it, and reordering.
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/Planner.h"

#include "Greedy.h"
#include "Search.h"
#include "Split.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <queue>
#include <utility>

using namespace monograph::planner;

static constexpr int64_t defaultStepsPerItem = 300'000;
static constexpr int64_t maxDefaultSteps = 1'000'000'000;
/// The effort for a capacity that comes with no time limit.
static constexpr int64_t capacitySteps = 20'000'000'000;
static constexpr int64_t firstSliceStepsPerItem = 15'000;
/// A round gives this many slices to the search at the goal, or more to one at
/// a capacity, which nothing else can stand in for.
static constexpr int64_t slicesForBound = 3;
static constexpr int64_t slicesForCapacity = 16;
/// Bisection ends when this many of its searches have had a slice in vain.
static constexpr int maxMissesPerRound = 3;

namespace {
/// A part, and how far the work on it has come. Heights are from its base.
struct Task {
  Part part;
  Placement best;
  int nextRule = 1;
  /// It keeps what it has learned from one round to the next.
  std::unique_ptr<Search> searchAtGoal = nullptr;
  int64_t sliceSteps = firstSliceStepsPerItem * part.packing.getNumItems();

  int64_t getTop() const { return part.base + best.height; }
};

class Planner {
public:
  Planner(std::span<const Buffer> buffers, const Options &options);

  Plan run();

private:
  /// Returns the size at which there is no more to do.
  int64_t getGoal() const {
    return std::max(plan.provenBound, options.capacity.value_or(0));
  }

  void improve(Task &task);
  Search::Outcome resume(Search &search, Task &task, int64_t numSlices);
  void searchRound(Task &task, int64_t goal);
  void publish(const Task &task);

  const Options &options;
  Plan plan;
  Effort effort;
  Random random;
  int64_t defaultSteps;
  std::vector<Task> tasks;
  /// The top and the index of each task but the one in hand.
  std::priority_queue<std::pair<int64_t, size_t>> otherTops;
};
} // namespace

Planner::Planner(std::span<const Buffer> buffers, const Options &options)
    : options(options), plan{std::vector<int64_t>(buffers.size())},
      defaultSteps(std::min(maxDefaultSteps,
                            defaultStepsPerItem * std::ssize(buffers))) {
  if (options.timeLimit)
    effort.limitTime(*options.timeLimit);
  else
    effort.limitSteps(options.capacity ? capacitySteps : defaultSteps);

  Packing packing(buffers);
  for (const Buffer &buffer : buffers)
    plan.lowerBound = std::max(plan.lowerBound, buffer.size);
  for (int64_t load : packing.load)
    plan.lowerBound = std::max(plan.lowerBound, load);
  plan.provenBound = plan.size = plan.lowerBound;

  for (Part &part : split(packing, plan.offsets)) {
    Placement first = *placeGreedily(part.packing, 0, Slice(effort, 0));
    Task &task = tasks.emplace_back(Task{std::move(part), std::move(first)});
    task.part.copyOffsets(task.best, plan.offsets);
    plan.size = std::max(plan.size, task.getTop());
    otherTops.emplace(task.getTop(), tasks.size() - 1);
  }
}

/// Puts the best placement of the task in hand into the plan.
void Planner::publish(const Task &task) {
  task.part.copyOffsets(task.best, plan.offsets);
  int64_t size =
      std::max({task.getTop(), otherTops.empty() ? 0 : otherTops.top().first,
                plan.lowerBound});
  if (size < std::exchange(plan.size, size) && options.onProgress)
    options.onProgress(plan);
}

Search::Outcome Planner::resume(Search &search, Task &task, int64_t numSlices) {
  Search::Outcome outcome = search.resume(numSlices * task.sliceSteps, random);
  if (outcome == Search::Outcome::Impossible)
    plan.provenBound = task.part.base + search.getCapacity() + 1;
  if (outcome == Search::Outcome::Found) {
    task.best = search.getPlacement();
    publish(task);
  }
  return outcome;
}

void Planner::searchRound(Task &task, int64_t goal) {
  if (!task.searchAtGoal || task.searchAtGoal->getCapacity() != goal)
    task.searchAtGoal =
        std::make_unique<Search>(task.part.packing, goal, effort);
  resume(*task.searchAtGoal, task,
         options.capacity == getGoal() ? slicesForCapacity : slicesForBound);

  int misses = 0;
  for (int64_t low = goal + 1; low < task.best.height &&
                               misses < maxMissesPerRound &&
                               !effort.isExhausted();) {
    Search search(task.part.packing, std::midpoint(low, task.best.height),
                  effort);
    Search::Outcome outcome = resume(search, task, 1);
    if (outcome != Search::Outcome::Found)
      low = search.getCapacity() + 1;
    misses += outcome == Search::Outcome::Unknown;
  }
}

void Planner::improve(Task &task) {
  const Packing &packing = task.part.packing;
  if (task.nextRule < numGreedyRules) {
    std::optional<Placement> placement =
        placeGreedily(packing, task.nextRule++, Slice(effort, task.sliceSteps));
    if (placement && placement->height < task.best.height)
      task.best = std::move(*placement);
  } else {
    if (Search::isWorthTrying(packing, task.sliceSteps))
      searchRound(task, getGoal() - task.part.base);
    improveByReordering(packing, getGoal() - task.part.base, task.best,
                        Slice(effort, task.sliceSteps), random);
    task.sliceSteps *= 2;
  }
  publish(task);
}

Plan Planner::run() {
  if (options.onProgress)
    options.onProgress(plan);
  while (plan.size > getGoal() && !effort.isExhausted()) {
    // Once the capacity is out of reach, the best size only informs the user.
    if (options.capacity && *options.capacity < plan.provenBound)
      effort.limitSteps(defaultSteps);
    size_t tallest = otherTops.top().second;
    otherTops.pop();
    improve(tasks[tallest]);
    otherTops.emplace(tasks[tallest].getTop(), tallest);
  }
  return std::move(plan);
}

Plan monograph::planner::plan(std::span<const Buffer> buffers,
                              const Options &options) {
  return Planner(buffers, options).run();
}
