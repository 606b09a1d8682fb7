//===- PlannerTest.cpp - Tests of the planner -----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/Planner.h"

#include "monograph/Planner/Checker.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <numeric>
#include <random>

using namespace monograph::planner;
using Buffers = std::vector<Buffer>;

namespace {
class Dice {
public:
  explicit Dice(unsigned seed) : engine(seed) {}

  /// Both ends are included.
  int64_t roll(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine() % (high - low + 1));
  }

private:
  std::mt19937 engine;
};

/// What the buffers of a small problem may have.
struct Features {
  const char *name;
  std::vector<int64_t> alignments;
  bool hasGaps;

  friend std::ostream &operator<<(std::ostream &os, const Features &features) {
    return os << features.name;
  }
};

using SmallProblems = testing::TestWithParam<Features>;
} // namespace

static Plan planAndCheck(const Buffers &buffers, const Options &options = {}) {
  Plan result = plan(buffers, options);
  EXPECT_FALSE(check(buffers, result.offsets, result.size));
  EXPECT_LE(result.lowerBound, result.provenBound);
  EXPECT_LE(result.provenBound, result.size);
  return result;
}

static bool meet(const Buffer &a, const Buffer &b) {
  for (Interval x : a.lifetime)
    for (Interval y : b.lifetime)
      if (x.lower < y.upper && y.lower < x.upper)
        return true;
  return false;
}

/// Lowers `best` to the least height of any order of stacking that goes on from
/// `offsets`, in which -1 is a buffer with no place. Some best plan is such a
/// stack, with offsets that never fall.
static void stackInEveryOrder(const Buffers &buffers,
                              std::vector<int64_t> &offsets, int64_t lastOffset,
                              int64_t height, int64_t &best) {
  if (std::ranges::count(offsets, -1) == 0)
    best = height;
  for (size_t i = 0; i < buffers.size() && height < best; ++i) {
    if (offsets[i] >= 0)
      continue;
    int64_t offset = 0;
    for (size_t j = 0; j < buffers.size(); ++j)
      if (offsets[j] >= 0 && meet(buffers[i], buffers[j]))
        offset = std::max(offset, offsets[j] + buffers[j].size);
    while (offset % buffers[i].alignment != 0)
      ++offset;
    if (offset < lastOffset || offset + buffers[i].size >= best)
      continue;
    offsets[i] = offset;
    stackInEveryOrder(buffers, offsets, offset,
                      std::max(height, offset + buffers[i].size), best);
    offsets[i] = -1;
  }
}

static int64_t solveByBruteForce(const Buffers &buffers) {
  std::vector<int64_t> offsets(buffers.size(), -1);
  int64_t best = maxTotalBytes;
  stackInEveryOrder(buffers, offsets, 0, 0, best);
  return best;
}

/// Makes buffers that add up to nearly the same load at every time. Those with
/// room to spare would be too easy.
static Buffers makeSmallProblem(Dice &dice, const Features &features) {
  constexpr int64_t end = 6;
  std::vector<int64_t> room(end, dice.roll(5, 12));
  Buffers buffers;
  for (int tries = 0; tries < 200 && buffers.size() < 9; ++tries) {
    Buffer buffer{
        {},
        dice.roll(1, 5),
        features.alignments[dice.roll(0, std::ssize(features.alignments) - 1)]};
    for (int64_t lower = dice.roll(0, end - 1); lower < end;
         lower += features.hasGaps ? dice.roll(1, 3) : end) {
      buffer.lifetime.push_back(
          {lower, std::min(end, lower + dice.roll(1, 3))});
      lower = buffer.lifetime.back().upper;
    }
    std::vector<int64_t> left = room;
    for (auto [lower, upper] : buffer.lifetime)
      for (int64_t time = lower; time < upper; ++time)
        left[time] -= buffer.size;
    if (std::ranges::min(left) < 0)
      continue;
    room = left;
    buffers.push_back(buffer);
  }
  return buffers;
}

/// Tiles `height` bytes without a hole, so that is the size of the best plan.
static Buffers makeTiling(unsigned seed, int64_t end, int64_t height) {
  Dice dice(seed);
  Buffers done;
  Buffers live = {{{{0, end}}, height}};
  for (int64_t time = 1; time < end; ++time) {
    auto first = live.begin() + dice.roll(0, std::ssize(live) - 1);
    auto last = first + std::min<int64_t>(dice.roll(1, live.size() < 8 ? 1 : 3),
                                          live.end() - first);
    int64_t bytes = 0;
    for (Buffer &buffer : std::span(first, last)) {
      bytes += buffer.size;
      done.push_back({{{buffer.lifetime[0].lower, time}}, buffer.size});
    }
    int64_t cut = dice.roll(0, bytes);
    live.insert(live.erase(first, last),
                {{{{time, end}}, cut}, {{{time, end}}, bytes - cut}});
  }
  done.insert(done.end(), live.begin(), live.end());
  return done;
}

/// No plan meets the lower bound of 4, though nothing is aligned.
static const Buffers fragmented = {{{{0, 1}}, 2}, {{{0, 2}}, 2}, {{{1, 3}}, 1},
                                   {{{1, 4}}, 1}, {{{2, 3}}, 1}, {{{2, 4}}, 1},
                                   {{{3, 5}}, 2}, {{{4, 5}}, 2}};

