//===- Size.cpp - Symbolic sizes ------------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Size.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

Size::Size(Monomial monomial, int64_t factor) {
  if (factor != 0)
    terms.emplace(std::move(monomial), factor);
}

std::optional<int64_t> Size::getConstant() const {
  if (terms.empty())
    return 0;
  const auto &[monomial, factor] = *terms.rbegin();
  return monomial.empty() ? std::optional(factor) : std::nullopt;
}

std::optional<unsigned> Size::getAtom() const {
  if (terms.size() != 1)
    return std::nullopt;
  const auto &[monomial, factor] = *terms.begin();
  if (monomial.size() != 1 || factor != 1)
    return std::nullopt;
  return monomial.front();
}

// Factors wrap around, as the ops that sizes stand for do.
namespace monograph::bounded {
Size operator+(Size lhs, const Size &rhs) {
  for (const auto &[monomial, factor] : rhs.terms) {
    int64_t &sum = lhs.terms[monomial];
    llvm::AddOverflow(sum, factor, sum);
    if (sum == 0)
      lhs.terms.erase(monomial);
  }
  return lhs;
}

Size operator*(const Size &lhs, const Size &rhs) {
  Size product;
  for (const auto &[left, leftFactor] : lhs.terms) {
    for (const auto &[right, rightFactor] : rhs.terms) {
      Size::Monomial monomial;
      std::ranges::merge(left, right, std::back_inserter(monomial));
      int64_t factor;
      llvm::MulOverflow(leftFactor, rightFactor, factor);
      product = std::move(product) + Size(std::move(monomial), factor);
    }
  }
  return product;
}
} // namespace monograph::bounded

//===----------------------------------------------------------------------===//
// Atoms
//===----------------------------------------------------------------------===//

Size SizeContext::intern(Kind kind, std::vector<Size> operands) {
  auto [entry, isNew] = numbers.try_emplace({kind, operands}, atoms.size());
  if (isNew) {
    Atom atom = {kind, std::move(operands)};
    for (const Size &operand : atom.operands) {
      atom.depth = std::max(atom.depth, getDepth(operand));
      atom.hostSteps += countHostSteps(operand);
    }
    atoms.push_back(std::move(atom));
  }
  return {{entry->second}, 1};
}

Size SizeContext::getExtent(unsigned argument, unsigned dim) {
  return intern(Kind::Extent, {argument, dim});
}

Size SizeContext::createUnknown(unsigned depth, Interval range) {
  Size unknown({unsigned(atoms.size())}, 1);
  atoms.push_back({Kind::Unknown, {}, depth, /*hostSteps=*/INFINITY});
  narrow(unknown, range);
  return unknown;
}

Size SizeContext::floorDiv(const Size &dividend, const Size &divisor) {
  if (divisor.getTerms().size() != 1 || divisor.getTerms().begin()->second < 0)
    return intern(Kind::FloorDiv, {dividend, divisor});

  const auto &[atomsBelow, factorBelow] = *divisor.getTerms().begin();
  Size quotient;
  for (const auto &[monomial, factor] : dividend.getTerms()) {
    if (!std::ranges::includes(monomial, atomsBelow) ||
        (!monomial.empty() && factor % factorBelow != 0))
      continue;
    Size::Monomial rest;
    std::ranges::set_difference(monomial, atomsBelow, std::back_inserter(rest));
    quotient = quotient + Size(std::move(rest),
                               llvm::divideFloorSigned(factor, factorBelow));
  }
  Size remainder = dividend - quotient * divisor;
  if (remainder == 0 ||
      (getRange(remainder).min >= 0 && getRange(divisor - remainder).min > 0))
    return quotient;
  Size rest = intern(Kind::FloorDiv, {remainder, divisor});
  if (Interval range = getRange(divisor); range.min >= 1)
    narrow(remainder - rest * divisor, {0, range.max - 1});
  return quotient + rest;
}

Size SizeContext::min(const Size &a, const Size &b) {
  Interval difference = getRange(a - b);
  if (difference.max <= 0)
    return a;
  if (difference.min >= 0)
    return b;
  return intern(Kind::Min, {std::min(a, b), std::max(a, b)});
}

Size SizeContext::select(const Size &condition, const Size &a, const Size &b) {
  if (condition == 0)
    return b;
  return condition == 1 || a == b ? a : intern(Kind::Select, {condition, a, b});
}

Size SizeContext::isAtMost(const Size &a, const Size &b) {
  Interval difference = getRange(b - a);
  if (difference.min >= 0 || difference.max < 0)
    return difference.min >= 0;
  return intern(Kind::NonNegative, {b - a});
}

Size SizeContext::isEqual(const Size &a, const Size &b) {
  Interval difference = getRange(a - b);
  if (difference.min > 0 || difference.max < 0)
    return 0;
  if (difference.min == difference.max)
    return 1;
  return intern(Kind::Zero, {std::max(a - b, b - a)});
}

Size SizeContext::negate(const Size &condition) {
  std::optional<unsigned> number = condition.getAtom();
  if (!number)
    return 1 - condition;
  Atom atom = atoms[*number];
  if (atom.kind == Kind::NonNegative)
    return isAtMost(atom.operands[0], -1);
  if (atom.kind == Kind::Zero)
    for (const Size &side : {atom.operands[0], -atom.operands[0]})
      if (getRange(side).min == 0)
        return isAtMost(1, side);
  return 1 - condition;
}

