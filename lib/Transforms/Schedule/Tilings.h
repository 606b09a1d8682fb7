//===- Tilings.h - Chooses how threads cover a stage ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_TILINGS_H
#define MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_TILINGS_H

#include "monograph/Analysis/Schedule.h"

namespace monograph {

constexpr int64_t defaultThreads = 256;
/// The most passes of a reduction that share the loads of a vector.
constexpr int64_t sharingPasses = 4;
/// The loads of 8-bit weights that a thread has registers for.
constexpr int64_t mostByteLoads = 8;

/// Returns the most points of `stage` that a thread should evaluate together.
int64_t getWidestLanes(StageOp stage);

/// Returns true if `stage` multiplies long rows of 8-bit weights by a vector.
bool streamsBytes(StageOp stage);

TilingAttr chooseTiling(StageOp stage, const Grid &grid, const Target &target,
                        bool isResident);

/// Returns a tiling for `map` with which each thread computes what it adds up
/// in `reduce`, or else its `own`.
TilingAttr followReduction(MapOp map, TilingAttr own, ReduceOp reduce,
                           TilingAttr reading, const Grid &grid);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_TILINGS_H
