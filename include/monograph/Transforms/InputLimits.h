//===- InputLimits.h - How large a program may be ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each limit is far above real use, and is checked before the work that it
// bounds, so that a program past one is refused quickly. docs/limits.md lists
// them.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_INPUTLIMITS_H
#define MONOGRAPH_TRANSFORMS_INPUTLIMITS_H

#include <cstdint>

namespace monograph::limits {

/// Regions and calls within one another. Passes recurse this deep.
inline constexpr int64_t maxNesting = 256;

/// Ops in the module, counting a function once for each call.
inline constexpr int64_t maxOps = 1'000'000;

/// Elements in a tensor, or points in the domain of an op, where an extent of
/// zero counts as one. Sums of many such sizes in bytes still fit in 64 bits.
inline constexpr int64_t maxElements = int64_t{1} << 40;
inline constexpr int64_t maxPoints = int64_t{1} << 56;

/// The bound of a `?` extent. The host hands sizes over in 32 bits.
inline constexpr int64_t maxVaryingExtent = int64_t{1} << 30;

inline constexpr int64_t maxRank = 32;

} // namespace monograph::limits

#endif // MONOGRAPH_TRANSFORMS_INPUTLIMITS_H
