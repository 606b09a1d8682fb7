//===- Target.h - What code is generated for --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_TARGET_H
#define MONOGRAPH_DIALECT_TARGET_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace monograph {

constexpr int64_t warpSize = 32, maxBlockThreads = 1024;

/// What `#mg.target` stands for.
struct Target {
  enum class Kind {
    Host,
    CUDA,
    /// The kernels of a GPU, compiled for the host so that tests can run them.
    EmulatedCUDA,
  };

  /// What a module is shaped for until it names a target.
  static constexpr llvm::StringLiteral typicalGPU = "sm_90";

  /// Takes "cpu", "x86-64", "x86-64-v3", "sm_<N>" or "sm_<N>-emulated". A size
  /// of 0 stands for that of the architecture's best-known device.
  static llvm::Expected<Target> parse(llvm::StringRef name,
                                      int64_t multiprocessors = 0,
                                      int64_t sharedBytes = 0);

  /// Returns a name that `parse` takes, and that means the same on any host.
  std::string getName() const;

  /// Returns true if a block is many threads, and not a call on the host.
  bool hasThreads() const { return kind != Kind::Host; }
  bool hasProgrammaticEdges() const { return computeCapability >= 90; }

  /// Returns the shared memory that the compiler plans a block with. With no
  /// more, two blocks fit on a large multiprocessor, and the code also runs on
  /// every smaller GPU.
  int64_t getSharedBudget() const {
    return std::min<int64_t>(sharedBytes, 96 << 10);
  }

  Kind kind = Kind::Host;
  /// The processor, by LLVM's name for it.
  std::string architecture;
  unsigned computeCapability = 0;
  /// On the host, the threads that work is spread for.
  int64_t multiprocessors = 0;
  /// The most that a block may have.
  int64_t sharedBytes = 0;
  int64_t clusterBlocks = 1;
  /// It holds only for a GPU, or for its emulation.
  bool usesCudnn = false;
};

} // namespace monograph

#endif // MONOGRAPH_DIALECT_TARGET_H
