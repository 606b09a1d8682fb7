//===- Geometry.h - Chooses blocks and threads ------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_GEOMETRY_H
#define MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_GEOMETRY_H

#include "monograph/Analysis/Schedule.h"

namespace monograph {

/// Returns the grid that suits `kernel` best, with what its `mg.grid` has.
GridAttr chooseGrid(KernelOp kernel, const Target &target);

/// Does the same for a resident node that has a block on each multiprocessor of
/// `target`. Its rows are shared out evenly, and never as tiles.
GridAttr chooseSharedGrid(KernelOp kernel, const Target &target);

/// Returns that grid for a launch whose blocks have `numThreads`.
GridAttr completeGrid(KernelOp kernel, GridAttr grid, int64_t numThreads,
                      const Target &target, bool isResident);

/// Returns the grid with the blocks that should share a multiprocessor if one
/// of its stages streams, unless it says so already.
GridAttr limitRegistersForStreaming(GridAttr grid);

/// Returns the registers that each thread of a resident node can spare, given
/// how many of its runs have several blocks.
int64_t chooseKeptBytes(int64_t numThreads, int64_t numSharedRuns);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_GEOMETRY_H
