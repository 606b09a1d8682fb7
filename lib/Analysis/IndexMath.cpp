//===- IndexMath.cpp - Algebra on indices ---------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An expression is rebuilt from its leaves as a linear form. A quotient or a
// remainder becomes an atom only after all that ranges and common factors
// allow has been taken out of it. Each sum then tries to put the digits of a
// number, such as (x floordiv 8) * 8 + x mod 8, together again.
//
// Rewrites are applied to their own results again and again, so none may let
// numbers grow without bound: a dividend that wrapped would be wrong.
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/IndexMath.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using namespace monograph;

static AffineExpr getDividend(AffineExpr expr) {
  return cast<AffineBinaryOpExpr>(expr).getLHS();
}

static int64_t getConstantOperand(AffineExpr expr) {
  return cast<AffineConstantExpr>(cast<AffineBinaryOpExpr>(expr).getRHS())
      .getValue();
}

/// Orders expressions by structure, as addresses differ from run to run.
static std::strong_ordering compare(AffineExpr a, AffineExpr b) {
  if (a == b)
    return std::strong_ordering::equal;
  if (a.getKind() != b.getKind())
    return b.getKind() <=> a.getKind();
  if (auto dim = dyn_cast<AffineDimExpr>(a))
    return dim.getPosition() <=> cast<AffineDimExpr>(b).getPosition();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(a))
    return symbol.getPosition() <=> cast<AffineSymbolExpr>(b).getPosition();
  if (auto constant = dyn_cast<AffineConstantExpr>(a))
    return constant.getValue() <=> cast<AffineConstantExpr>(b).getValue();
  auto lhs = cast<AffineBinaryOpExpr>(a), rhs = cast<AffineBinaryOpExpr>(b);
  std::strong_ordering order = compare(lhs.getLHS(), rhs.getLHS());
  return order != 0 ? order : compare(lhs.getRHS(), rhs.getRHS());
}

/// Returns a + b * c, wrapping as generated code does.
static int64_t multiplyAdd(uint64_t a, uint64_t b, uint64_t c) {
  return a + b * c;
}

LinearForm &LinearForm::add(const LinearForm &other, int64_t factor) {
  constant = multiplyAdd(constant, other.constant, factor);
  for (const Term &term : other.terms) {
    auto *place = llvm::partition_point(terms, [&](const Term &present) {
      return compare(present.atom, term.atom) < 0;
    });
    if (place == terms.end() || place->atom != term.atom)
      place = terms.insert(place, {term.atom, 0});
    place->factor = multiplyAdd(place->factor, term.factor, factor);
    if (place->factor == 0)
      terms.erase(place);
  }
  return *this;
}

int64_t LinearForm::getFactor(AffineExpr atom) const {
  for (const Term &term : terms)
    if (term.atom == atom)
      return term.factor;
  return 0;
}

AffineExpr LinearForm::getExpr(MLIRContext *context) const {
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (const Term &term : terms)
    sum = sum + term.atom * term.factor;
  return sum + constant;
}

/// Returns the range of a + b * factor, which is unbounded if it can overflow.
static IndexRange addRanges(IndexRange a, IndexRange b, int64_t factor) {
  if (factor < 0)
    std::swap(b.min, b.max);
  IndexRange sum;
  if (!a.isBounded() || b.min == INT64_MIN || b.min == INT64_MAX ||
      llvm::MulOverflow(b.min, factor, b.min) ||
      llvm::MulOverflow(b.max, factor, b.max) ||
      llvm::AddOverflow(a.min, b.min, sum.min) ||
      llvm::AddOverflow(a.max, b.max, sum.max))
    return {};
  return sum;
}

IndexRange monograph::getIndexRange(AffineExpr expr, ArrayRef<int64_t> domain) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {constant.getValue(), constant.getValue()};
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return {0, std::max<int64_t>(domain[dim.getPosition()] - 1, 0)};
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return {};

  IndexRange lhs = getIndexRange(binary.getLHS(), domain);
  if (expr.getKind() == AffineExprKind::Add)
    return addRanges(lhs, getIndexRange(binary.getRHS(), domain), 1);
  int64_t rhs = getConstantOperand(expr);
  if (expr.getKind() == AffineExprKind::Mul)
    return addRanges({0, 0}, lhs, rhs);
  if (expr.getKind() == AffineExprKind::Mod)
    return {0, rhs - 1};
  if (!lhs.isBounded())
    return {};
  if (expr.getKind() == AffineExprKind::CeilDiv)
    return {llvm::divideCeilSigned(lhs.min, rhs),
            llvm::divideCeilSigned(lhs.max, rhs)};
  return {llvm::divideFloorSigned(lhs.min, rhs),
          llvm::divideFloorSigned(lhs.max, rhs)};
}

namespace {
class Simplifier {
public:
  Simplifier(ArrayRef<int64_t> domain, MLIRContext *context)
      : domain(domain), context(context) {}

  LinearForm visit(AffineExpr expr);

private:
  /// A form that equals `high` times some divisor, plus `low`.
  struct Digits {
    LinearForm high, low;
  };

