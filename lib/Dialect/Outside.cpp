//===- Outside.cpp - Ops that the host supplies ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

LogicalResult
PtxKernelAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringRef,
                      StringRef, DenseI64ArrayAttr grid, int64_t threads,
                      int64_t sharedBytes, ArrayAttr arguments) {
  auto isExtent = [](int64_t blocks) {
    return blocks > 0 && llvm::isInt<32>(blocks);
  };
  if (grid.size() != 3 || !llvm::all_of(grid.asArrayRef(), isExtent))
    return emitError() << "expected a grid of three positive extents";
  if (threads < 1 || threads > maxBlockThreads ||
      !llvm::isUInt<31>(sharedBytes))
    return emitError() << "expected from 1 to " << maxBlockThreads
                       << " threads, and a size of shared memory";
  for (Attribute argument : arguments) {
    Type type = isa<IntegerAttr, FloatAttr>(argument)
                    ? cast<TypedAttr>(argument).getType()
                    : Type();
    if (!type || (!type.isIndex() && type.getIntOrFloatBitWidth() > 64))
      return emitError() << "expected a number of up to 64 bits as an "
                            "argument, but got "
                         << argument;
  }
  return success();
}

/// Returns true if `values` have the elements of tensors of `types`.
static bool holdTensors(ValueRange values, TypeRange types) {
  return llvm::equal(values, types, [](Value value, Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape() &&
           tensor.getElementType() == getElementTypeOrSelf(value) &&
           tensor.getNumElements() == getNumElements(value);
  });
}

static LogicalResult verifyKernel(Operation *op, OutsideAttr callee) {
  if (callee.getOnHost() || !callee.getGroup().empty())
    return op->emitOpError("cannot have a kernel and also need the host");
  FunctionType signature = callee.getSignature();
  uint64_t numTensors = signature.getNumInputs() + signature.getNumResults() -
                        callee.getWrites().size();
  for (Attribute argument : callee.getKernel().getArguments())
    if (auto number = dyn_cast<IntegerAttr>(argument);
        number && number.getType().isIndex() &&
        number.getValue().uge(numTensors))
      return op->emitOpError() << "passes tensor " << number.getInt()
                               << " to its kernel, but has " << numTensors;
  return success();
}

LogicalResult OutsideAttr::verifyCall(Operation *op, ValueRange inputs,
                                      ValueRange outputs) const {
  FunctionType signature = getSignature();
  if (isa<LibraryCallOp>(op))
    return op->emitOpError("cannot call an outside op; use 'mg.outside'");
  if (getOp().empty() || getOp().contains('\0') || getConfig().contains('\0'))
    return op->emitOpError("expected a name, and no null character");
  if (!holdTensors(inputs, signature.getInputs()) ||
      !holdTensors(outputs, signature.getResults()))
    return op->emitOpError() << "expected the elements of " << signature;
  llvm::SmallDenseSet<int64_t> written;
  for (auto [result, input] : llvm::enumerate(getWrites().asArrayRef())) {
    if (uint64_t(input) >= inputs.size() || !written.insert(input).second)
      return op->emitOpError() << "expected 'writes' to number operands, each "
                                  "once, but it has "
                               << input;
    if (result >= outputs.size() ||
        signature.getResult(result) != signature.getInput(input) ||
        (isa<CallNodeOp>(op) && outputs[result] != inputs[input]))
      return op->emitOpError() << "expected result " << result
                               << " to be the new value of operand " << input;
  }
  return getKernel() ? verifyKernel(op, *this) : success();
}

int64_t OutsideAttr::getWorkspaceBytes(const Target &, TypeRange) const {
  return 0;
}

Callee OutsideOp::getCallee() {
  MLIRContext *context = getContext();
  return OutsideAttr::get(
      context, getOpName(),
      FunctionType::get(context, getInputs().getTypes(), getResultTypes()),
      DenseI64ArrayAttr::get(context, getWrites()), getConfig().value_or(""),
      getGroup().value_or(""), getOnHost(), getKernelAttr());
}

void OutsideOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getOrdered() || getGroup())
    effects.emplace_back(MemoryEffects::Write::get(), FaultResource::get());
}

LogicalResult OutsideOp::verify() {
  if (getGroup() == "")
    return emitOpError("expected its group to have a name");
  return getCallee().verifyCall(*this, getInputs(), getResults());
}
