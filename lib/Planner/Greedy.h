//===- Greedy.h - Placements that never go back -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_GREEDY_H
#define MONOGRAPH_LIB_PLANNER_GREEDY_H

#include "Effort.h"
#include "Packing.h"
#include "Random.h"

namespace monograph::planner {

/// Each rule is a way to place items and an order to take them in.
extern const int numGreedyRules;

/// Places the items by one rule. Rule 0 always ends, and the slower ones give
/// up if the slice is over.
std::optional<Placement> placeGreedily(const Packing &packing, int rule,
                                       Slice slice);

/// Places the items again and again, each time taking sooner those that ended
/// up too high, and keeps in `best` whatever is lower. Stops at `goal`.
void improveByReordering(const Packing &packing, int64_t goal, Placement &best,
                         Slice slice, Random &random);

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_GREEDY_H
