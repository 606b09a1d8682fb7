//===- Random.h - Numbers that are the same everywhere ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_RANDOM_H
#define MONOGRAPH_LIB_PLANNER_RANDOM_H

#include <random>

namespace monograph::planner {

/// The standard fixes what an engine returns, but not what a distribution does.
// NOLINTNEXTLINE(bugprone-random-generator-seed): plans must repeat.
class Random {
public:
  /// Returns a number from 0 up to 1.
  double draw() {
    return static_cast<double>(engine()) / std::minstd_rand::modulus;
  }

private:
  std::minstd_rand engine;
};

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_RANDOM_H
