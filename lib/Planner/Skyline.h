//===- Skyline.h - Items from the bottom of the arena up --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_SKYLINE_H
#define MONOGRAPH_LIB_PLANNER_SKYLINE_H

#include "Packing.h"

namespace monograph::planner {

/// Fills a valley of the skyline, over and over, with the first item of `order`
/// that lies within it. The gaps in a lifetime are not used.
Placement placeOnSkyline(const Packing &packing, std::span<const int> order);

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_SKYLINE_H
