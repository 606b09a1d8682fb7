//===- Mask.cpp - What the mask of an attention means ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A mask is a conjunction of conditions, and a sum of addends. A condition that
// bounds the distance from a query to a key by a constant joins the band. One
// with a bound that is read on the device is only a hint.
//
//===----------------------------------------------------------------------===//

#include "Mask.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace monograph;
using Predicate = arith::CmpIPredicate;

SmallVector<int64_t> monograph::getScoreShape(AttentionOp op) {
  SmallVector<int64_t> shape(monograph::getShape(op.getQuery()));
  shape[KeyDim] = monograph::getShape(op.getKey())[2];
  return shape;
}

static double getLowest(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics(),
                             /*Negative=*/true)
      .convertToDouble();
}

bool monograph::hidesScore(double number, Type type) {
  // It is -1e9, as bf16 rounds it.
  return number <= std::max(-0.99e9, getLowest(type));
}

Value monograph::buildIsInBand(StageBuilder &stage, Mask::Band band,
                               AffineExpr distance) {
  OpBuilder &builder = stage.getBuilder();
  Value isInside = stage.constant(builder.getBoolAttr(true));
  for (auto [bound, sign] : {std::pair(band.ahead, 1), {band.behind, -1}})
    if (bound != -1)
      isInside = stage.create<arith::AndIOp>(
          buildIsLess(stage, distance * sign,
                      builder.getAffineConstantExpr(bound + 1)),
          isInside);
  return isInside;
}

Mask::Mask(AttentionOp op) : shape(getScoreShape(op)) {
  OpBuilder builder(op);
  StageBuilder stage(builder, op.getLoc(), shape);
  inlineMaps(stage);
  SmallVector<AffineExpr> place = stage.getDims();
  Value inBand = buildIsInBand(stage, {.ahead = op.getCausal() ? 0 : -1},
                               place[KeyDim] - place[QueryDim]);
  element = inBand;
  if (Value mask = op.getMask()) {
    for (auto [index, extent] :
         llvm::zip_equal(place, monograph::getShape(mask)))
      if (extent == 1)
        index = builder.getAffineConstantExpr(0);
    element = stage.load(mask, place);
    Type type = element.getType();
    element = type.isInteger()
                  ? stage.create<arith::AndIOp>(element, inBand)
                  : stage.create<arith::SelectOp>(inBand, element,
                                                  stage.real(type, -INFINITY));
  }
  draft = stage.buildMap(element);

  if (element.getType().isInteger())
    addCondition(element, true);
  else
    addFloat(element);
  // Another addend might hide the keys that seem visible.
  if (isFinite && hasAddends()) {
    conditions.clear();
    movingBounds.clear();
    band = {};
  }
  findMovingBand();
}

void Mask::addFloat(Value value) {
  Type type = value.getType();
  while (value != lookThroughFloatCasts(value)) {
    value = value.getDefiningOp()->getOperand(0);
    if (getByteSize(value.getType()) < getByteSize(type))
      type = value.getType();
  }
  if (getConstantFloat(value) == 0)
    return;
  if (auto sum = value.getDefiningOp<arith::AddFOp>()) {
    addFloat(sum.getLhs());
    return addFloat(sum.getRhs());
  }
  if (auto select = value.getDefiningOp<arith::SelectOp>()) {
    for (bool wanted : {true, false}) {
      std::optional<double> hidden = getConstantFloat(
          wanted ? select.getFalseValue() : select.getTrueValue());
      if (!hidden || !hidesScore(*hidden, value.getType()))
        continue;
      (std::isfinite(*hidden) ? isFinite : hasInfinity) = true;
      if (std::isfinite(*hidden))
        leastFinite = std::min(leastFinite, *hidden);
      addCondition(select.getCondition(), wanted);
      return addFloat(wanted ? select.getTrueValue() : select.getFalseValue());
    }
  }
  addends.push_back(value);
  hasWideAddend |= !isHalf(type);
}

