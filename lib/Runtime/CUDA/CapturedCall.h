//===- CapturedCall.h - A library call as nodes -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_CAPTUREDCALL_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_CAPTUREDCALL_H

#include "LibraryCall.h"
#include "LibraryNode.h"

namespace monograph::runtime::cuda {

/// Gives the nodes of a library call for any addresses. It is thread-safe.
class CapturedCall {
public:
  /// The bytes of device memory that the constructor needs for stand-ins.
  static size_t getScratchBytes(const LibraryCall &call);

  CapturedCall(Context &context, std::unique_ptr<LibraryCall> call,
               char *scratch);

  /// Returns the nodes in the order in which they run.
  std::vector<LibraryNode> getNodes(Addresses addresses) const;

  const std::unique_ptr<LibraryCall> call;

private:
  /// A word of a node that is an operand's address plus a constant.
  struct Relocation {
    size_t node, word, operand;
    uint64_t addend;
  };

  std::vector<LibraryNode> capture(Addresses addresses) const;
  bool findRelocations(Addresses first, Addresses second);

  Context &context;
  std::vector<LibraryNode> nodes;
  std::vector<Relocation> relocations;
  bool isRelocatable;
};

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_CAPTUREDCALL_H
