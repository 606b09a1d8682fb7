//===- Resident.cpp - Checks what resident nodes hold ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checks.h"
#include "monograph/Analysis/Window.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

static SmallVector<HoldOp> getHolds(ResidentOp node) {
  SmallVector<HoldOp> holds;
  node.walk([&](HoldOp hold) { holds.push_back(hold); });
  return holds;
}

LogicalResult checker::verifyCopiesBack(ResidentOp node,
                                        ArrayRef<Touch> touches) {
  DenseSet<Value> held;
  for (HoldOp hold : getHolds(node)) {
    Value buffer = hold.getBuffer();
    if (!held.insert(buffer).second)
      return hold.emitOpError("holds a buffer that is held already");
    if (node.owns(buffer) && buffer.getDefiningOp<AllocOp>())
      continue;
    auto isTouch = [&](const Touch &touch) { return touch.value == buffer; };
    bool isWritten = llvm::any_of(touches, [&](const Touch &touch) {
      return isTouch(touch) && touch.writes;
    });
    if ((isWritten && buffer.getDefiningOp<GlobalBufferOp>()) ||
        mayBeSmaller(buffer))
      return hold.emitOpError("cannot hold a global that it writes, or an "
                              "argument whose size varies");
    // The node's edges then protect the copies too.
    if (llvm::none_of(touches, isTouch))
      return hold.emitOpError("expected a buffer that the node uses");
    if (!isWritten)
      continue;
    Place place = getPlace(buffer);
    const Touch *other = llvm::find_if(touches, [&](const Touch &touch) {
      return touch.value != buffer && touch.place.overlaps(place);
    });
    if (other != touches.end()) {
      InFlightDiagnostic error = hold.emitOpError(
          "would copy a buffer back over another that the node uses");
      error.attachNote(other->op->getLoc()) << "the other is used here";
      return error;
    }
  }
  return success();
}

namespace {
/// The bytes of a window or of a mailbox.
struct Claim {
  HoldOp hold;
  int64_t offset, bytes;
};
} // namespace

/// Checks that `claims` lie apart, from `end` up to `limit`.
static LogicalResult verifyClaims(MutableArrayRef<Claim> claims, int64_t end,
                                  int64_t limit, StringRef memory) {
  llvm::stable_sort(claims, [](const Claim &a, const Claim &b) {
    return a.offset < b.offset;
  });
  for (auto [hold, offset, bytes] : claims) {
    if (offset < end || offset % vectorBytes != 0)
      return hold.emitOpError()
             << "expected a multiple of " << vectorBytes << " that is at least "
             << end << ", where the memory before it ends, but got " << offset;
    if (offset > limit - bytes)
      return hold.emitOpError()
             << "ends past the " << limit << " bytes of " << memory;
    end = offset + bytes;
  }
  return success();
}

/// `begin` is where the shared memory of the node's kernels ends.
static LogicalResult verifyPlaces(ResidentOp node, int64_t begin,
                                  const Target &target) {
  SmallVector<Claim> onChip, inDevice;
  for (HoldOp hold : getHolds(node)) {
    Window window = Window::get(hold);
    if (window.halo * window.getElementBytes() % vectorBytes != 0)
      return hold.emitOpError() << "expected a halo that is a multiple of "
                                << vectorBytes << " bytes";
    onChip.push_back({hold, int64_t(hold.getOffset()), window.getBytes()});
    if (window.isMailed)
      (node.getScope() == Scope::Cluster ? onChip : inDevice)
          .push_back({hold, int64_t(*hold.getMail()),
                      window.getMailboxBytes(node.getScope())});
  }
  if (failed(verifyClaims(onChip, begin, target.sharedBytes,
                          "shared memory that a block has")))
    return failure();
  return verifyClaims(inDevice, 0, INT32_MAX, "mail that a grid may have");
}

LogicalResult checker::verifySchedule(ResidentOp node,
                                      const SymbolTable &symbols,
                                      const Target &target) {
  int64_t numThreads = *node.getThreads(), end = residentHeaderBytes;
  if (int64_t most = target.hasThreads() ? maxBlockThreads : 1;
      numThreads > most)
    return node.emitOpError()
           << "expected at most " << most << " threads, but got " << numThreads;
  if (int64_t most = getMaxBlocks(node.getScope(), target);
      int64_t(node.getBlocks()) > most)
    return node.emitOpError()
           << "has " << node.getBlocks() << " blocks, but the target runs only "
           << most << " at once in a " << stringifyScope(node.getScope());
  WalkResult result = node.walk([&](RunOp run) -> WalkResult {
    auto kernel = symbols.lookup<KernelOp>(run.getKernel());
    end = std::max(end, residentHeaderBytes + getSharedBytes(kernel));
    if (int64_t own = Grid(kernel).numThreads; own != numThreads)
      return run.emitOpError()
             << "has blocks of " << own
             << " threads, but its resident node has " << numThreads;
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();

  if (target.hasThreads() && end > target.sharedBytes)
    return node.emitOpError()
           << "needs " << end << " bytes of shared memory, but a block has "
           << target.sharedBytes;

  if (failed(verifyPlaces(node, end, target)))
    return failure();
  if (size_t count = getArguments(node).size(); count > maxResidentArguments)
    return node.emitOpError()
           << "needs the addresses of " << count
           << " buffers, and the limit is " << maxResidentArguments;
  return verifyExchanges(node, symbols);
}
