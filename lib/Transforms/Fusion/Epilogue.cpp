//===- Epilogue.cpp - What a library can do to its sums -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Epilogue.h"

#include "Gelu.h"
#include "Rewriting.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;

Epilogue::Epilogue(Value sums, Type element, int64_t numChannels,
                   int64_t channelStride, Abilities abilities)
    : element(element), abilities(abilities),
      domain({getNumElements(sums) / numChannels / channelStride, numChannels,
              channelStride}) {
  Chain chain;
  chain.result = sums;
  chain.ops.push_back(sums.getDefiningOp());
  found = chain;
  while (isa<FloatType>(element) && isOnlyLoaded(chain.ops.back())) {
    Readers readers = getReaders(chain.ops.back());
    MapOp map = readers.size() == 1
                    ? getFollower(readers.front().first, chain.ops.back())
                    : MapOp();
    if (!map || !extend(chain, map))
      break;
    if (getElementTypeOrSelf(chain.result) == element)
      found = chain;
  }
  // The draft of the map that ended the chain would count as a reader.
  drafts.resize(found.ops.size() - 1);
  if (!abilities.gelu || found.activation != Activation::None ||
      getElementTypeOrSelf(found.result) != element)
    return;
  SmallVector<MapOp> gelu = matchTanhGelu(found.result);
  if (gelu.empty())
    return;
  llvm::append_range(found.ops, gelu);
  found.result = gelu.back().getResult(0);
  found.activation = Activation::TanhGelu;
}

Value Epilogue::findTensor(Value value, AffineExpr position,
                           int64_t size) const {
  if (auto widening = value.getDefiningOp<arith::ExtFOp>())
    value = widening.getIn();
  auto load = value.getDefiningOp<LoadOp>();
  bool isFound = load && load.getType() == element &&
                 getNumElements(load.getTensor()) == size &&
                 areEqualIndices(getPosition(load), position, domain);
  return isFound ? load.getTensor() : Value();
}

Value Epilogue::findPlainBias(const Chain &chain) const {
  if (chain.steps.size() != 1 ||
      !isa<arith::AddFOp>(chain.steps[0]->getOwner()))
    return {};
  return findTensor(chain.steps[0]->get(),
                    getAffineDimExpr(1, element.getContext()), domain[1]);
}

/// Takes the op of a draft that uses the running value.
bool Epilogue::addStep(Chain &chain, OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return llvm::is_contained({element, getAccumulatorType(element)},
                              op->getResult(0).getType());
  if (op->getNumOperands() != 2 || chain.activation != Activation::None)
    return false;
  OpOperand &other = op->getOpOperand(1 - use.getOperandNumber());
  if (isa<arith::MaximumFOp>(op)) {
    chain.activation = Activation::Relu;
    return abilities.relu && getConstantFloat(other.get()) == 0;
  }

  bool isFirst = use.getOperandNumber() == 0;
  bool scales = isa<arith::MulFOp>(op) || (isa<arith::DivFOp>(op) && isFirst),
       shifts = isa<arith::AddFOp>(op) || (isa<arith::SubFOp>(op) && isFirst);
  llvm::SmallBitVector used =
      getUsedDims(other.get(), cast<StageOp>(op->getParentOp()));
  if (used.reset(1).none()) {
    chain.steps.push_back(&other);
    return abilities.scale ? shifts || (scales && !chain.residual)
                           : abilities.bias && findPlainBias(chain);
  }
  if (!abilities.residual || chain.residual || !isa<arith::AddFOp>(op))
    return false;
  chain.residual =
      findTensor(other.get(), getIdentityPosition(domain, op->getContext()),
                 ShapedType::getNumElements(domain));
  return chain.residual != nullptr;
}

bool Epilogue::extend(Chain &chain, MapOp map) {
  OpBuilder builder(map);
  StageBuilder stage(builder, map.getLoc(), domain);
  AffineExpr position = getIdentityPosition(domain, map.getContext());
  MapOp draft = *drafts.emplace_back(stage.buildMap(
      stage.evaluate(map, delinearizeIndex(position, map.getShape()))));
  auto loads = llvm::filter_to_vector(getLoads(draft), [&](LoadOp load) {
    return load.getTensor() == chain.result;
  });
  if (loads.size() != 1 ||
      !areEqualIndices(getPosition(loads[0]), position, domain))
    return false;
  for (Value value = loads[0];;) {
    if (!value.hasOneUse())
      return false;
    OpOperand &use = *value.use_begin();
    if (isa<YieldOp>(use.getOwner()))
      break;
    if (!addStep(chain, use))
      return false;
    value = use.getOwner()->getResult(0);
  }
  chain.result = map.getResult(0);
  chain.ops.push_back(map);
  return true;
}

/// The bias is what the steps make of 0, and the scale what those that scale
/// make of 1.
Value Epilogue::buildSteps(Expander &expander, bool isBias) const {
  auto steps = llvm::filter_to_vector(found.steps, [&](OpOperand *step) {
    return isBias || isa<arith::MulFOp, arith::DivFOp>(step->getOwner());
  });
  if (steps.empty())
    return {};
  return expander.map(domain[1], [&](StageBuilder &stage,
                                     Expander::Point point) {
    Type wide = expander.builder.getF32Type();
    AffineExpr zero = expander.builder.getAffineConstantExpr(0);
    Value value = stage.real(wide, isBias ? 0 : 1);
    for (OpOperand *step : steps) {
      Value operand = stage.convertFloat(
          stage.evaluateValue(step->get(), {zero, point[0], zero}), wide);
      value =
          TypeSwitch<Operation *, Value>(step->getOwner())
              .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(
                  [&]<typename Op>(Op) {
                    return stage.create<Op>(value, operand);
                  });
    }
    return stage.convertFloat(value, isBias ? element : wide);
  });
}

Value Epilogue::buildScale(Expander &expander) const {
  return buildSteps(expander, /*isBias=*/false);
}

Value Epilogue::buildBias(Expander &expander) const {
  Value plain = findPlainBias(found);
  return plain ? plain : buildSteps(expander, /*isBias=*/true);
}

void Epilogue::replaceWith(Value value) {
  drafts.clear();
  found.result.replaceAllUsesWith(value);
  for (Operation *op : llvm::reverse(found.ops))
    op->erase();
}
