//===- LibraryCall.cpp - Work that a library enqueues ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LibraryCall.h"
#include "monograph/Runtime/Memory.h"
#include "monograph/Runtime/Tensor.h"

#include <dlfcn.h>
#include <numeric>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

uint32_t Operand::getAlignment() const {
  uint64_t base =
      buffer->space() == fb::Space::Arena ? Pool::alignment : tensorAlignment;
  return std::gcd(base, buffer->offset() + offset);
}

std::vector<char *> LibraryCall::locate(const Slots &slots, Bases bases) const {
  std::vector<char *> addresses;
  addresses.reserve(operands.size());
  for (const Operand &operand : operands)
    addresses.push_back(slots.locate(*operand.buffer, bases) + operand.offset);
  return addresses;
}

void LibraryCall::addWorkspace(const fb::Entry &entry, int32_t buffer) {
  if (buffer == -1)
    return;
  const fb::Buffer &workspace = *entry.buffers()->Get(buffer);
  uint64_t padding = -workspace.offset() % Pool::alignment;
  if (workspace.space() == fb::Space::Arena && workspace.size() > padding) {
    operands.emplace_back(workspace, padding);
    workspaceBytes = workspace.size() - padding;
  }
}

void *cuda::openLibrary(std::initializer_list<const char *> names) {
  // One that PyTorch has loaded comes first, wherever it lies.
  for (int flags : {RTLD_NOLOAD, 0})
    for (const char *folder : {"", "/usr/local/cuda/lib64/"})
      for (const char *name : names)
        if (void *library =
                dlopen(concat(folder, name).c_str(), RTLD_NOW | flags))
          return library;
  return nullptr;
}
