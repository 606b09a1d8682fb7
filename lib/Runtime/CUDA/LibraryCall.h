//===- LibraryCall.h - Work that a library enqueues -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYCALL_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYCALL_H

#include "Context.h"
#include "monograph/Runtime/Backend.h"

namespace monograph::runtime::cuda {

/// An address that a library is given.
struct Operand {
  Operand(const fb::Buffer &buffer, uint64_t offset = 0)
      : buffer(&buffer), offset(offset) {}

  /// What the address is a multiple of in every call, up to 256.
  uint32_t getAlignment() const;

  const fb::Buffer *buffer;
  /// In bytes.
  uint64_t offset;
};

using Addresses = std::span<char *const>;

/// One call of a library, ready for any addresses that its operands may have.
class LibraryCall {
public:
  virtual ~LibraryCall() = default;

  /// Takes an address for each operand. Any thread may call it.
  virtual void enqueue(Addresses addresses, CUstream stream) = 0;

  std::vector<char *> locate(const Slots &slots, Bases bases) const;

  std::vector<Operand> operands;
  /// How much of the last operand is scratch memory, which may be filled.
  size_t workspaceBytes = 0;

protected:
  /// Adds the last operand, unless `buffer` is -1.
  void addWorkspace(const fb::Entry &entry, int32_t buffer);
};

/// Opens the first that is found of a library's versions, or returns null.
void *openLibrary(std::initializer_list<const char *> names);

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_LIBRARYCALL_H
