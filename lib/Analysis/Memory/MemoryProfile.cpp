//===- MemoryProfile.cpp - The bytes in use over time ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/MemoryProfile.h"

#include <numeric>

using namespace monograph;

MemoryProfile::MemoryProfile(const Lifetimes &lifetimes, int64_t start) {
  std::vector<int64_t> bytes(lifetimes.end + 1);
  bytes.front() = start;
  for (const Storage &storage : lifetimes.storage) {
    if (storage.isResident())
      continue;
    for (auto [lower, upper] : storage.lifetime) {
      bytes[lower] += storage.bytes;
      bytes[upper] -= storage.bytes;
    }
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());

  for (const Step &step : lifetimes.steps) {
    auto during = llvm::ArrayRef(bytes)
                      .take_front(step.time.upper)
                      .drop_front(step.time.lower);
    usage.push_back(
        {during.front(), *llvm::max_element(during), during.back()});
  }
  peakTime = llvm::max_element(bytes) - bytes.begin();
  peakBytes = bytes[peakTime];
}

bool monograph::isLiveAt(const Storage &storage, int64_t time) {
  return llvm::any_of(storage.lifetime, [&](planner::Interval interval) {
    return interval.lower <= time && time < interval.upper;
  });
}

int64_t monograph::getTotalBytes(const Lifetimes &lifetimes,
                                 Storage::Kind kind) {
  int64_t total = 0;
  for (const Storage &storage : lifetimes.storage)
    total += storage.kind == kind ? storage.bytes : 0;
  return total;
}
