//===- LowerRandom.cpp - Random draws as maps -----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each element takes one block of Philox4x32-10 (Salmon et al., "Parallel
// random numbers: as easy as 1, 2, 3", 2011). The key is the seed, and the
// counter is the element's position followed by the number of earlier draws. No
// element depends on another, so neither fusion nor the launch's shape can
// change the numbers.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

namespace {
/// Builds the map of a draw. Its 128 random bits are held in two i64.
class DrawBuilder : public StageBuilder {
public:
  DrawBuilder(OpBuilder &outer, Location location, ArrayRef<int64_t> shape,
              Value generator);

  /// Returns a multiple of 2^-precision in [0, 1), from the top of `bits`.
  Value getFraction(Value bits, unsigned precision, Type type);
  /// Returns the low bits of an i64 as an integer or an index.
  Value narrow(Value bits, Type type);

  Value first, second;

private:
  /// Returns the low and high halves of an i64.
  std::pair<Value, Value> split(Value value);
  Value join(Value low, Value high);

  Type i32, i64;
};
} // namespace

std::pair<Value, Value> DrawBuilder::split(Value value) {
  Value low = create<arith::TruncIOp>(i32, value);
  Value high = create<arith::ShRUIOp>(value, integer(i64, 32));
  return {low, create<arith::TruncIOp>(i32, high)};
}

Value DrawBuilder::join(Value low, Value high) {
  high = create<arith::ExtUIOp>(i64, high);
  high = create<arith::ShLIOp>(high, integer(i64, 32));
  return create<arith::OrIOp>(high, create<arith::ExtUIOp>(i64, low));
}

DrawBuilder::DrawBuilder(OpBuilder &outer, Location location,
                         ArrayRef<int64_t> shape, Value generator)
    : StageBuilder(outer, location, shape), i32(outer.getI32Type()),
      i64(outer.getI64Type()) {
  auto multiply = [&](Value word, int64_t factor) {
    word = create<arith::ExtUIOp>(i64, word);
    return split(create<arith::MulIOp>(word, integer(i64, factor)));
  };
  auto mix = [&](Value a, Value b, Value c) {
    return create<arith::XOrIOp>(create<arith::XOrIOp>(a, b), c);
  };

  Value position = index(getIdentityPosition(shape, outer.getContext()));
  auto [key0, key1] = split(load(generator, outer.getAffineConstantExpr(0)));
  auto [word0, word1] = split(create<arith::IndexCastOp>(i64, position));
  auto [word2, word3] = split(load(generator, outer.getAffineConstantExpr(1)));
  for (int round = 0; round < 10; ++round) {
    auto [low0, high0] = multiply(word0, 0xD2511F53);
    auto [low1, high1] = multiply(word2, 0xCD9E8D57);
    word0 = mix(high1, word1, key0);
    word1 = low1;
    word2 = mix(high0, word3, key1);
    word3 = low0;
    key0 = create<arith::AddIOp>(key0, integer(i32, 0x9E3779B9));
    key1 = create<arith::AddIOp>(key1, integer(i32, 0xBB67AE85));
  }
  first = join(word0, word1);
  second = join(word2, word3);
}

Value DrawBuilder::getFraction(Value bits, unsigned precision, Type type) {
  bits = create<arith::ShRUIOp>(bits, integer(i64, 64 - precision));
  if (precision <= 32)
    bits = create<arith::TruncIOp>(i32, bits);
  Value whole = create<arith::UIToFPOp>(type, bits);
  return create<arith::MulFOp>(whole,
                               real(type, std::ldexp(1.0, -int(precision))));
}

Value DrawBuilder::narrow(Value bits, Type type) {
  if (type.isIndex())
    return create<arith::IndexCastOp>(type, bits);
  return type == i64 ? bits : create<arith::TruncIOp>(type, bits);
}

static FloatType getWorkingType(Type type) {
  return type.isF64() ? cast<FloatType>(type)
                      : Float32Type::get(type.getContext());
}

/// The Box-Muller transform.
static Value buildNormal(DrawBuilder &draw, FloatType type) {
  unsigned precision = type.getFPMantissaWidth();
  Value one = draw.real(type, 1);
  Value positive = draw.create<arith::SubFOp>(
      one, draw.getFraction(draw.first, precision, type));
  Value logarithm = draw.create<math::LogOp>(positive);
  Value radius = draw.create<math::SqrtOp>(
      draw.create<arith::MulFOp>(logarithm, draw.real(type, -2)));
  Value turns = draw.getFraction(draw.second, precision, type);
  Value angle =
      draw.create<arith::MulFOp>(turns, draw.real(type, 2 * std::numbers::pi));
  return draw.create<arith::MulFOp>(radius, draw.create<math::CosOp>(angle));
}

/// Returns -log(E), where E is exponential.
static Value buildGumbel(DrawBuilder &draw, FloatType type) {
  // The largest among many has a tiny E, so the fraction is fine near 0. It is
  // kept off both ends, so that the result is finite.
  Value fraction = draw.getFraction(draw.first, 64, type);
  fraction = draw.create<arith::AddFOp>(fraction, draw.real(type, 0x1p-65));
  double belowOne = 1 - std::ldexp(1.0, -int(type.getFPMantissaWidth()));
  fraction =
      draw.create<arith::MinimumFOp>(fraction, draw.real(type, belowOne));
  Value exponential = draw.create<arith::NegFOp>(
      draw.create<math::Log1pOp>(draw.create<arith::NegFOp>(fraction)));
  return draw.create<arith::NegFOp>(draw.create<math::LogOp>(exponential));
}

