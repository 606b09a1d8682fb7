//===- MemoryOps.cpp - Pools and buffers ----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

using namespace mlir;
using namespace monograph;

template <typename Op>
static LogicalResult verifyMarker(Op marker, SymbolTableCollection &symbols) {
  auto pool =
      symbols.lookupNearestSymbolFrom<MemPoolOp>(marker, marker.getPoolAttr());
  if (!pool && marker.getPool() == MemPoolOp::defaultName)
    return success();
  if (!pool)
    return marker.emitOpError() << "names an unknown pool; declare it in the "
                                   "module with 'mg.mempool "
                                << marker.getPoolAttr() << "'";
  if (!marker.getDevice() || !pool.getDevice() ||
      marker.getDevice() == pool.getDevice())
    return success();
  InFlightDiagnostic error = marker.emitOpError()
                             << "expected device " << *pool.getDevice()
                             << ", but got device " << *marker.getDevice();
  error.attachNote(pool.getLoc()) << "the pool is declared here";
  return error;
}

LogicalResult MemPoolBeginOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyMarker(*this, symbols);
}

LogicalResult MemPoolEndOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyMarker(*this, symbols);
}

LogicalResult DeallocOp::verify() {
  Block *block = getOperation()->getBlock();
  auto alloc = getBuffer().getDefiningOp<AllocOp>();
  if (!alloc || alloc->getBlock() != block)
    return emitOpError("expected a buffer from an mg.alloc in the same block");
  for (Operation *user : getBuffer().getUsers()) {
    Operation *ancestor = block->findAncestorOpInBlock(*user);
    if (!ancestor || !getOperation()->isBeforeInBlock(ancestor))
      continue;
    InFlightDiagnostic error =
        user->emitOpError("uses a buffer after the end of its lifetime");
    error.attachNote(alloc.getLoc()) << "the lifetime starts here";
    error.attachNote(getLoc()) << "and ends here";
    return error;
  }
  return success();
}

LogicalResult GlobalBufferOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto global = symbols.lookupNearestSymbolFrom<ml_program::GlobalOp>(
      *this, getGlobalAttr());
  if (!global)
    return emitOpError() << "expected " << getGlobalAttr()
                         << " to be an ml_program.global";
  if (global.getIsMutable() == getConstant())
    return emitOpError("expected to be constant unless its global is mutable");
  if (getByteSize(global.getType()) != getByteSize(getType()))
    return emitOpError() << "expected the size of " << global.getType();
  return success();
}
