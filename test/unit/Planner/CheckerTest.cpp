//===- CheckerTest.cpp - Tests of the plan checker ------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Planner/Checker.h"

#include <gtest/gtest.h>

using namespace monograph::planner;
using Kind = Violation::Kind;

static std::optional<Kind> getFault(const std::vector<Buffer> &buffers,
                                    const std::vector<int64_t> &offsets,
                                    int64_t arenaSize = 100) {
  std::optional<Violation> violation = check(buffers, offsets, arenaSize);
  return violation ? std::optional(violation->kind) : std::nullopt;
}

TEST(Checker, FindsEveryOverlapOfBytes) {
  std::vector<Buffer> buffers = {{{{0, 2}}, 10}, {{{1, 3}}, 4}};
  for (int64_t offset = 0; offset < 40; ++offset) {
    bool overlaps = offset > 16 && offset < 30;
    EXPECT_EQ(getFault(buffers, {20, offset}) == Kind::Overlap, overlaps)
        << offset;
  }
  EXPECT_EQ(check(buffers, std::vector<int64_t>{0, 0}, 10)->other, 0U);
}

TEST(Checker, LifetimesAreHalfOpenAndMayHaveGaps) {
  Buffer gapped{{{0, 2}, {4, 6}}, 8};
  EXPECT_EQ(getFault({gapped, {{{2, 4}}, 8}}, {0, 0}), std::nullopt);
  EXPECT_EQ(getFault({gapped, {{{2, 5}}, 8}}, {0, 0}), Kind::Overlap);
  EXPECT_EQ(getFault({gapped, {{{1, 1}}, 8}, {{{0, 6}}, 0}}, {0, 0, 0}),
            std::nullopt);
}

TEST(Checker, ChecksBoundsAndAlignment) {
  Buffer buffer{{{0, 1}}, 8, 4};
  EXPECT_EQ(getFault({buffer}, {4}, 12), std::nullopt);
  EXPECT_EQ(getFault({buffer}, {4}, 11), Kind::OutOfBounds);
  EXPECT_EQ(getFault({buffer}, {-4}), Kind::OutOfBounds);
  EXPECT_EQ(getFault({buffer}, {2}), Kind::Misaligned);
}