/// If `comparison` compares a constant with a choice between two constants,
/// returns the choice's condition, and whether the two agree.
static std::optional<std::pair<Value, bool>>
matchTestOfChoice(Operation *comparison) {
  if (!isa_and_present<arith::CmpIOp, arith::CmpFOp>(comparison))
    return std::nullopt;
  auto select = comparison->getOperand(0).getDefiningOp<arith::SelectOp>();
  Attribute ifTrue, ifFalse, other;
  if (!select || !matchPattern(select.getTrueValue(), m_Constant(&ifTrue)) ||
      !matchPattern(select.getFalseValue(), m_Constant(&ifFalse)) ||
      !matchPattern(comparison->getOperand(1), m_Constant(&other)))
    return std::nullopt;
  auto holdsFor = [&](Attribute chosen) {
    if (auto floats = dyn_cast<arith::CmpFOp>(comparison))
      return arith::applyCmpPredicate(floats.getPredicate(),
                                      cast<FloatAttr>(chosen).getValue(),
                                      cast<FloatAttr>(other).getValue());
    return arith::applyCmpPredicate(
        cast<arith::CmpIOp>(comparison).getPredicate(),
        cast<IntegerAttr>(chosen).getValue(),
        cast<IntegerAttr>(other).getValue());
  };
  if (holdsFor(ifTrue) == holdsFor(ifFalse))
    return std::nullopt;
  return std::pair(select.getCondition(), holdsFor(ifTrue));
}

void Mask::addCondition(Value value, bool wanted) {
  Operation *op = value.getDefiningOp();
  if (wanted ? matchPattern(value, m_One()) : matchPattern(value, m_Zero()))
    return;
  if (wanted ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op)) {
    addCondition(op->getOperand(0), wanted);
    return addCondition(op->getOperand(1), wanted);
  }
  if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One()))
    return addCondition(op->getOperand(0), !wanted);
  if (auto test = matchTestOfChoice(op))
    return addCondition(test->first, test->second == wanted);
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  if (!comparison || !addBounds(comparison, wanted))
    conditions.push_back({value, wanted});
}

/// Returns true if `value` is an index into `shape` that `type` surely holds.
static bool isSmallIndex(Value value, Type type, ArrayRef<int64_t> shape) {
  auto index = value.getDefiningOp<IndexOp>();
  return index && index.getSymbols().empty() &&
         getIndexRange(index.getMap().getResult(0), shape)
             .isWithin(llvm::maxIntN(type.getIntOrFloatBitWidth()));
}

bool Mask::addTerm(Bound &bound, Value value, int64_t sign) const {
  Operation *op = value.getDefiningOp();
  // Narrower integers may wrap.
  bool isWide = getByteSize(value.getType()) == sizeof(int64_t);
  if (std::optional<int64_t> number = getConstantIntValue(value)) {
    bound.constant += llvm::isInt<32>(*number) ? sign * *number : 0;
    return llvm::isInt<32>(*number);
  }
  if (isa<arith::IndexCastOp>(op) &&
      (isWide || isSmallIndex(op->getOperand(0), value.getType(), shape)))
    return addTerm(bound, op->getOperand(0), sign);
  if (isWide && isa<arith::AddIOp, arith::SubIOp>(op))
    return addTerm(bound, op->getOperand(0), sign) &&
           addTerm(bound, op->getOperand(1),
                   isa<arith::SubIOp>(op) ? -sign : sign);
  if (auto index = dyn_cast<IndexOp>(op)) {
    LinearForm form = getLinearForm(index.getMap().getResult(0), shape);
    bound.constant += sign * form.constant;
    return llvm::all_of(form.terms, [&](const LinearForm::Term &term) {
      if (auto symbol = dyn_cast<AffineSymbolExpr>(term.atom))
        return addTerm(bound, index.getSymbols()[symbol.getPosition()],
                       sign * term.factor);
      auto dim = dyn_cast<AffineDimExpr>(term.atom);
      if (!dim || dim.getPosition() < QueryDim)
        return false;
      (dim.getPosition() == KeyDim ? bound.keyFactor : bound.queryFactor) +=
          sign * term.factor;
      return true;
    });
  }
  bound.invariants[value] += sign;
  return getUsedDims(value, *draft).find_last() <= BatchDim;
}

