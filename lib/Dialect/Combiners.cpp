//===- Combiners.cpp - What the combiners compute -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Combiners.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace monograph;

template <typename FloatOp, typename IntegerOp>
static Value createEither(OpBuilder &builder, Location location, Value a,
                          Value b) {
  if (isa<FloatType>(a.getType()))
    return FloatOp::create(builder, location, a, b);
  return IntegerOp::create(builder, location, a, b);
}

Value monograph::createCombination(OpBuilder &builder, Location location,
                                   Combiner combiner, Value a, Value b) {
  switch (combiner) {
  case Combiner::Add:
    return createEither<arith::AddFOp, arith::AddIOp>(builder, location, a, b);
  case Combiner::Mul:
    return createEither<arith::MulFOp, arith::MulIOp>(builder, location, a, b);
  case Combiner::Max:
    return createEither<arith::MaximumFOp, arith::MaxSIOp>(builder, location, a,
                                                           b);
  case Combiner::Min:
    return createEither<arith::MinimumFOp, arith::MinSIOp>(builder, location, a,
                                                           b);
  case Combiner::MaxNum:
  case Combiner::UMax:
    return createEither<arith::MaxNumFOp, arith::MaxUIOp>(builder, location, a,
                                                          b);
  case Combiner::MinNum:
  case Combiner::UMin:
    return createEither<arith::MinNumFOp, arith::MinUIOp>(builder, location, a,
                                                          b);
  case Combiner::And:
    return arith::AndIOp::create(builder, location, a, b);
  case Combiner::Or:
    return arith::OrIOp::create(builder, location, a, b);
  case Combiner::Xor:
    return arith::XOrIOp::create(builder, location, a, b);
  }
  llvm_unreachable("unknown combiner");
}
