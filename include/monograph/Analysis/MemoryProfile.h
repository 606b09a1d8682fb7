//===- MemoryProfile.h - The bytes in use over time -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_MEMORYPROFILE_H
#define MONOGRAPH_ANALYSIS_MEMORYPROFILE_H

#include "monograph/Analysis/Lifetimes.h"

namespace monograph {

/// The bytes that one call has in use: its inputs, its results and the live
/// temporaries. Weights and state outlive every call, and are not counted.
struct MemoryProfile {
  /// Counts from `start`, the bytes that are in use beforehand.
  explicit MemoryProfile(const Lifetimes &lifetimes, int64_t start = 0);

  struct Usage {
    int64_t before;
    /// The most at any time of the step, when operands and results are both
    /// live.
    int64_t peak;
    int64_t after;
  };

  /// One for each of the lifetimes' steps.
  std::vector<Usage> usage;
  int64_t peakBytes;
  /// The first time at which `peakBytes` are in use.
  int64_t peakTime;
};

/// Returns true if `storage` is live at `time`.
bool isLiveAt(const Storage &storage, int64_t time);

/// Returns the bytes of all the storage of one kind.
int64_t getTotalBytes(const Lifetimes &lifetimes, Storage::Kind kind);

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_MEMORYPROFILE_H
