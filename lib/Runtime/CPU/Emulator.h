//===- Emulator.h - GPU threads as fibers -----------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_EMULATOR_H
#define MONOGRAPH_LIB_RUNTIME_CPU_EMULATOR_H

#include "monograph/Program/KernelABI.h"

#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>

namespace monograph::runtime::cpu {

/// Memory between two stretches that fault when they are touched.
class GuardedMemory {
public:
  /// `guardBytes` is a number of whole pages, and may be 0.
  GuardedMemory(size_t bytes, size_t guardBytes);
  GuardedMemory(const GuardedMemory &) = delete;
  ~GuardedMemory();

  char *getEnd() const { return end; }

private:
  size_t mappedBytes;
  char *mapping, *end;
};

struct Block {
  abi::HostFunction function;
  void *const *arguments;
  uint32_t index;
  uint32_t threads;
  void *shared;
  /// Called once, when all threads have reached their wait for earlier kernels.
  std::function<void()> finishEarlierKernels;
  int64_t sharedPitch = 0;
};

/// Runs blocks of a GPU kernel, which may wait for each other. With `random`,
/// they and their threads take their turns in a random order. Returns why a
/// block could not finish, if one could not.
std::optional<std::string> emulateBlocks(std::span<const Block> blocks,
                                         std::mt19937_64 *random);

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_EMULATOR_H
