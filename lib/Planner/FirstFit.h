//===- FirstFit.h - Each item in the lowest gap that holds it ---*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_FIRSTFIT_H
#define MONOGRAPH_LIB_PLANNER_FIRSTFIT_H

#include "Effort.h"
#include "Packing.h"

namespace monograph::planner {

/// Places the items in the given order, each at the lowest offset that is free
/// for its whole lifetime. Gives up if the slice is over.
std::optional<Placement> placeFirstFit(const Packing &packing,
                                       std::span<const int> order, Slice slice);

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_FIRSTFIT_H
