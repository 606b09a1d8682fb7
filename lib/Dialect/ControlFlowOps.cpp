//===- ControlFlowOps.cpp - Branches and loops ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

/// Verifies that `value` is, or holds, one integer of `width` bits.
static LogicalResult verifySingleInteger(Operation *op, Value value,
                                         unsigned width, StringRef role) {
  auto shaped = dyn_cast<ShapedType>(value.getType());
  bool isSingle =
      !shaped || (shaped.hasStaticShape() && shaped.getNumElements() == 1);
  if (isSingle && getElementTypeOrSelf(value).isSignlessInteger(width))
    return success();
  InFlightDiagnostic error = op->emitOpError()
                             << "expected the " << role << " to be one i"
                             << width << ", but it is " << value.getType();
  error.attachNote(value.getLoc()) << "the " << role << " is defined here";
  return error;
}

static LogicalResult verifyArms(Operation *op) {
  for (Region &arm : op->getRegions()) {
    TypeRange yielded;
    if (!arm.empty())
      yielded = TypeRange(arm.front().back().getOperands());
    if (llvm::equal(yielded, op->getResultTypes()))
      continue;
    InFlightDiagnostic error = op->emitOpError()
                               << "expected every arm to yield ("
                               << op->getResultTypes() << "), but arm "
                               << arm.getRegionNumber() << " yields ("
                               << yielded << ")";
    for (Region &shown : op->getRegions()) {
      if (shown.empty())
        continue;
      Operation &yield = shown.front().back();
      error.attachNote(yield.getLoc())
          << "arm " << shown.getRegionNumber() << " yields ("
          << yield.getOperandTypes() << ") here";
    }
    return error;
  }
  return success();
}

LogicalResult CondOp::verifyRegions() {
  if (failed(verifySingleInteger(*this, getPredicate(), 1, "predicate")))
    return failure();
  return verifyArms(*this);
}

LogicalResult SwitchOp::verifyRegions() {
  if (getArms().empty())
    return emitOpError("expected at least one arm");
  if (failed(verifySingleInteger(*this, getSelector(), 32, "selector")))
    return failure();
  return verifyArms(*this);
}

LogicalResult WhileOp::verifyRegions() {
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getValues().empty())
    return emitOpError("expected the body to end by yielding a predicate");
  if (failed(verifySingleInteger(*this, getPredicate(), 1, "predicate")) ||
      failed(verifySingleInteger(*this, getNextPredicate(), 1, "predicate")))
    return failure();
  if (!llvm::equal(getBody()->getArgumentTypes(), getResultTypes()))
    return emitOpError() << "expected the body to take (" << getResultTypes()
                         << "), but it takes (" << getBody()->getArgumentTypes()
                         << ")";
  if (llvm::equal(getNextCarries().getTypes(), getResultTypes()))
    return success();
  InFlightDiagnostic error = emitOpError()
                             << "expected the carries to keep their types ("
                             << getResultTypes() << ")";
  error.attachNote(yield.getLoc())
      << "the body yields (" << getNextCarries().getTypes() << ") here";
  return error;
}

void WhileOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  // A loop can pass the trip limit, but one whose results are unused may go.
  if (isa<MemRefType>(getPredicate().getType()))
    effects.emplace_back(MemoryEffects::Write::get(), FaultResource::get());
}