  static Digits split(const LinearForm &form, int64_t divisor);
  /// Splits `form` so that `low` lies below the divisor, if that can be done.
  std::optional<Digits> splitExactly(const LinearForm &form, int64_t divisor);
  /// Returns a proper factor of `divisor` by which `form` splits exactly.
  std::optional<int64_t> findCommonFactor(const LinearForm &form,
                                          int64_t divisor);
  LinearForm divide(const LinearForm &form, int64_t divisor);
  LinearForm takeRemainder(const LinearForm &form, int64_t divisor);
  /// Bounds every number that evaluating `expr` adds up, with symbols as 1.
  double getMagnitude(AffineExpr expr) const;
  double getMagnitude(const LinearForm &form) const;
  /// Merges one remainder with its quotient, if `form` holds both.
  bool joinDigits(LinearForm &form);

  ArrayRef<int64_t> domain;
  MLIRContext *context;
};
} // namespace

/// This leaves room for symbols.
constexpr double maxDividend = 0x1p44;

static LinearForm getAtom(AffineExpr atom) { return {{{atom, 1}}, 0}; }

static int64_t countNodes(const LinearForm &form) {
  int64_t count = 0;
  for (const LinearForm::Term &term : form.terms)
    term.atom.walk([&](AffineExpr expr) {
      count += isa<AffineBinaryOpExpr>(expr) ? 4 : 1;
    });
  return count;
}

double Simplifier::getMagnitude(AffineExpr expr) const {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return std::abs(double(constant.getValue()));
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return domain[dim.getPosition()] - 1;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return 1;
  double rhs = getMagnitude(binary.getRHS());
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return getMagnitude(binary.getLHS()) + rhs;
  case AffineExprKind::Mul:
    return getMagnitude(binary.getLHS()) * rhs;
  case AffineExprKind::Mod:
    return rhs - 1;
  default:
    return getMagnitude(binary.getLHS()) / rhs + 1;
  }
}

double Simplifier::getMagnitude(const LinearForm &form) const {
  double sum = std::abs(double(form.constant));
  for (auto [atom, factor] : form.terms)
    sum += getMagnitude(atom) * std::abs(double(factor));
  return sum;
}

Simplifier::Digits Simplifier::split(const LinearForm &form, int64_t divisor) {
  Digits digits = {{{}, llvm::divideFloorSigned(form.constant, divisor)},
                   {{}, llvm::mod(form.constant, divisor)}};
  for (auto [atom, factor] : form.terms) {
    if (factor % divisor == 0)
      digits.high.terms.push_back({atom, factor / divisor});
    else
      digits.low.terms.push_back({atom, factor});
  }
  return digits;
}

std::optional<Simplifier::Digits>
Simplifier::splitExactly(const LinearForm &form, int64_t divisor) {
  Digits digits = split(form, divisor);
  IndexRange range = {digits.low.constant, digits.low.constant};
  for (auto [atom, factor] : digits.low.terms)
    range = addRanges(range, getIndexRange(atom, domain), factor);
  int64_t carry = llvm::divideFloorSigned(range.min, divisor);
  if (!range.isBounded() ||
      carry != llvm::divideFloorSigned(range.max, divisor))
    return std::nullopt;
  digits.high.constant += carry;
  digits.low.constant -= carry * divisor;
  return digits;
}

std::optional<int64_t> Simplifier::findCommonFactor(const LinearForm &form,
                                                    int64_t divisor) {
  for (const LinearForm::Term &term : form.terms) {
    int64_t factor = std::gcd(term.factor % divisor, divisor);
    if (factor > 1 && factor < divisor && splitExactly(form, factor))
      return factor;
  }
  return std::nullopt;
}

LinearForm Simplifier::divide(const LinearForm &form, int64_t divisor) {
  if (std::optional<Digits> digits = splitExactly(form, divisor))
    return digits->high;
  auto [high, low] = split(form, divisor);
  if (std::optional<int64_t> factor = findCommonFactor(low, divisor))
    return high.add(
        divide(splitExactly(low, *factor)->high, divisor / *factor));

  for (auto [atom, factor] : low.terms) {
    if (factor != 1 || !isa<AffineBinaryOpExpr>(atom))
      continue;
    int64_t inner = getConstantOperand(atom), product = 0;
    if (atom.getKind() == AffineExprKind::FloorDiv &&
        !llvm::MulOverflow(inner, divisor, product) &&
        getMagnitude(low) * inner <= maxDividend) {
      LinearForm dividend = visit(getDividend(atom));
      dividend.add(low, inner).add(getAtom(atom), -inner);
      return high.add(divide(dividend, product));
    }
    if (atom.getKind() == AffineExprKind::Mod && low.terms.size() == 1 &&
        low.constant == 0 && inner % divisor == 0)
      return high.add(takeRemainder(divide(visit(getDividend(atom)), divisor),
                                    inner / divisor));
  }
  return high.add(getAtom(low.getExpr(context).floorDiv(divisor)));
}

