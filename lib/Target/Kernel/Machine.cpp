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

Value Machine::emitWiden(Value bits, Type type) {
  Value half = arith::BitcastOp::create(builder, type, bits);
  return arith::ExtFOp::create(builder, builder.getF32Type(), half);
}

Value Machine::emitNarrow(Value value, Type type) {
  return arith::BitcastOp::create(
      builder, builder.getI16Type(),
      arith::TruncFOp::create(builder, type, value));
}
