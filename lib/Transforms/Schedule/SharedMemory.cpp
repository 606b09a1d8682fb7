//===- SharedMemory.cpp - Chooses places and barriers ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedMemory.h"

#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;

static int64_t getScratchBytes(const StageSchedule &schedule,
                               const Grid &grid) {
  return grid.getScratchBytes(schedule.stage,
                              grid.getTiling(schedule.stage, schedule.tiling));
}

void monograph::choosePlaces(MutableArrayRef<StageSchedule> stages,
                             const Grid &grid, const Target &target) {
  // What was placed by hand comes first.
  int64_t end = 0, totalBytes = 0, largestScratch = 0;
  for (const StageSchedule &schedule : stages) {
    ArrayRef<int64_t> offsets = schedule.places
                                    ? schedule.places.getResults().asArrayRef()
                                    : ArrayRef<int64_t>();
    for (auto [result, offset] :
         llvm::zip(schedule.stage->getResults(), offsets))
      end = std::max(end, offset + grid.getResultBytes(result));
    int64_t scratchBytes = getScratchBytes(schedule, grid);
    if (schedule.places) {
      end = std::max(end, schedule.places.getScratch() + scratchBytes);
      continue;
    }
    largestScratch = std::max(largestScratch, scratchBytes);
    totalBytes += scratchBytes;
    for (Value result : schedule.stage->getResults())
      totalBytes += grid.getResultBytes(result);
  }
  auto allocate = [&](int64_t bytes) {
    return bytes == 0 ? -1 : std::exchange(end, end + bytes);
  };

  // Scratch memory of its own saves a stage a barrier, if there is plenty.
  bool sharesScratch = end + totalBytes > target.getSharedBudget() / 2;
  int64_t common = -1;
  for (StageSchedule &schedule : stages) {
    if (schedule.places)
      continue;
    auto offsets =
        llvm::map_to_vector(schedule.stage->getResults(), [&](Value result) {
          return allocate(grid.getResultBytes(result));
        });
    int64_t bytes = getScratchBytes(schedule, grid);
    if (sharesScratch && bytes != 0 && common < 0)
      common = allocate(largestScratch);
    MLIRContext *context = schedule.stage->getContext();
    schedule.places =
        PlacesAttr::get(context, DenseI64ArrayAttr::get(context, offsets),
                        sharesScratch && bytes != 0 ? common : allocate(bytes));
  }
}

void monograph::chooseBarriers(MutableArrayRef<StageSchedule> stages,
                               const Grid &grid, KernelOp kernel, RunOp run) {
  // Since the last barrier: the results put in shared memory, the buffers read,
  // and the scratch memory read.
  DenseMap<Value, TilingAttr> written;
  DenseSet<Value> read;
  SmallVector<std::pair<int64_t, int64_t>> scratchRead;
  auto waitIf = [&](bool isNeeded) {
    if (isNeeded) {
      written.clear();
      read.clear();
      scratchRead.clear();
    }
    return isNeeded;
  };

  for (StageSchedule &schedule : stages) {
    StageOp stage = schedule.stage;
    BarriersAttr given = schedule.barriers;
    auto overwritesWhatWasRead = [&] {
      return llvm::any_of(
          llvm::zip_equal(kernel.getYieldedValues(), run.getOutputs()),
          [&](auto pair) {
            auto [result, buffer] = pair;
            return result.getDefiningOp() == stage && read.contains(buffer);
          });
    };
    auto needsAnotherThread = [&](LoadOp load) {
      TilingAttr writing = written.lookup(load.getTensor());
      return writing && !grid.staysInThread(load, schedule.tiling, writing);
    };
    SmallVector<LoadOp> loads = getLoads(stage);
    // A result in registers is stored once the stage has read its operands.
    bool storesLate = grid.getShare(stage) == 1 && !isa<ScatterOp>(*stage);
    bool start = waitIf(given ? given.getStart()
                              : llvm::any_of(loads, needsAnotherThread) ||
                                    (!storesLate && overwritesWhatWasRead()));
    for (LoadOp load : loads)
      if (auto argument = dyn_cast<BlockArgument>(load.getTensor()))
        read.insert(run.getInputs()[argument.getArgNumber()]);

    bool scratch = false;
    if (int64_t bytes = getScratchBytes(schedule, grid)) {
      int64_t begin = schedule.places.getScratch(), end = begin + bytes;
      scratch = llvm::any_of(scratchRead, [&](auto range) {
        return begin < range.second && range.first < end;
      });
      waitIf(true);
      scratchRead.emplace_back(begin, end);
    }
    bool store = storesLate &&
                 waitIf(given ? given.getStore() : overwritesWhatWasRead());
    for (Value result : stage->getResults())
      if (grid.getResultBytes(result) != 0)
        written[result] = schedule.tiling;
    if (!given)
      schedule.barriers =
          BarriersAttr::get(stage.getContext(), start, scratch, store);
  }
}
