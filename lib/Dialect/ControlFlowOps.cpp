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

/// This comes before the regions' own verifiers and the interfaces', whose
/// messages say less.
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

LogicalResult CondOp::verify() {
  if (failed(verifySingleInteger(*this, getPredicate(), 1, "predicate")))
    return failure();
  return verifyArms(*this);
}

LogicalResult SwitchOp::verify() {
  if (getArms().empty())
    return emitOpError("expected at least one arm");
  if (failed(verifySingleInteger(*this, getSelector(), 32, "selector")))
    return failure();
  return verifyArms(*this);
}

LogicalResult WhileOp::verify() {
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

//===----------------------------------------------------------------------===//
// What upstream's analyses ask
//===----------------------------------------------------------------------===//

using Successors = SmallVectorImpl<RegionSuccessor>;

MutableOperandRange YieldOp::getMutableSuccessorOperands(RegionSuccessor) {
  // A loop keeps the predicate to itself.
  unsigned first =
      isa<WhileOp>((*this)->getParentOp()) && getNumOperands() != 0;
  return {*this, first, getNumOperands() - first};
}

/// An arm that is left out leads straight to the end of its branch.
static RegionSuccessor getSuccessor(Region &arm) {
  Operation *branch = arm.getParentOp();
  return arm.empty() ? RegionSuccessor(branch, branch->getResults())
                     : RegionSuccessor(&arm);
}

static void getArmSuccessors(Operation *branch, RegionBranchPoint point,
                             Successors &successors) {
  if (point.isParent())
    llvm::append_range(successors,
                       llvm::map_range(branch->getRegions(), getSuccessor));
  else
    successors.emplace_back(branch, branch->getResults());
}

/// Returns the integer that a scalar or a tensor is known to hold.
static std::optional<uint64_t> getKnownInteger(Attribute constant) {
  if (auto dense = dyn_cast_if_present<DenseIntElementsAttr>(constant))
    return dense.getSplatValue<APInt>().getZExtValue();
  if (auto integer = dyn_cast_if_present<IntegerAttr>(constant))
    return integer.getValue().getZExtValue();
  return std::nullopt;
}

void CondOp::getSuccessorRegions(RegionBranchPoint point,
                                 Successors &successors) {
  getArmSuccessors(*this, point, successors);
}

void CondOp::getEntrySuccessorRegions(ArrayRef<Attribute> operands,
                                      Successors &successors) {
  if (std::optional<uint64_t> isTrue = getKnownInteger(operands.front()))
    return successors.push_back(
        getSuccessor(*isTrue ? getThenArm() : getElseArm()));
  getSuccessorRegions(RegionBranchPoint::parent(), successors);
}

void SwitchOp::getSuccessorRegions(RegionBranchPoint point,
                                   Successors &successors) {
  getArmSuccessors(*this, point, successors);
}

void SwitchOp::getEntrySuccessorRegions(ArrayRef<Attribute> operands,
                                        Successors &successors) {
  if (std::optional<uint64_t> arm = getKnownInteger(operands.front()))
    return successors.push_back(getSuccessor(
        getArms()[std::min<uint64_t>(*arm, getArms().size() - 1)]));
  getSuccessorRegions(RegionBranchPoint::parent(), successors);
}

void WhileOp::getSuccessorRegions(RegionBranchPoint, Successors &successors) {
  successors.emplace_back(&getRegion(), getRegionIterArgs());
  successors.emplace_back(*this, getResults());
}

OperandRange WhileOp::getEntrySuccessorOperands(RegionSuccessor) {
  return getInits();
}

SmallVector<Region *> WhileOp::getLoopRegions() { return {&getRegion()}; }

Block::BlockArgListType WhileOp::getRegionIterArgs() {
  return getBody()->getArguments();
}

std::optional<MutableArrayRef<OpOperand>> WhileOp::getYieldedValuesMutable() {
  return getBody()->back().getOpOperands().drop_front();
}

std::optional<ResultRange> WhileOp::getLoopResults() { return getResults(); }
