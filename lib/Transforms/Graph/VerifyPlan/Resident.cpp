//===- Resident.cpp - Checks what resident nodes hold ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checks.h"
#include "monograph/Analysis/Schedule.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

static SmallVector<HoldOp> getHolds(ResidentOp node) {
  SmallVector<HoldOp> holds;
  node.walk([&](HoldOp hold) { holds.push_back(hold); });
  return holds;
}

static bool mayBeSmaller(Value buffer) {
  auto argument = dyn_cast<BlockArgument>(buffer);
  return argument &&
         cast<func::FuncOp>(argument.getOwner()->getParentOp())
             .getArgAttr(argument.getArgNumber(), BoundedAttr::name);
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

  SmallVector<HoldOp> holds = getHolds(node);
  llvm::stable_sort(
      holds, [](HoldOp a, HoldOp b) { return a.getOffset() < b.getOffset(); });
  for (HoldOp hold : holds) {
    int64_t offset = hold.getOffset(), bytes = hold.getBytes();
    if (offset < end || offset % vectorBytes != 0)
      return hold.emitOpError()
             << "expected a multiple of " << vectorBytes << " that is at least "
             << end << ", where the memory before it ends, but got " << offset;
    if (offset > target.sharedBytes - bytes)
      return hold.emitOpError() << "ends past the " << target.sharedBytes
                                << " bytes of shared memory that a block has";
    end = offset + bytes;
  }
  if (size_t count = getArguments(node).size(); count > maxResidentArguments)
    return node.emitOpError()
           << "needs the addresses of " << count
           << " buffers, and the limit is " << maxResidentArguments;
  return verifyExchanges(node, symbols);
}
