//===- GuardScalars.cpp - Make scalar ops safe ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A program runs on after a fault, and pure stages may later be run where their
// checks are not. So an op gets both a check and operands that do no harm.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Returns true for `d == 0 ? c : d`, with a constant `c` that is not 0.
static bool replacesZero(Value value) {
  auto select = value.getDefiningOp<arith::SelectOp>();
  auto test =
      select ? select.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  return test && test.getPredicate() == arith::CmpIPredicate::eq &&
         test.getLhs() == select.getFalseValue() &&
         matchPattern(test.getRhs(), m_Zero()) &&
         matchPattern(select.getTrueValue(), m_NonZero());
}

/// Dividing the smallest number by 1 in place of -1 gives the wrapped result.
static void guardDivision(ImplicitLocOpBuilder &builder, Operation *op,
                          bool isSigned) {
  Value dividend = op->getOperand(0), divisor = op->getOperand(1);
  if (auto larger = divisor.getDefiningOp<arith::MaxSIOp>();
      larger && getConstantIntValue(larger.getRhs()) > 0)
    return;
  Type type = divisor.getType();
  unsigned width = getWidth(type);
  auto constant = [&](const APInt &value) -> Value {
    return arith::ConstantOp::create(builder,
                                     builder.getIntegerAttr(type, value));
  };
  auto differs = [&](Value value, const APInt &from) -> Value {
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, value,
                                 constant(from));
  };

  Value isSafe = differs(divisor, APInt::getZero(width));
  if (!replacesZero(divisor))
    CheckOp::create(builder, isSafe, "integer division by zero", Value());
  if (isSigned) {
    Value isLarger = differs(dividend, APInt::getSignedMinValue(width));
    Value fits = arith::OrIOp::create(
        builder, isLarger, differs(divisor, APInt::getAllOnes(width)));
    isSafe = arith::AndIOp::create(builder, isSafe, fits);
  }
  op->setOperand(1, arith::SelectOp::create(builder, isSafe, divisor,
                                            constant(APInt(width, 1))));
}

/// Gives each arm an scf.if of its own, in a row so that they do not nest.
static Values lowerSwitch(ImplicitLocOpBuilder &builder,
                          scf::IndexSwitchOp op) {
  Values results = llvm::map_to_vector(op.getResultTypes(), [&](Type type) {
    return Value(arith::ConstantOp::create(builder, builder.getZeroAttr(type)));
  });
  auto addArm = [&](Value isTaken, Region &arm) {
    auto branch = scf::IfOp::create(builder, op.getResultTypes(), isTaken);
    branch.getThenRegion().takeBody(arm);
    OpBuilder::InsertionGuard guard(builder);
    builder.createBlock(&branch.getElseRegion());
    scf::YieldOp::create(builder, results);
    results = branch.getResults();
  };

  Value isDefault = arith::ConstantIntOp::create(builder, 1, 1);
  for (auto [number, arm] :
       llvm::zip_equal(op.getCases(), op.getCaseRegions())) {
    Value value = arith::ConstantIndexOp::create(builder, number);
    auto compare = [&](arith::CmpIPredicate predicate) -> Value {
      return arith::CmpIOp::create(builder, predicate, op.getArg(), value);
    };
    addArm(compare(arith::CmpIPredicate::eq), arm);
    isDefault = arith::AndIOp::create(builder, isDefault,
                                      compare(arith::CmpIPredicate::ne));
  }
  addArm(isDefault, op.getDefaultRegion());
  return results;
}

/// Returns the most that `value` can be, if it is made of constants and the
/// stage's indices, and is so small that a counter near it cannot overflow.
static std::optional<int64_t>
getModestBound(Value value, ArrayRef<int64_t> domain, int depth = 3) {
  int64_t limit = int64_t{1} << (std::min(getWidth(value.getType()), 36U) - 1);
  IndexRange range;
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    range = {number.getSExtValue(), number.getSExtValue()};
  else if (auto index = value.getDefiningOp<IndexOp>())
    range = getIndexRange(index.getMap().getResult(0), domain);
  if (range.isWithin(limit >> 4))
    return range.max;
  auto sum = value.getDefiningOp<arith::AddIOp>();
  if (!sum || depth == 0)
    return std::nullopt;
  std::optional<int64_t> lhs = getModestBound(sum.getLhs(), domain, depth - 1);
  std::optional<int64_t> rhs = getModestBound(sum.getRhs(), domain, depth - 1);
  return lhs && rhs ? std::optional(*lhs + *rhs) : std::nullopt;
}

/// In a stage only scf.while can fault, be limited or be cancelled. So a loop
/// stays an scf.for only if it is known to end within a moment, also with the
/// loops around it. Nothing else draws this line.
static bool endsSoon(scf::ForOp loop, ArrayRef<int64_t> domain) {
  constexpr double maxTrips = 1 << 24;
  double trips = 1;
  for (; loop; loop = loop->getParentOfType<scf::ForOp>()) {
    std::optional<int64_t> end = getModestBound(loop.getUpperBound(), domain);
    if (!end || !getModestBound(loop.getLowerBound(), domain) ||
        !getModestBound(loop.getStep(), domain) ||
        !loop.getConstantStep().value_or(APInt()).isStrictlyPositive())
      return false;
    trips *= *end;
  }
  return trips <= maxTrips;
}

void conversion::guardScalarOps(StageOp stage) {
  SmallVector<int64_t> domain = stage.getDomain();
  stage->walk([&](Operation *op) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    auto replace = [&](ValueRange results) {
      op->replaceAllUsesWith(results);
      op->erase();
    };
    if (isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp,
            arith::FloorDivSIOp>(op))
      guardDivision(builder, op, /*isSigned=*/true);
    else if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op))
      guardDivision(builder, op, /*isSigned=*/false);
    else if (auto extract = dyn_cast<tensor::ExtractOp>(op))
      replace(lowerExtract(builder, extract));
    else if (auto branch = dyn_cast<scf::IndexSwitchOp>(op))
      replace(lowerSwitch(builder, branch));
    else if (auto loop = dyn_cast<scf::ForOp>(op);
             loop && !endsSoon(loop, domain))
      replace(lowerControlFlow(builder, op));
  });
}
