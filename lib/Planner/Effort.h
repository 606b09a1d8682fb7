//===- Effort.h - How much work may still be done ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_EFFORT_H
#define MONOGRAPH_LIB_PLANNER_EFFORT_H

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>
#include <optional>

namespace monograph::planner {

/// Counts work in steps of about a nanosecond. Unlike a clock, the count is the
/// same on every run and every machine.
class Effort {
public:
  void spend(int64_t steps) {
    spent += steps;
    if (!deadline || spent < nextLookAtClock)
      return;
    nextLookAtClock = spent + stepsBetweenLooks;
    if (getProcessorTime() >= *deadline)
      limitSteps(0);
  }

  int64_t getSpent() const { return spent; }
  bool isExhausted() const { return spent >= limit; }

  /// Allows no more than this many further steps.
  void limitSteps(int64_t steps) { limit = std::min(limit, spent + steps); }

  /// Allows no more than this much further processor time.
  void limitTime(std::chrono::duration<double> time) {
    deadline = getProcessorTime() + time;
  }

private:
  static constexpr int64_t stepsBetweenLooks = 1'000'000;

  static std::chrono::duration<double> getProcessorTime() {
    return std::chrono::duration<double>(static_cast<double>(std::clock()) /
                                         CLOCKS_PER_SEC);
  }

  int64_t spent = 0;
  int64_t limit = std::numeric_limits<int64_t>::max();
  int64_t nextLookAtClock = 0;
  std::optional<std::chrono::duration<double>> deadline;
};

/// A share of the effort, for one attempt.
class Slice {
public:
  Slice(Effort &effort, int64_t steps)
      : effort(effort), end(effort.getSpent() + steps) {}

  void spend(int64_t steps) const { effort.spend(steps); }
  bool isOver() const {
    return effort.isExhausted() || effort.getSpent() >= end;
  }

private:
  Effort &effort;
  int64_t end;
};

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_EFFORT_H