static Value buildElement(DrawBuilder &draw, RandomOp op) {
  Type type = op.getType().getElementType();
  if (op.getDistribution() == Distribution::Bits)
    return draw.narrow(draw.first, type);
  if (op.getDistribution() == Distribution::Normal)
    return draw.convertFloat(buildNormal(draw, getWorkingType(type)), type);
  if (op.getDistribution() == Distribution::Gumbel)
    return draw.convertFloat(buildGumbel(draw, getWorkingType(type)), type);
  // With no more bits than the type holds, nothing rounds up to 1.
  unsigned precision = cast<FloatType>(type).getFPMantissaWidth();
  return draw.convertFloat(
      draw.getFraction(draw.first, precision, getWorkingType(type)), type);
}

static void checkRange(OpBuilder &builder, RandomIntegerOp op) {
  using Predicate = arith::CmpIPredicate;
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  auto require = [&](Predicate predicate, Value lhs, Value rhs,
                     const Twine &message) {
    CheckOp::create(b, arith::CmpIOp::create(b, predicate, lhs, rhs),
                    message.str(), lhs);
  };
  require(Predicate::sgt, op.getHigh(), op.getLow(),
          "cannot draw from an empty range that ends at {}");
  unsigned width = op.getType().getElementTypeBitWidth();
  if (width == 64)
    return;
  // The results may be read as signed or as unsigned.
  int64_t half = int64_t{1} << (width - 1);
  std::string message =
      "the bound {} of a draw does not fit in i" + std::to_string(width);
  require(Predicate::sge, op.getLow(),
          arith::ConstantIntOp::create(b, -half, 64), message);
  require(Predicate::sle, op.getHigh(),
          arith::ConstantIntOp::create(b, 2 * half, 64), message);
}

/// Scales a fraction of 128 bits to the range, so the bias is below 2^-64.
static Value buildElement(DrawBuilder &draw, RandomIntegerOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), draw.getBuilder());
  Value range = draw.create<arith::SubIOp>(op.getHigh(), op.getLow());
  auto upper = arith::MulUIExtendedOp::create(b, draw.first, range);
  auto lower = arith::MulUIExtendedOp::create(b, draw.second, range);
  Value middle = draw.create<arith::AddIOp>(upper.getLow(), lower.getHigh());
  Value carries = draw.create<arith::CmpIOp>(arith::CmpIPredicate::ult, middle,
                                             upper.getLow());
  Value offset = draw.create<arith::AddIOp>(
      upper.getHigh(), draw.create<arith::ExtUIOp>(range.getType(), carries));
  return draw.narrow(draw.create<arith::AddIOp>(op.getLow(), offset),
                     op.getType().getElementType());
}

static void checkWeights(OpBuilder &builder, RandomCategoricalOp op) {
  using Predicate = arith::CmpFPredicate;
  Type type = op.getWeights().getType().getElementType();
  // A row's largest weight is NaN if any is, and a negative one counts as NaN.
  StageBuilder rows(builder, op.getLoc(), getShape(op.getWeights()));
  Value weight = rows.load(op.getWeights(), rows.getDims());
  Value isNegative =
      rows.create<arith::CmpFOp>(Predicate::OLT, weight, rows.real(type, 0));
  Value largest = rows.buildReduce(
      Combiner::Max, 1,
      rows.create<arith::SelectOp>(isNegative, rows.real(type, NAN), weight));

  StageBuilder stage(builder, op.getLoc(), getShape(largest));
  auto require = [&](Predicate predicate, double bound, StringRef message) {
    weight = stage.load(largest, stage.getDims());
    Value holds =
        stage.create<arith::CmpFOp>(predicate, weight, stage.real(type, bound));
    CheckOp::create(stage.getBuilder(), op.getLoc(), holds, message, Value());
  };
  require(Predicate::OLT, INFINITY, "a weight is negative, infinite or NaN");
  require(Predicate::UNE, 0, "all the weights of a row are zero");
  stage.buildMap({});
}

/// The Gumbel-max trick: the winner of `log(weight) + noise` is drawn in
/// proportion to its weight.
static Value lowerCategorical(OpBuilder &builder, RandomCategoricalOp op,
                              Value generator) {
  checkWeights(builder, op);
  DrawBuilder draw(builder, op.getLoc(), getShape(op.getWeights()), generator);
  FloatType type = getWorkingType(op.getWeights().getType().getElementType());
  Value noise = buildGumbel(draw, type);
  Value weight =
      draw.convertFloat(draw.load(op.getWeights(), draw.getDims()), type);
  weight = draw.create<math::LogOp>(weight);
  Value score = draw.create<arith::AddFOp>(weight, noise);
  return ArgReduceOp::create(builder, op.getLoc(), op.getType(), Combiner::Max,
                             draw.buildMap(score).getResult(0),
                             op.getType().getRank());
}

Value conversion::lowerDraw(OpBuilder &builder, Operation *op,
                            Value generator) {
  if (auto categorical = dyn_cast<RandomCategoricalOp>(op))
    return lowerCategorical(builder, categorical, generator);
  auto integers = dyn_cast<RandomIntegerOp>(op);
  if (integers)
    checkRange(builder, integers);
  DrawBuilder draw(builder, op->getLoc(), getShape(op->getResult(0)),
                   generator);
  Value element = integers ? buildElement(draw, integers)
                           : buildElement(draw, cast<RandomOp>(op));
  return draw.buildMap(element).getResult(0);
}
