//===- Target.h - What code is generated for --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TARGET_TARGET_H
#define MONOGRAPH_TARGET_TARGET_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace monograph {

struct Target {
  enum class Kind {
    Host,
    CUDA,
    /// The kernels of a GPU, compiled for the host so that tests can run them.
    EmulatedCUDA,
  };

  /// Takes "cpu", "x86-64", "x86-64-v3", "sm_<N>" or "sm_<N>-emulated".
  static llvm::Expected<Target> parse(llvm::StringRef name);

  /// Returns true if a block is many threads, and not a call on the host.
  bool hasThreads() const { return kind != Kind::Host; }
  bool hasProgrammaticEdges() const {
    return kind == Kind::CUDA && computeCapability >= 90;
  }

  Kind kind = Kind::Host;
  /// The processor, by LLVM's name for it.
  std::string architecture;
  unsigned computeCapability = 0;
};

} // namespace monograph

#endif // MONOGRAPH_TARGET_TARGET_H