/// Returns true if the band has taken all that the comparison says.
bool Mask::addBounds(arith::CmpIOp comparison, bool wanted) {
  Predicate predicate = wanted
                            ? comparison.getPredicate()
                            : arith::invertPredicate(comparison.getPredicate());
  Value less = comparison.getLhs(), more = comparison.getRhs();
  if (predicate == Predicate::sgt || predicate == Predicate::sge)
    std::swap(less, more);
  else if (predicate != Predicate::slt && predicate != Predicate::sle)
    return false;
  bool isStrict = predicate == Predicate::slt || predicate == Predicate::sgt;
  auto distance = less.getDefiningOp<math::AbsIOp>();

  bool isTaken = true;
  for (int64_t sign = -1; sign <= (distance ? 1 : -1); sign += 2) {
    Bound bound;
    bound.constant = isStrict ? -1 : 0;
    if (!addTerm(bound, more, 1) ||
        !addTerm(bound, distance ? distance.getOperand() : less, sign) ||
        std::abs(bound.keyFactor) != 1)
      return false;
    bool followsDiagonal = bound.queryFactor == -bound.keyFactor;
    if (!bound.invariants.empty() &&
        (followsDiagonal || bound.queryFactor == 0))
      movingBounds.push_back(bound);
    // Each query must see its own key.
    if (!followsDiagonal || !bound.invariants.empty() || bound.constant < 0 ||
        shape[QueryDim] > shape[KeyDim]) {
      isTaken = false;
      continue;
    }
    int64_t &side = bound.keyFactor < 0 ? band.ahead : band.behind;
    side = side == -1 ? bound.constant : std::min(side, bound.constant);
  }
  return isTaken;
}

void Mask::findMovingBand() {
  const Bound *end = llvm::find_if(
      movingBounds, [](const Bound &bound) { return bound.keyFactor < 0; });
  if (end == movingBounds.end())
    return;
  movingBand = {.ahead = end->queryFactor == 0 ? -1 : 0};
  for (const Bound &start : movingBounds) {
    auto cancels = [&](auto entry) {
      return start.invariants.lookup(entry.first) == -entry.second;
    };
    if (start.keyFactor > 0 && start.constant + end->constant >= 0 &&
        llvm::all_of(end->invariants, cancels))
      movingBand->behind = start.constant + end->constant;
  }
}

bool Mask::fitsIn(Type type) const {
  return !hasWideAddend &&
         (isBand() || std::max(leastFinite, farBelowScores) >= getLowest(type));
}

SmallVector<int64_t> Mask::getShape(bool withBand) const {
  llvm::SmallBitVector used(shape.size());
  if (withBand || hasAddends())
    used = getUsedDims(element, *draft);
  for (const Condition &condition : conditions)
    used |= getUsedDims(condition.value, *draft);
  SmallVector<int64_t> extents(shape.size(), 1);
  for (int dim : used.set_bits())
    extents[dim] = shape[dim];
  extents[KeyDim] = shape[KeyDim];
  return extents;
}

Value Mask::buildBias(StageBuilder &stage, Point point) const {
  return stage.convertFloat(buildElement(stage, point),
                            stage.getBuilder().getF32Type());
}

Value Mask::buildIsVisible(StageBuilder &stage, Point point,
                           bool withBand) const {
  Value isVisible = buildIsInBand(stage, withBand ? band : Band(),
                                  point[KeyDim] - point[QueryDim]);
  for (auto [value, wanted] : conditions) {
    Value holds = stage.create<arith::XOrIOp>(
        stage.evaluateValue(value, point),
        stage.constant(stage.getBuilder().getBoolAttr(!wanted)));
    isVisible = stage.create<arith::AndIOp>(holds, isVisible);
  }
  return isVisible;
}

Value Mask::buildLengths(Expander &expander) const {
  Type i32 = expander.builder.getI32Type();
  SmallVector<int64_t> extents = getShape();
  extents[BatchDim] = shape[BatchDim];
  Value ends =
      expander.reduce(Combiner::Max, ArrayRef(extents).drop_back(),
                      shape[KeyDim], [&](StageBuilder &stage, Point point) {
                        return stage.create<arith::SelectOp>(
                            buildIsVisible(stage, point),
                            stage.create<arith::IndexCastOp>(
                                i32, stage.index(point[KeyDim] + 1)),
                            stage.integer(i32, 0));
                      });
  return expander.reduce(
      Combiner::Max, shape[BatchDim], {extents[HeadDim], extents[QueryDim]},
      [&](StageBuilder &stage, Point point) {
        Value end = stage.load(ends, point);
        return stage.create<arith::SelectOp>(
            stage.create<arith::CmpIOp>(Predicate::eq, end,
                                        stage.integer(i32, 0)),
            stage.integer(i32, isFinite ? shape[KeyDim] : 1), end);
      });
}
