//===- Search.h - An exact search for a placement ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_SEARCH_H
#define MONOGRAPH_LIB_PLANNER_SEARCH_H

#include "Effort.h"
#include "Packing.h"
#include "Random.h"

namespace monograph::planner {

enum class Outcome { Found, Impossible, Unknown };

/// Returns true if a search of this many steps could place every item.
bool isWorthSearching(const Packing &packing, int64_t steps);

/// Looks for a placement no higher than `capacity`, until it has put one in
/// `found`, has proved that there is none, or the slice is over.
Outcome search(const Packing &packing, int64_t capacity, Placement &found,
               Slice slice, Random &random);

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_SEARCH_H
