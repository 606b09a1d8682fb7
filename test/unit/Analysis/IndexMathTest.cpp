//===- IndexMathTest.cpp - Tests of the algebra on indices ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/IndexMath.h"

#include "mlir/IR/MLIRContext.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <gtest/gtest.h>
#include <random>

using namespace mlir;
using namespace monograph;

namespace {

class IndexMathTest : public testing::Test {
protected:
  int64_t draw(int64_t low, int64_t high) {
    return low + int64_t(random() % (high - low + 1));
  }

  AffineExpr drawExpr(int depth) {
    static constexpr std::array<int64_t, 8> numbers = {2, 3, 4,  4,
                                                       6, 8, 12, 24};
    int64_t number = numbers[draw(0, numbers.size() - 1)];
    switch (depth == 0 ? 0 : draw(1, 8)) {
    case 0:
      return draw(0, 6) == 0 ? symbol : dims[draw(0, 2)];
    case 1:
      return drawExpr(depth - 1) + draw(-9, 9);
    case 2:
      return drawExpr(depth - 1) * (draw(0, 4) == 0 ? -number : number);
    case 3:
      return drawExpr(depth - 1).floorDiv(number);
    case 4:
      return drawExpr(depth - 1) % number;
    case 5:
      return drawExpr(depth - 1).ceilDiv(number);
    case 6: {
      AffineExpr whole = drawExpr(depth - 1);
      return whole.floorDiv(number) % draw(2, 4) * number + whole % number;
    }
    default: {
      AffineExpr high = drawExpr(depth - 1);
      return high * number + drawExpr(depth - 1);
    }
    }
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  SmallVector<AffineExpr> dims = getDims(3, &context);
  AffineExpr symbol = getAffineSymbolExpr(0, &context);
  std::mt19937_64 random{1}; // NOLINT(bugprone-random-generator-seed)
};

/// The last of `values` is the symbol's.
int64_t evaluate(AffineExpr expr, ArrayRef<int64_t> values) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return values[dim.getPosition()];
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return values.back();
  int64_t a = evaluate(binary.getLHS(), values),
          b = evaluate(binary.getRHS(), values);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::Mod:
    return llvm::mod(a, b);
  case AffineExprKind::CeilDiv:
    return llvm::divideCeilSigned(a, b);
  default:
    return llvm::divideFloorSigned(a, b);
  }
}

TEST_F(IndexMathTest, SimplifyingKeepsTheValueWithinItsRange) {
  for (int trial = 0; trial < 20000; ++trial) {
    std::array domain = {draw(1, 4), draw(1, 8), draw(1, 30)};
    AffineExpr expr = drawExpr(draw(1, 5));
    AffineExpr simple = simplifyIndex(expr, domain);
    IndexRange range = getIndexRange(simple, domain);
    for (int sample = 0; sample < 12; ++sample) {
      std::array values = {draw(0, domain[0] - 1), draw(0, domain[1] - 1),
                           draw(0, domain[2] - 1), draw(-50, 50)};
      int64_t value = evaluate(expr, values);
      ASSERT_EQ(evaluate(simple, values), value) << "in trial " << trial;
      ASSERT_GE(value, range.min) << "in trial " << trial;
      ASSERT_LE(value, range.max) << "in trial " << trial;
    }
  }
}

TEST_F(IndexMathTest, ChainsOfShufflesDoNotOverflow) {
  for (int trial = 0; trial < 300; ++trial) {
    int64_t height = draw(2, 5), width = int64_t{1} << draw(3, 30);
    width -= draw(0, 1) * draw(0, width / 2);
    std::array<int64_t, 3> domain = {height * width, 1, 1};
    std::array<int64_t, 1> start = {draw(0, domain[0] - 1)};
    AffineExpr position = dims[0];
    int64_t expected = start[0];
    for (int step = 0; step < 7; ++step) {
      if (draw(0, 3) == 0)
        std::swap(height, width);
      position = simplifyIndex(
          position % height * width + position.floorDiv(height), domain);
      expected = expected % height * width + expected / height;
      ASSERT_EQ(evaluate(position, start), expected) << "in trial " << trial;
    }
  }
}

TEST_F(IndexMathTest, ReshapesCancel) {
  std::array<int64_t, 3> domain = {6, 10, 12};
  AffineExpr identity = getIdentityPosition(domain, &context);
  for (const std::vector<int64_t> &shape :
       std::vector<std::vector<int64_t>>{{720},
                                         {4, 180},
                                         {9, 80},
                                         {5, 9, 16},
                                         {1, 8, 1, 9, 10},
                                         {2, 3, 4, 5, 6}}) {
    SmallVector<AffineExpr> indices = delinearizeIndex(identity, shape);
    for (AffineExpr &index : indices)
      index = simplifyIndex(index, domain);
    EXPECT_TRUE(areEqualIndices(linearizeIndex(indices, shape, &context),
                                identity, domain))
        << testing::PrintToString(shape);
  }
  EXPECT_FALSE(areEqualIndices(identity, identity + dims[0], domain));
}

TEST_F(IndexMathTest, RangesThatOverflowAreUnbounded) {
  std::array<int64_t, 3> domain = {INT64_MAX / 2, 1, 1};
  EXPECT_TRUE(getIndexRange(dims[0], domain).isBounded());
  EXPECT_FALSE(getIndexRange(dims[0] * 4, domain).isBounded());
  EXPECT_FALSE(getIndexRange(dims[0] * -4, domain).isBounded());
  EXPECT_TRUE(getIndexRange(symbol % 4, domain).isWithin(4));
}

} // namespace