TEST_P(SmallProblems, AreSolvedAndProvedAsBruteForceDoes) {
  Dice dice(1);
  int numOverBound = 0;
  for (int trial = 0; trial < 250; ++trial) {
    SCOPED_TRACE(trial);
    Buffers buffers = makeSmallProblem(dice, GetParam());
    int64_t optimum = solveByBruteForce(buffers);
    Plan best = planAndCheck(buffers);
    ASSERT_EQ(best.size, optimum);
    ASSERT_EQ(best.provenBound, optimum);
    ASSERT_EQ(planAndCheck(buffers, {.capacity = optimum}).size, optimum);
    ASSERT_EQ(planAndCheck(buffers, {.capacity = optimum - 1}).provenBound,
              optimum);
    numOverBound += optimum > best.lowerBound;
  }
  if (GetParam().hasGaps || GetParam().alignments.back() > 1)
    EXPECT_GT(numOverBound, 0);
}

INSTANTIATE_TEST_SUITE_P(
    Planner, SmallProblems,
    testing::Values(Features{"Plain", {1}, false}, Features{"Gaps", {1}, true},
                    Features{"OneAlignment", {4}, false},
                    Features{"MixedAlignments", {1, 2, 3, 4}, false},
                    Features{"Everything", {2, 4}, true}));

TEST(Planner, ProvesThatTheLowerBoundIsOutOfReach) {
  Plan best = planAndCheck(fragmented);
  EXPECT_EQ(best.lowerBound, 4);
  EXPECT_EQ(best.size, solveByBruteForce(fragmented));
  EXPECT_EQ(best.provenBound, 5);
}

// A nogood that claimed too much would lose these plans.
TEST(Planner, FindsPerfectTilings) {
  int numHardForGreedy = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Buffers buffers = makeTiling(seed, 40, seed % 2 ? 32 : 1000);
    Plan first = planAndCheck(buffers, {.timeLimit = std::chrono::seconds(0)});
    numHardForGreedy += first.size > first.lowerBound;
    EXPECT_EQ(planAndCheck(buffers, {.capacity = first.lowerBound}).size,
              first.lowerBound)
        << seed;
  }
  EXPECT_GT(numHardForGreedy, 50);
}

TEST(Planner, PlacesNothing) {
  EXPECT_EQ(planAndCheck({}).size, 0);
  EXPECT_EQ(planAndCheck({{{{0, 5}}, 0}}).size, 0);
  // A buffer that is never live still lies in the arena.
  EXPECT_EQ(planAndCheck({{{}, 7}, {{{3, 3}}, 9}, {{{0, 5}}, 4}}).size, 9);
}

TEST(Planner, UsesTheGapInALifetime) {
  EXPECT_EQ(planAndCheck({{{{0, 1}, {2, 3}}, 8}, {{{1, 2}}, 8}}).size, 8);
}

TEST(Planner, HandlesExtremeNumbers) {
  constexpr int64_t huge = maxTotalBytes / 8;
  Interval always{std::numeric_limits<int64_t>::min(),
                  std::numeric_limits<int64_t>::max()};
  EXPECT_EQ(planAndCheck({{{always}, huge, huge - 1},
                          {{always}, 1, huge},
                          {{{0, 1}}, huge + 1, huge + 1}})
                .size,
            2 * huge + 2);
}

TEST(Planner, DoesNotDependOnTheOrderOfBuffers) {
  Buffers buffers = makeTiling(0, 200, 1 << 20);
  Plan first = planAndCheck(buffers);
  EXPECT_EQ(planAndCheck(buffers).offsets, first.offsets);
  std::ranges::reverse(buffers);
  EXPECT_EQ(planAndCheck(buffers).size, first.size);
}

TEST(Planner, ReportsEachBetterPlan) {
  Buffers buffers = makeTiling(0, 100, 1000);
  std::vector<int64_t> sizes;
  Plan best =
      planAndCheck(buffers, {.onProgress = [&](const Plan &better) {
                     EXPECT_FALSE(check(buffers, better.offsets, better.size));
                     sizes.push_back(better.size);
                   }});
  ASSERT_GT(sizes.size(), 1U);
  EXPECT_EQ(std::ranges::adjacent_find(sizes, std::less_equal()), sizes.end());
  EXPECT_EQ(sizes.back(), best.size);
}

TEST(Planner, ImprovesProblemsTooLargeToSearch) {
  Dice dice(2);
  Buffers buffers;
  for (int64_t time = 0; time < 5000; ++time)
    buffers.push_back(
        {{{time, time + dice.roll(1, 300)}}, dice.roll(1, 1000), 8});
  int64_t first =
      planAndCheck(buffers, {.timeLimit = std::chrono::seconds(0)}).size;
  EXPECT_LT(planAndCheck(buffers).size, first);
}

TEST(Planner, StacksDeeplyNestedLifetimes) {
  Buffers buffers;
  for (int64_t depth = 0; depth < 1000; ++depth)
    buffers.insert(buffers.end(),
                   {{{{depth, 1000}}, 4}, {{{depth, depth + 1}}, 1}});
  EXPECT_EQ(planAndCheck(buffers).size, 4001);
}
