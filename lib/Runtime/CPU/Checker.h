//===- Checker.h - The CPU's checking mode ----------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_CHECKER_H
#define MONOGRAPH_LIB_RUNTIME_CPU_CHECKER_H

#include "monograph/Runtime/Backend.h"

#include <random>

namespace monograph::runtime::cpu {

/// As a float of any width it is a NaN, and as an integer it is -1.
inline constexpr int poison = 0xff;

/// Takes every liberty that a GPU may, so that a missing edge, a bad overlap or
/// a read of unwritten memory shows in the results.
class Checker {
public:
  Checker(const fb::Entry &entry, const Slots &slots, uint64_t seed)
      : random(seed), entry(entry), slots(slots) {}

  /// Poisons the arenas and the results.
  void startCall(Bases bases);

  /// Poisons each buffer of the node whose bytes another buffer has used since.
  void touchBuffers(const fb::Node &node, Bases bases);

  /// Returns a random order of the nodes in which each follows its
  /// dependencies.
  std::vector<uint32_t> orderNodes(const fb::Graph &graph);
  std::vector<uint32_t> orderBlocks(uint32_t count);

  std::mt19937_64 random;

private:
  const fb::Entry &entry;
  Slots slots;
  /// The buffers whose bytes are still their own, by pool and offset.
  std::map<std::pair<uint32_t, uint64_t>, uint32_t> residents;
};

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_CHECKER_H