Size SizeContext::apply(Kind kind, std::vector<Size> operands) {
  switch (kind) {
  case Kind::FloorDiv:
    return floorDiv(operands[0], operands[1]);
  case Kind::Min:
    return min(operands[0], operands[1]);
  case Kind::Select:
    return select(operands[0], operands[1], operands[2]);
  case Kind::NonNegative:
    return isAtMost(0, operands[0]);
  case Kind::Zero:
    return isEqual(0, operands[0]);
  case Kind::Extent:
  case Kind::Unknown:
    break;
  }
  llvm_unreachable("a leaf is not an operation");
}

Size SizeContext::rebuild(const Size &size, std::map<unsigned, Size> &rebuilt) {
  auto rebuildAtom = [&](unsigned number) -> Size {
    if (auto found = rebuilt.find(number); found != rebuilt.end())
      return found->second;
    Atom atom = atoms[number];
    if (atom.kind == Kind::Extent || atom.kind == Kind::Unknown)
      return {{number}, 1};
    for (Size &operand : atom.operands)
      operand = rebuild(operand, rebuilt);
    return rebuilt[number] = apply(atom.kind, std::move(atom.operands));
  };
  Size sum;
  for (const auto &[monomial, factor] : size.getTerms()) {
    Size product = factor;
    for (unsigned number : monomial)
      product = product * rebuildAtom(number);
    sum = sum + product;
  }
  return sum;
}

Size SizeContext::substitute(const Size &size,
                             std::map<unsigned, Size> replacements) {
  return rebuild(size, replacements);
}

bool SizeContext::dependsOn(const Size &size, unsigned atom) const {
  for (const Size::Monomial &monomial : llvm::make_first_range(size.getTerms()))
    for (unsigned number : monomial)
      if (number == atom ||
          llvm::any_of(atoms[number].operands, [&](const Size &operand) {
            return dependsOn(operand, atom);
          }))
        return true;
  return false;
}

std::optional<std::pair<unsigned, Size>>
SizeContext::solve(const Size &condition) const {
  std::optional<unsigned> number = condition.getAtom();
  if (!number || atoms[*number].kind != Kind::Zero)
    return std::nullopt;
  const Size &zero = atoms[*number].operands[0];
  // Later extents are given in terms of earlier ones.
  for (const auto &[monomial, factor] : llvm::reverse(zero.getTerms())) {
    if (monomial.size() != 1 || atoms[monomial[0]].kind != Kind::Extent ||
        (factor != 1 && factor != -1))
      continue;
    Size solution = Size(monomial, 1) - zero * factor;
    if (!dependsOn(solution, monomial[0]))
      return std::pair(monomial[0], solution);
  }
  return std::nullopt;
}

unsigned SizeContext::getDepth(const Size &size) const {
  unsigned depth = 0;
  for (const Size::Monomial &monomial : llvm::make_first_range(size.getTerms()))
    for (unsigned number : monomial)
      depth = std::max(depth, atoms[number].depth);
  return depth;
}

//===----------------------------------------------------------------------===//
// Sizes on the host
//===----------------------------------------------------------------------===//

double SizeContext::countHostSteps(const Size &size) const {
  double steps = 0;
  for (const Size::Monomial &monomial : llvm::make_first_range(size.getTerms()))
    for (unsigned number : monomial)
      steps += atoms[number].hostSteps;
  return steps;
}

bool SizeContext::isKnownToHost(const Size &size) const {
  // An attribute is printed as a tree, however much of it is shared.
  constexpr double mostSteps = 256;
  return countHostSteps(size) <= mostSteps;
}

Attribute SizeContext::getAttribute(const Atom &atom,
                                    MLIRContext *context) const {
  using enum SizeOperation;
  const std::vector<Size> &operands = atom.operands;
  auto get = [&](const Size &size) { return getAttribute(size, context); };
  auto make = [&](SizeOperation operation, Attribute lhs, Attribute rhs) {
    return SizeAttr::get(context, operation, lhs, rhs);
  };
  switch (atom.kind) {
  case Kind::Extent:
    return make(Extent, get(operands[0]), get(operands[1]));
  case Kind::FloorDiv:
    return make(FloorDiv, get(operands[0]), get(operands[1]));
  case Kind::Min:
    return make(Min, get(operands[0]), get(operands[1]));
  case Kind::Select:
    return get(operands[2] + operands[0] * (operands[1] - operands[2]));
  case Kind::NonNegative:
    return make(Max, make(Min, get(operands[0] + 1), get(1)), get(0));
  case Kind::Zero:
    return make(Max, make(Min, get(1 + operands[0]), get(1 - operands[0])),
                get(0));
  case Kind::Unknown:
    break;
  }
  llvm_unreachable("the host does not know this size");
}

Attribute SizeContext::getAttribute(const Size &size,
                                    MLIRContext *context) const {
  Builder builder(context);
  auto extend = [&](Attribute &total, SizeOperation operation, Attribute next) {
    total = total ? SizeAttr::get(context, operation, total, next) : next;
  };
  Attribute sum;
  for (const auto &[monomial, factor] : size.getTerms()) {
    Attribute product;
    for (unsigned number : monomial)
      extend(product, SizeOperation::Mul, getAttribute(atoms[number], context));
    if (factor != 1 || !product)
      extend(product, SizeOperation::Mul, builder.getI64IntegerAttr(factor));
    extend(sum, SizeOperation::Add, product);
  }
  return sum ? sum : builder.getI64IntegerAttr(0);
}
