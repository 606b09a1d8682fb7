//===- Parts.h - Long reductions in two steps -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_FUSION_PARTS_H
#define MONOGRAPH_LIB_TRANSFORMS_FUSION_PARTS_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// More work than this for one result takes longer than a second step would.
constexpr double maxWorkPerResult = 48 << 10;
constexpr int64_t minPartLength = 64;

/// Returns how many parts to cut a reduction of `length` values into.
int64_t chooseNumParts(int64_t length, int64_t numResults, double work,
                       int64_t numMultiprocessors);

/// Builds a reduction of each part of `reduce`. The parts go along `partDim`,
/// and are as wide as the sums within a kernel.
ReduceOp buildParts(ReduceOp reduce, int64_t numParts, size_t partDim);

/// Replaces `reduce` with a reduction in parts, which it returns, and one of
/// those.
ReduceOp splitIntoParts(ReduceOp reduce, int64_t numParts, size_t partDim);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_FUSION_PARTS_H
