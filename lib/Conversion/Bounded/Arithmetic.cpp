//===- Arithmetic.cpp - Arith ops on symbolic sizes -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SizeAnalysis.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

using Result = std::optional<Size>;

Interval bounded::getRangeOfType(Type type) {
  if (type.isInteger(1))
    return {0, 1};
  if (type.isIndex() || type.isInteger(64))
    return {};
  double half = std::ldexp(1.0, int(type.getIntOrFloatBitWidth()) - 1);
  return {-half, half - 1};
}

/// Returns true if algebra on `size` is cheap, and unlikely to overflow.
static bool isModest(const Size &size) {
  constexpr size_t mostTerms = 16, mostAtoms = 8;
  return size.getTerms().size() <= mostTerms &&
         llvm::all_of(size.getTerms(), [](const auto &term) {
           return term.first.size() <= mostAtoms &&
                  llvm::isInt<42>(term.second);
         });
}

static Result compare(arith::CmpIPredicate predicate, const Size &a,
                      const Size &b, SizeContext &context) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case eq:
    return context.isEqual(a, b);
  case ne:
    return context.negate(context.isEqual(a, b));
  case sle:
  case slt:
    return context.isAtMost(a + (predicate == slt), b);
  case ule:
  case ult:
    if (context.getRange(b).min < 0)
      return std::nullopt;
    return context.isAtMost(0, a) * context.isAtMost(a + (predicate == ult), b);
  case sge:
  case sgt:
    return compare(predicate == sge ? sle : slt, b, a, context);
  case uge:
  case ugt:
    return compare(predicate == uge ? ule : ult, b, a, context);
  }
  llvm_unreachable("unknown predicate");
}

static Result evaluateLogic(Operation *op, const Size &a, const Size &b,
                            SizeContext &context) {
  if (isa<arith::AndIOp>(op))
    return a * b;
  if (isa<arith::OrIOp>(op))
    return a + b - a * b;
  if (isa<arith::XOrIOp>(op) && (a == 1 || b == 1))
    return context.negate(a * b);
  return std::nullopt;
}

static Result evaluateCast(Operation *op, const Size &a, SizeContext &context) {
  bool fromBool = op->getOperand(0).getType().isInteger(1);
  if (isa<arith::ExtSIOp, arith::IndexCastOp, arith::TruncIOp>(op))
    return fromBool ? -a : a;
  if (isa<arith::ExtUIOp, arith::IndexCastUIOp>(op) &&
      context.getRange(a).min >= 0)
    return a;
  return std::nullopt;
}

static Result evaluateBinary(Operation *op, const Size &a, const Size &b,
                             SizeContext &context) {
  using namespace arith;
  bool isNatural = context.getRange(b).min >= 0;
  if (isa<DivUIOp, RemUIOp, CeilDivUIOp, MaxUIOp>(op))
    isNatural &= context.getRange(a).min >= 0;
  if (!isNatural && !isa<AddIOp, SubIOp, MulIOp, MinSIOp, MaxSIOp, CmpIOp>(op))
    return std::nullopt;
  auto truncate = [&] {
    return context.select(context.isAtMost(0, a), context.floorDiv(a, b),
                          -context.floorDiv(-a, b));
  };
  return llvm::TypeSwitch<Operation *, Result>(op)
      .Case([&](AddIOp) { return a + b; })
      .Case([&](SubIOp) { return a - b; })
      .Case([&](MulIOp) { return a * b; })
      .Case([&](FloorDivSIOp) { return context.floorDiv(a, b); })
      .Case<CeilDivSIOp, CeilDivUIOp>(
          [&](auto) { return -context.floorDiv(-a, b); })
      .Case<DivSIOp, DivUIOp>([&](auto) { return truncate(); })
      .Case<RemSIOp, RemUIOp>([&](auto) { return a - b * truncate(); })
      .Case([&](MinSIOp) { return context.min(a, b); })
      .Case([&](MinUIOp) {
        return context.select(context.isAtMost(0, a),
                              context.max(context.min(a, b), 0), b);
      })
      .Case<MaxSIOp, MaxUIOp>([&](auto) { return context.max(a, b); })
      .Case([&](CmpIOp cmp) {
        return compare(cmp.getPredicate(), a, b, context);
      })
      .Default(std::nullopt);
}

Result bounded::evaluateArithmetic(Operation *op, ArrayRef<Size> operands,
                                   SizeContext &context) {
  if (!llvm::all_of(operands, isModest))
    return std::nullopt;
  Result result;
  if (isa<arith::SelectOp>(op))
    result = context.select(operands[0], operands[1], operands[2]);
  else if (operands.size() == 1)
    result = evaluateCast(op, operands[0], context);
  else if (operands.size() == 2 && op->getOperand(0).getType().isInteger(1))
    result = evaluateLogic(op, operands[0], operands[1], context);
  else if (operands.size() == 2)
    result = evaluateBinary(op, operands[0], operands[1], context);
  if (!result || !isModest(*result))
    return std::nullopt;

  // A narrow type may wrap around.
  Interval range = context.getRange(*result),
           room = getRangeOfType(op->getResult(0).getType());
  bool isCondition =
      isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::CmpIOp>(op);
  if (!isCondition && (range.min < room.min || range.max > room.max))
    return std::nullopt;
  return result;
}

Interval bounded::inferRange(Operation *op, ArrayRef<Size> operands,
                             const SizeContext &context) {
  Interval result = getRangeOfType(op->getResult(0).getType());
  auto inference = dyn_cast<InferIntRangeInterface>(op);
  auto isBool = [](Type type) { return type.isInteger(1); };
  if (!inference || llvm::any_of(op->getOperandTypes(), isBool) ||
      !op->getResult(0).getType().isIntOrIndex() ||
      isBool(op->getResult(0).getType()))
    return result;

  SmallVector<ConstantIntRanges> ranges;
  for (auto [type, size] : llvm::zip_equal(op->getOperandTypes(), operands)) {
    unsigned width = ConstantIntRanges::getStorageBitwidth(type);
    Interval range = context.getRange(size).intersect(getRangeOfType(type));
    auto convert = [&](double bound, const APInt &infinite) {
      return std::isinf(bound)
                 ? infinite
                 : APInt(width, int64_t(bound), /*isSigned=*/true);
    };
    ranges.push_back(ConstantIntRanges::fromSigned(
        convert(range.min, APInt::getSignedMinValue(width)),
        convert(range.max, APInt::getSignedMaxValue(width))));
  }
  inference.inferResultRanges(
      ranges, [&](Value, const ConstantIntRanges &range) {
        if (range.smin().isSignedIntN(48))
          result.min = double(range.smin().getSExtValue());
        if (range.smax().isSignedIntN(48))
          result.max = double(range.smax().getSExtValue());
      });
  return result;
}