LinearForm Simplifier::takeRemainder(const LinearForm &form, int64_t divisor) {
  if (std::optional<Digits> digits = splitExactly(form, divisor))
    return digits->low;
  LinearForm low = split(form, divisor).low;
  for (auto [atom, factor] : low.terms) {
    if (atom.getKind() != AffineExprKind::Mod ||
        getMagnitude(low) + getMagnitude(getDividend(atom) * factor) >
            maxDividend ||
        multiplyAdd(0, factor, getConstantOperand(atom)) % divisor != 0)
      continue;
    LinearForm unwrapped = low;
    unwrapped.add(getAtom(atom), -factor).add(visit(getDividend(atom)), factor);
    return takeRemainder(unwrapped, divisor);
  }
  if (std::optional<int64_t> factor = findCommonFactor(low, divisor)) {
    Digits digits = *splitExactly(low, *factor);
    return digits.low.add(takeRemainder(digits.high, divisor / *factor),
                          *factor);
  }
  return getAtom(low.getExpr(context) % divisor);
}

bool Simplifier::joinDigits(LinearForm &form) {
  auto acceptIfSimpler = [&](LinearForm &candidate) {
    if (countNodes(candidate) >= countNodes(form) ||
        getMagnitude(candidate) > getMagnitude(form))
      return false;
    form = std::move(candidate);
    return true;
  };
  if (form.terms.size() < 2)
    return false;

  for (auto [atom, factor] : form.terms) {
    if (atom.getKind() != AffineExprKind::Mod)
      continue;
    int64_t base = getConstantOperand(atom);
    int64_t nextFactor = multiplyAdd(0, factor, base);
    LinearForm number = visit(getDividend(atom));
    LinearForm quotient = divide(number, base);

    // x mod b = x - (x floordiv b) * b.
    LinearForm whole = form;
    whole.add(getAtom(atom), -factor).add(number, factor);
    if (acceptIfSimpler(whole.add(quotient, -nextFactor)))
      return true;

    // x mod b = x mod (b * c) - (x floordiv b mod c) * b.
    for (const LinearForm::Term &next : form.terms) {
      int64_t product = 0;
      if (next.factor != nextFactor ||
          next.atom.getKind() != AffineExprKind::Mod ||
          llvm::MulOverflow(base, getConstantOperand(next.atom), product))
        continue;
      LinearForm wider = form;
      wider.add(getAtom(atom), -factor)
          .add(takeRemainder(number, product), factor)
          .add(takeRemainder(quotient, product / base), -nextFactor);
      if (acceptIfSimpler(wider))
        return true;
    }
  }
  return false;
}

LinearForm Simplifier::visit(AffineExpr expr) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {{}, constant.getValue()};
  if (auto dim = dyn_cast<AffineDimExpr>(expr);
      dim && domain[dim.getPosition()] <= 1)
    return {};
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return getAtom(expr);

  LinearForm form = visit(binary.getLHS());
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    form.add(visit(binary.getRHS()));
    break;
  case AffineExprKind::Mul:
    return LinearForm().add(form, getConstantOperand(expr));
  case AffineExprKind::Mod:
    form = takeRemainder(form, getConstantOperand(expr));
    break;
  case AffineExprKind::CeilDiv:
    form.add({{}, getConstantOperand(expr) - 1});
    [[fallthrough]];
  default:
    form = divide(form, getConstantOperand(expr));
  }
  while (joinDigits(form)) {
  }
  return form;
}

LinearForm monograph::getLinearForm(AffineExpr expr, ArrayRef<int64_t> domain) {
  return Simplifier(domain, expr.getContext()).visit(expr);
}

bool monograph::areEqualIndices(AffineExpr a, AffineExpr b,
                                ArrayRef<int64_t> domain) {
  if (a == b)
    return true;
  LinearForm difference = getLinearForm(
      simplifyIndex(a, domain) - simplifyIndex(b, domain), domain);
  return difference.terms.empty() && difference.constant == 0;
}

SmallVector<AffineExpr> monograph::getDims(unsigned count,
                                           MLIRContext *context) {
  SmallVector<AffineExpr> dims;
  for (unsigned dim : llvm::seq(count))
    dims.push_back(getAffineDimExpr(dim, context));
  return dims;
}

AffineExpr monograph::linearizeIndex(ArrayRef<AffineExpr> indices,
                                     ArrayRef<int64_t> shape,
                                     MLIRContext *context) {
  AffineExpr position = getAffineConstantExpr(0, context);
  for (auto [index, extent] : llvm::zip_equal(indices, shape))
    position = position * extent + index;
  return position;
}

SmallVector<AffineExpr> monograph::delinearizeIndex(AffineExpr position,
                                                    ArrayRef<int64_t> shape) {
  SmallVector<AffineExpr> indices(
      shape.size(), getAffineConstantExpr(0, position.getContext()));
  if (llvm::is_contained(shape, 0))
    return indices;
  // The outermost index does not wrap, so that the digits join again.
  size_t outermost =
      llvm::find_if(shape, [](int64_t extent) { return extent != 1; }) -
      shape.begin();
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > outermost;) {
    indices[dim] = position.floorDiv(stride);
    if (dim != outermost)
      indices[dim] = indices[dim] % shape[dim];
    stride *= shape[dim];
  }
  return indices;
}
