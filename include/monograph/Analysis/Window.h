//===- Window.h - What a block holds of a buffer ----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_WINDOW_H
#define MONOGRAPH_ANALYSIS_WINDOW_H

#include "monograph/Analysis/Reach.h"

namespace monograph {

/// What each block of a resident node has of a buffer: an `mg.hold`, and what
/// follows from it.
struct Window {
  /// A piece of the buffer travels in one store with the number of its round.
  static constexpr int64_t packetBytes = 8, maxPayloadBytes = 4;
  /// A sender may be a round ahead of a receiver, but never two.
  static constexpr int64_t numRounds = 2;

  static Window get(HoldOp hold);

  /// Returns true if each block has and writes all of it for itself.
  bool isReplica() const { return slice == Reach::anywhere; }
  /// Returns true if each block is sent the slices of all the others.
  bool isGathered() const { return isMailed && halo == 0; }
  /// Returns true if all that a block reads is in its window.
  bool covers(const Reach &read) const {
    return isReplica() || isGathered() ||
           (read.slice == slice && read.halo <= halo);
  }

  int64_t getElementBytes() const {
    return getByteSize(mlir::getElementTypeOrSelf(buffer));
  }
  /// Returns the elements that a block has room for.
  int64_t getLength() const;
  /// Returns the shared memory that they take.
  int64_t getBytes() const {
    return llvm::alignTo(getLength() * getElementBytes(), vectorBytes);
  }

  int64_t getPayloadBytes() const;
  /// Returns the packets that a block is sent in a round. Blocks without rows
  /// send theirs too, so that none is left behind.
  int64_t getNumPackets() const;
  /// Returns the places where those lie. Blocks take them in turn.
  int64_t getNumPlaces(Scope scope) const;
  /// Returns the device memory of all places, or a block's shared memory.
  int64_t getMailboxBytes(Scope scope) const;

  mlir::Value buffer;
  int64_t numBlocks = 1, slice = Reach::anywhere, halo = 0;
  bool isMailed = false;
};

/// Returns true for an argument whose size varies from call to call.
bool mayBeSmaller(mlir::Value buffer);

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_WINDOW_H
