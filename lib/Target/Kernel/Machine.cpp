//===- Machine.cpp - What differs between targets -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include "Primitives.h"

using namespace mlir;
using namespace monograph;

constexpr int floatFraction = 23, floatBias = 127;
constexpr int e4m3Fraction = 3, e4m3Bias = 7, e5m2Fraction = 2, e5m2Bias = 15;
constexpr int float8NaN = 0x7f, e5m2Infinity = 0x7c;

/// Its bits in an f32's places are off by a power of two, subnormals included.
static Value widenE4M3(KernelBuilder &builder, Value byte) {
  Type word = builder.getI32Type();
  auto number = [&](int64_t n) { return emitInteger(builder, word, n); };
  constexpr int shift = floatFraction - e4m3Fraction;
  Value bits = arith::ExtSIOp::create(builder, word, byte);
  Value moved = arith::AndIOp::create(
      builder, arith::ShLIOp::create(builder, bits, number(shift)),
      number(INT32_MIN | float8NaN << shift));
  Value value = arith::MulFOp::create(
      builder, arith::BitcastOp::create(builder, builder.getF32Type(), moved),
      emitConstant(builder, builder.getF32FloatAttr(
                                std::ldexp(1.0F, floatBias - e4m3Bias))));
  Value isNaN = emitCompare(
      builder, arith::CmpIPredicate::eq,
      arith::AndIOp::create(builder, bits, number(float8NaN)), float8NaN);
  return arith::SelectOp::create(
      builder, isNaN, emitConstant(builder, builder.getF32FloatAttr(NAN)),
      value);
}

/// Rounds to the nearest, and a tie to the even.
static Value narrowToFloat8(KernelBuilder &builder, Value value, Type type) {
  using enum arith::CmpIPredicate;
  bool isE5M2 = isa<Float8E5M2Type>(type);
  int fraction = isE5M2 ? e5m2Fraction : e4m3Fraction,
      bias = isE5M2 ? e5m2Bias : e4m3Bias, dropped = floatFraction - fraction;
  Type word = builder.getI32Type(), real = builder.getF32Type();
  auto number = [&](int64_t n) { return emitInteger(builder, word, n); };
  auto getPowerOfTwo = [](int n) { return (floatBias + n) << floatFraction; };
  auto add = [&](Value a, int64_t n) {
    return arith::AddIOp::create(builder, a, number(n));
  };
  auto getField = [&](Value a, int shift, int64_t mask) {
    return arith::AndIOp::create(
        builder, arith::ShRUIOp::create(builder, a, number(shift)),
        number(mask));
  };
  Value bits = arith::BitcastOp::create(builder, word, value);
  Value size = getField(bits, 0, INT32_MAX);

  // Beside this number, an f32 has just the precision of a subnormal.
  int anchor = getPowerOfTwo(1 - bias + dropped);
  Value sum = arith::AddFOp::create(
      builder, arith::BitcastOp::create(builder, real, size),
      arith::BitcastOp::create(builder, real, number(anchor)));
  Value subnormal = add(arith::BitcastOp::create(builder, word, sum), -anchor);
  Value rounded = arith::AddIOp::create(
      builder, add(size, (1 << (dropped - 1)) - 1 - getPowerOfTwo(-bias)),
      getField(size, dropped, 1));
  Value normal =
      arith::MinUIOp::create(builder, getField(rounded, dropped, INT32_MAX),
                             number(isE5M2 ? e5m2Infinity : float8NaN));

  Value code = arith::SelectOp::create(
      builder, emitCompare(builder, ult, size, getPowerOfTwo(1 - bias)),
      subnormal, normal);
  code = arith::SelectOp::create(
      builder, emitCompare(builder, ugt, size, getPowerOfTwo(floatBias + 1)),
      number(float8NaN), code);
  return arith::TruncIOp::create(
      builder, builder.getI8Type(),
      arith::OrIOp::create(builder, code, getField(bits, 24, 0x80)));
}

Value Machine::emitWiden(Value bits, Type type) {
  if (isa<Float8E4M3FNType>(type))
    return widenE4M3(builder, bits);
  if (isa<Float8E5M2Type>(type)) {
    // It is the upper half of an f16.
    Type pair = builder.getI16Type();
    bits = arith::ShLIOp::create(builder,
                                 arith::ExtUIOp::create(builder, pair, bits),
                                 emitInteger(builder, pair, 8));
    type = builder.getF16Type();
  }
  Value half = arith::BitcastOp::create(builder, type, bits);
  return arith::ExtFOp::create(builder, builder.getF32Type(), half);
}

Value Machine::emitNarrow(Value value, Type type) {
  if (isFloat8(type))
    return narrowToFloat8(builder, value, type);
  return arith::BitcastOp::create(
      builder, builder.getI16Type(),
      arith::TruncFOp::create(builder, type, value));
}

Value Machine::emitFloatOp(PairOp op, Value a, Value b) {
  if (op == PairOp::Add)
    return LLVM::FAddOp::create(builder, a, b);
  if (op == PairOp::Subtract)
    return LLVM::FSubOp::create(builder, a, b);
  return LLVM::FMulOp::create(builder, a, b);
}

Value Machine::emitPairOp(PairOp op, Type type, Value a, Value b) {
  auto compute = [&](int64_t lane) {
    auto widen = [&](Value pair) {
      Value halves = LLVM::BitcastOp::create(
          builder, VectorType::get(2, builder.getI16Type()), pair);
      return emitWiden(emitExtract(builder, halves, lane), type);
    };
    Value first = widen(a);
    return emitNarrow(emitFloatOp(op, first, widen(b)), type);
  };
  return emitPair(builder, {compute(0), compute(1)});
}
