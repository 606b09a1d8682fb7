//===- CapturedCall.cpp - A library call as nodes -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A library shows its work only by enqueueing it on a stream that is being
// captured, which is too slow for a call, and unsafe in the primary context. So
// it is captured twice at load, with operands that move by different distances.
// A word that moves with an operand is its address, and later calls patch it as
// a linker would. Should a word change in any other way, no patch is trusted,
// and each new address is captured.
//
//===----------------------------------------------------------------------===//

#include "CapturedCall.h"

#include <algorithm>

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

/// Twice the greatest alignment that a library is promised.
static constexpr size_t spacing = 512;

/// An address in a node lies at most this far from its operand's. Half of an
/// address beside some other number does not.
static constexpr int64_t maxAddend = int64_t(1) << 38;

size_t CapturedCall::getScratchBytes(const LibraryCall &call) {
  return spacing * (call.operands.size() + 1) * (call.operands.size() + 1) +
         call.workspaceBytes;
}

CapturedCall::CapturedCall(Context &context, std::unique_ptr<LibraryCall> given,
                           char *scratch)
    : call(std::move(given)), context(context) {
  // Each stand-in is aligned no better than promised, and moves by a distance
  // of its own.
  scratch += -reinterpret_cast<uintptr_t>(scratch) % spacing;
  std::vector<char *> first, second;
  for (const Operand &operand : call->operands) {
    first.push_back(scratch + spacing * call->operands.size() * first.size() +
                    operand.getAlignment());
    second.push_back(first.back() + spacing * first.size());
  }
  nodes = capture(first);
  if (nodes.empty())
    fail(MG_INTERNAL_ERROR, "a library call left nothing to capture");
  isRelocatable = findRelocations(first, second);
}

std::vector<LibraryNode> CapturedCall::capture(Addresses addresses) const {
  RelaxedScope scope(context.handle);
  return readNodes(
      context
          .capture([&](CUstream stream) { call->enqueue(addresses, stream); })
          .get());
}

bool CapturedCall::findRelocations(Addresses first, Addresses second) {
  std::vector<LibraryNode> moved = capture(second);
  if (!std::ranges::equal(nodes, moved, &LibraryNode::isLike))
    return false;
  for (size_t node = 0; node < nodes.size(); ++node) {
    for (size_t word = 0; word < nodes[node].words.size(); ++word) {
      uint64_t value = nodes[node].words[word];
      uint64_t distance = moved[node].words[word] - value;
      if (distance == 0)
        continue;
      size_t operand = distance / spacing - 1;
      if (distance % spacing != 0 || operand >= first.size())
        return false;
      uint64_t addend = value - toDevicePointer(first[operand]);
      if (int64_t(addend) < -maxAddend || int64_t(addend) > maxAddend)
        return false;
      relocations.push_back({node, word, operand, addend});
    }
  }
  return true;
}

std::vector<LibraryNode> CapturedCall::getNodes(Addresses addresses) const {
  if (!isRelocatable)
    return capture(addresses);
  std::vector<LibraryNode> moved = nodes;
  for (auto [node, word, operand, addend] : relocations)
    moved[node].words[word] = toDevicePointer(addresses[operand]) + addend;
  return moved;
}
