//===- LibraryCall.cpp - Work that a library enqueues ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LibraryCall.h"
#include "monograph/Runtime/Memory.h"
#include "monograph/Runtime/Tensor.h"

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
