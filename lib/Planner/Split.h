//===- Split.h - Parts that can be planned on their own ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_SPLIT_H
#define MONOGRAPH_LIB_PLANNER_SPLIT_H

#include "Packing.h"

namespace monograph::planner {

/// Items that meet no others, except for some that lie under all of them.
struct Part {
  /// Its items name the buffers of the whole problem.
  Packing packing;
  /// The offset at which the part starts.
  int64_t base;

  /// Writes a placement of this part among the offsets of all buffers.
  void copyOffsets(const Placement &placement,
                   std::span<int64_t> offsets) const {
    for (size_t i = 0; i < packing.items.size(); ++i)
      offsets[packing.items[i].buffer] = base + placement.offsets[i];
  }
};

/// Splits a problem without making its best plan worse. The buffers that are in
/// no part get their `offsets` here.
std::vector<Part> split(const Packing &packing, std::span<int64_t> offsets);

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_SPLIT_H
