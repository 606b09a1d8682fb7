//===- StageOps.cpp - Stages and kernels ----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

static LogicalResult verifyStage(StageOp stage, TypeRange expected) {
  SmallVector<int64_t> domain = stage.getDomain();
  if (llvm::any_of(domain, [](int64_t extent) {
        return extent < 0 && ShapedType::isStatic(extent);
      }))
    return stage.emitOpError("expected no negative extent");
  if (failed(verifySizes(stage, domain, stage.getSizes())))
    return failure();
  if (!llvm::equal(stage.getYieldedValues().getTypes(), expected))
    return stage.emitOpError()
           << "expected the body to yield (" << expected << "), but it yields ("
           << stage.getYieldedValues().getTypes() << ")";
  return success();
}

SmallVector<int64_t> MapOp::getDomain() { return llvm::to_vector(getShape()); }

LogicalResult MapOp::verifyRegions() {
  SmallVector<Type> elements;
  for (Value result : getResults()) {
    if (monograph::getShape(result) != getShape())
      return emitOpError() << "expected results of shape [" << getShape()
                           << "], but one is " << result.getType();
    elements.push_back(getElementTypeOrSelf(result));
  }
  return verifyStage(*this, elements);
}

SmallVector<int64_t> ReduceOp::getDomain() {
  SmallVector<int64_t> domain(getType().getShape());
  llvm::append_range(domain, getExtents());
  return domain;
}

LogicalResult monograph::verifyCombiner(Operation *op, Combiner combiner,
                                        Type type) {
  bool isGeneric = llvm::is_contained(
      {Combiner::Add, Combiner::Mul, Combiner::Max, Combiner::Min}, combiner);
  bool needsFloat =
      combiner == Combiner::MaxNum || combiner == Combiner::MinNum;
  if (isGeneric || needsFloat == isa<FloatType>(type))
    return success();
  return op->emitOpError() << "cannot combine " << type << " with '"
                           << stringifyCombiner(combiner) << "'";
}

LogicalResult ReduceOp::verifyRegions() {
  Type element = getType().getElementType();
  return failure(failed(verifyCombiner(*this, getCombiner(), element)) ||
                 failed(verifyStage(*this, element)));
}

SmallVector<int64_t> ScatterOp::getDomain() {
  return llvm::to_vector(getShape());
}

LogicalResult ScatterOp::verifyRegions() {
  if (std::optional<Combiner> combiner = getCombiner()) {
    // Updates meet in no set order, which must not show.
    using enum Combiner;
    if (!getAccumulate() ||
        !llvm::is_contained({Max, Min, UMax, UMin}, *combiner))
      return emitOpError("expected 'accumulate by' max, min, umax or umin");
    if (failed(verifyCombiner(*this, *combiner, getType().getElementType())))
      return failure();
  }
  SmallVector<Type> expected = {getType().getElementType()};
  expected.append(getType().getRank(), IndexType::get(getContext()));
  return verifyStage(*this, expected);
}

/// Verifies the map of a load or an index op.
static LogicalResult verifyIndexMap(Operation *op, AffineMap map,
                                    size_t numSymbols, size_t numResults) {
  auto stage = op->getParentOfType<StageOp>();
  if (!stage)
    return op->emitOpError("expected to be in mg.map, mg.reduce or mg.scatter");
  size_t numDims = stage.getDomain().size();
  if (map.getNumDims() != numDims || map.getNumSymbols() != numSymbols ||
      map.getNumResults() != numResults)
    return op->emitOpError()
           << "expected a map with " << numDims << " dimensions, " << numSymbols
           << " symbols and " << numResults << " results, but got "
           << AffineMapAttr::get(map);

  bool isAffine = true;
  map.walkExprs([&](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add)
      return;
    auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
    isAffine &= constant && (expr.getKind() == AffineExprKind::Mul ||
                             constant.getValue() > 0);
  });
  if (!isAffine)
    return op->emitOpError(
        "expected constant factors and positive constant divisors");
  return success();
}

LogicalResult LoadOp::verify() {
  return verifyIndexMap(*this, getMap(), getSymbols().size(),
                        getTensor().getType().getRank());
}

LogicalResult IndexOp::verify() {
  return verifyIndexMap(*this, getMap(), getSymbols().size(), 1);
}

bool KernelOp::canFault() {
  return getBody()
      ->walk([](Operation *op) {
        return isa<CheckOp, scf::WhileOp>(op) ? WalkResult::interrupt()
                                              : WalkResult::advance();
      })
      .wasInterrupted();
}

LogicalResult KernelOp::verifyRegions() {
  size_t numStages = 0;
  for (Operation &op : getBody()->without_terminator()) {
    if (!isa<StageOp>(op))
      return op.emitOpError("cannot be in a kernel, which holds only stages");
    ++numStages;
  }
  if (numStages != getReplicated().size())
    return emitOpError() << "expected " << numStages
                         << " entries in 'replicated', but got "
                         << getReplicated().size();
  for (auto [stage, isWhole] :
       llvm::zip_equal(getOps<StageOp>(), getReplicated())) {
    int64_t numOutputs = isa<ReduceOp>(*stage)
                             ? getNumElements(stage->getResult(0))
                             : ShapedType::getNumElements(stage.getDomain());
    if (isWhole || numOutputs % getRows() == 0)
      continue;
    InFlightDiagnostic error =
        emitOpError() << "expected its " << getRows() << " rows to divide the "
                      << numOutputs << " outputs of a stage";
    error.attachNote(stage.getLoc()) << "the stage is here";
    return error;
  }
  if (!llvm::all_of(getYieldedValues(), llvm::IsaPred<OpResult>))
    return emitOpError("expected to yield the results of stages");
  return success();
}

void DispatchOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getCanFault())
    effects.emplace_back(MemoryEffects::Write::get(), FaultResource::get());
}

/// Verifies that `inputs` and `outputs` have the elements of the kernel `name`.
static LogicalResult verifyKernelUse(Operation *op,
                                     SymbolTableCollection &symbols,
                                     FlatSymbolRefAttr name, ValueRange inputs,
                                     ValueRange outputs) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(op, name);
  if (!kernel)
    return op->emitOpError() << "expected " << name << " to be an mg.kernel";
  auto haveSameElements = [](Value a, Value b) {
    return isa<RankedTensorType>(b.getType()) &&
           getNumElements(a) == getNumElements(b) &&
           getElementTypeOrSelf(a) == getElementTypeOrSelf(b);
  };
  if (llvm::equal(inputs, kernel.getArguments(), haveSameElements) &&
      llvm::equal(outputs, kernel.getYieldedValues(), haveSameElements))
    return success();
  InFlightDiagnostic error = op->emitOpError("does not match its kernel");
  error.attachNote(kernel.getLoc())
      << "the kernel takes (" << kernel.getBody()->getArgumentTypes()
      << ") and yields (" << kernel.getYieldedValues().getTypes() << ")";
  return error;
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getPools() && getPools()->size() != getNumResults())
    return emitOpError("expected one pool for each result");
  return verifyKernelUse(*this, symbols, getKernelAttr(), getInputs(),
                         getResults());
}

void RunOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &input : getInputsMutable())
    effects.emplace_back(MemoryEffects::Read::get(), &input);
  for (OpOperand &output : getOutputsMutable())
    effects.emplace_back(MemoryEffects::Write::get(), &output);
  if (getCanFault())
    effects.emplace_back(MemoryEffects::Write::get(), FaultResource::get());
}

LogicalResult RunOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyKernelUse(*this, symbols, getKernelAttr(), getInputs(),
                         getOutputs());
}
