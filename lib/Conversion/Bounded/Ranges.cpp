//===- Ranges.cpp - What is known of sizes --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The range of a size comes from interval arithmetic on its terms, and from the
// facts that are recorded for it, for its monomials and for its atoms.
//
//===----------------------------------------------------------------------===//

#include "Size.h"

#include <numeric>

using namespace monograph::bounded;

/// Gives up the bounds that a double may not hold exactly.
static Interval widen(Interval range) {
  constexpr double exact = 0x1p52;
  return {range.min < -exact ? -INFINITY : std::min(range.min, exact),
          range.max > exact ? INFINITY : std::max(range.max, -exact)};
}

static Interval getPoint(int64_t value) {
  return widen({double(value), double(value)});
}

static Interval add(Interval a, Interval b) {
  return widen({a.min + b.min, a.max + b.max});
}

static Interval multiply(Interval a, Interval b) {
  auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  auto [min, max] = std::minmax({times(a.min, b.min), times(a.min, b.max),
                                 times(a.max, b.min), times(a.max, b.max)});
  return widen({min, max});
}

/// Returns the numbers whose product with `factor` is in `range`.
static Interval divideExactly(Interval range, int64_t factor) {
  if (factor < 0)
    std::swap(range.min, range.max);
  return {std::ceil(range.min / double(factor)),
          std::floor(range.max / double(factor))};
}

namespace {
/// A size as `constant + factor * key`.
struct Scaled {
  explicit Scaled(const Size &size) {
    for (const auto &[monomial, own] : size.getTerms()) {
      if (monomial.empty())
        constant = own;
      else if (own == INT64_MIN)
        factor = 1;
      else
        factor = std::gcd(factor, own) * ((factor ? factor : own) < 0 ? -1 : 1);
    }
    for (const auto &[monomial, own] : size.getTerms())
      if (!monomial.empty())
        key = std::move(key) +
              Size(monomial, own == INT64_MIN ? own : own / factor);
  }

  Size key;
  int64_t constant = 0, factor = 0;
};
} // namespace

Interval SizeContext::lookUp(const Size &size) const {
  auto found = facts.find(size);
  return found == facts.end() ? Interval() : found->second;
}

Interval SizeContext::computeRange(const Atom &atom) const {
  auto get = [&](unsigned operand) { return getRange(atom.operands[operand]); };
  switch (atom.kind) {
  case Kind::Extent:
    return {0, INFINITY};
  case Kind::Unknown:
    return {};
  case Kind::FloorDiv: {
    Interval dividend = get(0), divisor = get(1);
    if (divisor.min < 0)
      return {};
    double least = std::max(divisor.min, 1.0),
           most = std::max(divisor.max, 1.0);
    return {std::floor(dividend.min / (dividend.min < 0 ? least : most)),
            std::floor(dividend.max / (dividend.max > 0 ? least : most))};
  }
  case Kind::Min: {
    Interval a = get(0), b = get(1);
    return {std::min(a.min, b.min), std::min(a.max, b.max)};
  }
  case Kind::Select:
    return get(1).unite(get(2));
  case Kind::NonNegative:
  case Kind::Zero:
    return {0, 1};
  }
  llvm_unreachable("unknown kind of atom");
}

Interval SizeContext::getRange(const Size::Monomial &monomial) const {
  Interval product = {1, 1};
  for (unsigned number : monomial) {
    if (!atomRanges.contains(number)) {
      Interval range =
          computeRange(atoms[number]).intersect(lookUp({{number}, 1}));
      atomRanges[number] = range;
    }
    product = multiply(product, atomRanges[number]);
  }
  return product.intersect(lookUp({monomial, 1}));
}

Interval SizeContext::getRange(const Size &size) const {
  Scaled scaled(size);
  Interval sum = {0, 0};
  for (const auto &[monomial, factor] : scaled.key.getTerms())
    sum = add(sum, multiply(getRange(monomial), getPoint(factor)));
  sum = sum.intersect(lookUp(scaled.key));
  return add(multiply(sum, getPoint(scaled.factor)), getPoint(scaled.constant));
}

void SizeContext::narrow(const Size &size, Interval range) {
  Scaled scaled(size);
  if (scaled.factor == 0)
    return;
  range = add(range, multiply(getPoint(scaled.constant), getPoint(-1)));
  Interval &known = facts[scaled.key];
  known = known.intersect(divideExactly(range, scaled.factor));
  atomRanges.clear();
}

void SizeContext::assume(const Size &condition, unsigned depth) {
  if (getDepth(condition) != depth || condition.getTerms().size() != 1)
    return;
  for (unsigned number : condition.getTerms().begin()->first) {
    Atom atom = atoms[number];
    if (atom.depth != depth ||
        (atom.kind != Kind::NonNegative && atom.kind != Kind::Zero))
      continue;
    const Size &size = atom.operands[0];
    Interval range = {0, atom.kind == Kind::Zero ? 0 : INFINITY};
    for (const auto &[monomial, factor] : size.getTerms())
      if (Size term(monomial, factor); getDepth(term) == depth)
        narrow(term, add(range, getRange(term - size)));
    narrow(size, range);
  }
}
