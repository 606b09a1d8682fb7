//===- Gelu.cpp - Finds a GELU however it is spelled ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each value is interpreted as a polynomial in the input x, and in the t that
// stands for tanh(slope * (x + cubic * x^3)). A GELU is x/2 + xt/2.
//
//===----------------------------------------------------------------------===//

#include "Gelu.h"

#include "Rewriting.h"
#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <map>
#include <numbers>

using namespace mlir;
using namespace monograph;

constexpr size_t mostMaps = 12;
constexpr int mostDegree = 4;
constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi,
                 cubic = 0.044715;

/// The factor of each pair of a power of x and a power of t.
using Polynomial = std::map<std::pair<int, int>, double>;

/// People round the constants, and so does the `type` that they compute in.
static bool isNear(const Polynomial &a, const Polynomial &b, Type type) {
  double tolerance = type.isBF16() ? 0x1p-8 : type.isF16() ? 0x1p-10 : 0x1p-12;
  return llvm::equal(a, b, [&](auto x, auto y) {
    return x.first == y.first &&
           std::abs(x.second - y.second) <= tolerance * std::abs(y.second);
  });
}

static std::optional<Polynomial> multiply(const Polynomial &a,
                                          const Polynomial &b) {
  Polynomial product;
  for (auto [first, x] : a)
    for (auto [second, y] : b) {
      std::pair powers(first.first + second.first,
                       first.second + second.second);
      if (powers.first + powers.second > mostDegree)
        return std::nullopt;
      product[powers] += x * y;
    }
  return product;
}

/// `known` has the polynomials of tensors, and of the values before `op`.
static std::optional<Polynomial>
interpret(Operation &op, const DenseMap<Value, Polynomial> &known, Type type) {
  if (op.getNumResults() != 1 || !isa<FloatType>(op.getResult(0).getType()))
    return std::nullopt;
  if (std::optional<double> number = getConstantFloat(op.getResult(0)))
    return Polynomial{{{0, 0}, *number}};
  if (op.getNumOperands() == 0 ||
      !llvm::all_of(op.getOperands(),
                    [&](Value operand) { return known.contains(operand); }))
    return std::nullopt;
  Polynomial first = known.at(op.getOperand(0));
  const Polynomial &last = known.at(op.getOperands().back());
  if (auto load = dyn_cast<LoadOp>(op)) {
    ArrayRef<int64_t> shape = cast<MapOp>(op.getParentOp()).getShape();
    bool isOwn = areEqualIndices(
        getPosition(load), getIdentityPosition(shape, op.getContext()), shape);
    return isOwn ? std::optional(first) : std::nullopt;
  }
  if (lookThroughFloatCasts(op.getResult(0)) != op.getResult(0))
    return first;
  if (isa<arith::MulFOp>(op))
    return multiply(first, last);
  if (isa<math::PowFOp>(op) && getConstantFloat(op.getOperand(1)) == 3) {
    std::optional<Polynomial> square = multiply(first, first);
    return square ? multiply(first, *square) : std::nullopt;
  }
  if (isa<math::TanhOp>(op) &&
      isNear(first, {{{1, 0}, slope}, {{3, 0}, slope * cubic}}, type))
    return Polynomial{{{0, 1}, 1}};
  if (!isa<arith::AddFOp>(op))
    return std::nullopt;
  for (auto [powers, factor] : last)
    first[powers] += factor;
  return first;
}

SmallVector<MapOp> monograph::matchTanhGelu(Value input) {
  DenseMap<Value, Polynomial> known = {{input, {{{1, 0}, 1}}}};
  SmallVector<MapOp> maps, pending;
  Type type = getElementTypeOrSelf(input);
  for (Operation *last = input.getDefiningOp(); maps.size() < mostMaps;
       last = maps.back()) {
    if (!isOnlyLoaded(last))
      return {};
    for (const auto &[reader, loads] : getReaders(last)) {
      MapOp map = getFollower(reader, last);
      if (!map)
        return {};
      if (!llvm::is_contained(pending, map))
        pending.push_back(map);
    }
    if (pending.empty())
      return {};
    MapOp *next = llvm::min_element(
        pending, [](MapOp a, MapOp b) { return a->isBeforeInBlock(b); });
    MapOp map = maps.emplace_back(*next);
    pending.erase(next);
    for (Operation &op : map.getBody()->without_terminator()) {
      std::optional<Polynomial> value = interpret(op, known, type);
      if (!value)
        return {};
      known[op.getResult(0)] = *value;
    }
    Value yielded = StageOp(map).getYieldedValues().front();
    Polynomial result = known.lookup(yielded);
    known[map.getResult(0)] = result;
    if (pending.empty() && yielded.getType() == type &&
        isNear(result, {{{1, 0}, 0.5}, {{1, 1}, 0.5}}, type))
      return maps;
  }
  return {};
}
