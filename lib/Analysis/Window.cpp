//===- Window.cpp - What a block holds of a buffer ------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Window.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <numeric>

using namespace mlir;
using namespace monograph;

Window Window::get(HoldOp hold) {
  return {hold.getBuffer(),
          int64_t(hold->getParentOfType<ResidentOp>().getBlocks()),
          int64_t(hold.getSlice().value_or(Reach::anywhere)),
          int64_t(hold.getHalo().value_or(0)), hold.getMail().has_value()};
}

int64_t Window::getLength() const {
  if (isReplica() || isGathered())
    return std::max(getNumElements(buffer), numBlocks * slice);
  return slice + 2 * halo;
}

int64_t Window::getPayloadBytes() const {
  return std::gcd(std::gcd(slice, halo) * getElementBytes(), maxPayloadBytes);
}

int64_t Window::getNumPackets() const {
  if (!isMailed)
    return 0;
  return (isGathered() ? numBlocks * slice : 2 * halo) * getElementBytes() /
         getPayloadBytes();
}

int64_t Window::getNumPlaces(Scope scope) const {
  if (scope == Scope::Cluster || !isGathered())
    return numBlocks;
  // The readers of a place queue up and hold up its writers, but each place
  // costs the writers stores.
  constexpr int64_t fewestReaders = 4, mostReaders = 32, mostPlaces = 16;
  constexpr int64_t cheapStores = 32;
  return std::clamp(
      std::min(cheapStores * numBlocks / getNumPackets(), mostPlaces),
      llvm::divideCeilSigned(numBlocks, mostReaders),
      llvm::divideCeilSigned(numBlocks, fewestReaders));
}

int64_t Window::getMailboxBytes(Scope scope) const {
  return (scope == Scope::Grid ? getNumPlaces(scope) : 1) * numRounds *
         getNumPackets() * packetBytes;
}

bool monograph::mayBeSmaller(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  return argument &&
         cast<func::FuncOp>(argument.getOwner()->getParentOp())
             .getArgAttr(argument.getArgNumber(), BoundedAttr::name);
}
