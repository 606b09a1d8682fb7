//===- Overlap.cpp - Emulates kernels that start early --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Overlap.h"

#include <algorithm>

using namespace monograph::runtime::cpu;

void Overlap::startNode(const std::map<uint32_t, std::span<char>> &buffers) {
  stale.clear();
  for (auto [number, bytes] : buffers) {
    auto [entry, isNew] = saved.try_emplace(number, bytes.begin(), bytes.end());
    if (!isNew && !std::ranges::equal(bytes, entry->second))
      stale.emplace_back(bytes, &entry->second);
  }
}

void Overlap::exchange() {
  for (auto [bytes, old] : stale)
    std::ranges::swap_ranges(bytes, *old);
}
