//===- SharedMemory.h - Chooses places and barriers -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_SHAREDMEMORY_H
#define MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_SHAREDMEMORY_H

#include "monograph/Analysis/Schedule.h"

namespace monograph {

/// The attributes of one stage of a kernel.
struct StageSchedule {
  StageOp stage;
  TilingAttr tiling;
  PlacesAttr places;
  BarriersAttr barriers;
};

/// Gives places to the stages that have none. All have tilings.
void choosePlaces(llvm::MutableArrayRef<StageSchedule> stages, const Grid &grid,
                  const Target &target);

/// Gives barriers to the stages that have none. They depend on the run, which
/// may write a buffer that it reads.
void chooseBarriers(llvm::MutableArrayRef<StageSchedule> stages,
                    const Grid &grid, KernelOp kernel, RunOp run);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_SHAREDMEMORY_H
