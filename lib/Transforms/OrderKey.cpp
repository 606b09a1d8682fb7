//===- OrderKey.cpp - Orders elements by their bits -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/OrderKey.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace monograph;

Value monograph::buildOrderKey(StageBuilder &stage, Value element,
                               Combiner combiner) {
  OpBuilder &builder = stage.getBuilder();
  unsigned width = getByteSize(element.getType()) == 8 ? 64 : 32;
  Type type = builder.getIntegerType(width);
  Value ones = stage.integer(type, -1);
  Value sign = stage.integer(type, uint64_t{1} << (width - 1));
  bool isSigned = combiner == Combiner::Max || combiner == Combiner::Min;

  Value key = element, isNaN;
  if (isa<FloatType>(element.getType())) {
    Type real = width == 64 ? builder.getF64Type() : builder.getF32Type();
    // Adding zero makes the two zeros one.
    element = stage.convertFloat(element, real);
    element = stage.create<arith::AddFOp>(element, stage.real(real, 0));
    isNaN = stage.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, element,
                                        element);
    Value bits = stage.create<arith::BitcastOp>(type, element);
    Value negative =
        stage.create<arith::ShRSIOp>(bits, stage.integer(type, width - 1));
    key = stage.create<arith::XOrIOp>(
        bits, stage.create<arith::OrIOp>(negative, sign));
  } else {
    if (key.getType().isIndex())
      key = stage.create<arith::IndexCastOp>(type, key);
    else if (key.getType() != type)
      key = isSigned ? stage.create<arith::ExtSIOp>(type, key)
                     : stage.create<arith::ExtUIOp>(type, key);
    if (isSigned)
      key = stage.create<arith::XOrIOp>(key, sign);
  }
  if (combiner == Combiner::Min || combiner == Combiner::UMin)
    key = stage.create<arith::XOrIOp>(key, ones);
  return isNaN ? stage.create<arith::SelectOp>(isNaN, ones, key) : key;
}
