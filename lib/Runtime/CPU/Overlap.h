//===- Overlap.h - Emulates kernels that start early ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_OVERLAP_H
#define MONOGRAPH_LIB_RUNTIME_CPU_OVERLAP_H

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace monograph::runtime::cpu {

/// With programmatic edges, a kernel may start before any earlier one of its
/// graph has written a byte. This keeps what buffers held then, so that a block
/// can be shown that until it waits.
class Overlap {
public:
  /// Forgets it all, where every kernel so far is sure to have ended.
  void settle() { saved.clear(); }

  /// Notes the buffers of the node that is about to run, by their numbers.
  void startNode(const std::map<uint32_t, std::span<char>> &buffers);
  /// Returns true if an earlier node has changed one of them.
  bool hasStaleBuffers() const { return !stale.empty(); }
  /// Exchanges their old contents with the new.
  void exchange();

private:
  std::map<uint32_t, std::vector<char>> saved;
  std::vector<std::pair<std::span<char>, std::vector<char> *>> stale;
};

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_OVERLAP_H
