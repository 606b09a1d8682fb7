//===- Primitives.cpp - Small pieces of kernel code -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Primitives.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

Type monograph::getRegisterType(Type type) {
  if (type.isIndex() || isNarrowFloat(type))
    return IntegerType::get(type.getContext(), 8 * getByteSize(type));
  return type;
}

Type monograph::getMemoryType(Type type) {
  return type.isInteger(1) ? IntegerType::get(type.getContext(), 8) : type;
}

Value monograph::emitInteger(KernelBuilder &builder, Type type, int64_t value) {
  APInt bits(type.getIntOrFloatBitWidth(), value, /*isSigned=*/true,
             /*implicitTrunc=*/true);
  return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, bits));
}

Value monograph::emitConstant(KernelBuilder &builder, TypedAttr value) {
  Type type = getRegisterType(value.getType());
  if (isNarrowFloat(value.getType()))
    value = builder.getIntegerAttr(
        type, cast<FloatAttr>(value).getValue().bitcastToAPInt());
  else if (value.getType().isIndex())
    value = builder.getIntegerAttr(type, cast<IntegerAttr>(value).getValue());
  return arith::ConstantOp::create(builder, value);
}

Value monograph::emitResize(KernelBuilder &builder, Value value, Type type,
                            bool isSigned) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(builder, type, value);
  if (isSigned)
    return arith::ExtSIOp::create(builder, type, value);
  return arith::ExtUIOp::create(builder, type, value);
}

Value monograph::emitCompare(KernelBuilder &builder,
                             arith::CmpIPredicate predicate, Value value,
                             int64_t constant) {
  return arith::CmpIOp::create(builder, predicate, value,
                               emitInteger(builder, value.getType(), constant));
}

Value monograph::emitAnd(KernelBuilder &builder, Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return arith::AndIOp::create(builder, a, b);
}

Value monograph::emitVector(KernelBuilder &builder, ValueRange elements) {
  Value vector = LLVM::PoisonOp::create(
      builder, VectorType::get(elements.size(), elements.front().getType()));
  for (auto [lane, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(
        builder, vector, element,
        emitInteger(builder, builder.getI32Type(), lane));
  return vector;
}

Value monograph::emitPair(KernelBuilder &builder, ValueRange halves) {
  return LLVM::BitcastOp::create(builder, builder.getI32Type(),
                                 emitVector(builder, halves));
}

Value monograph::emitExtract(KernelBuilder &builder, Value vector,
                             int64_t lane) {
  return LLVM::ExtractElementOp::create(
      builder, vector, emitInteger(builder, builder.getI32Type(), lane));
}

void monograph::emitIf(KernelBuilder &builder, Value condition,
                       function_ref<void()> body) {
  if (!condition)
    return body();
  auto branch = scf::IfOp::create(builder, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  body();
}

SmallVector<Value>
monograph::emitIfOrZeros(KernelBuilder &builder, Value condition,
                         function_ref<SmallVector<Value>()> body) {
  if (!condition)
    return body();
  // The types are known only once the body stands in its place.
  auto draft = scf::IfOp::create(builder, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(draft.thenBlock());
  SmallVector<Value> values = body();
  if (values.empty())
    return {};
  draft.thenYield()->setOperands(values);

  builder.setInsertionPoint(draft);
  auto branch =
      scf::IfOp::create(builder, TypeRange(values), condition,
                        /*addThenBlock=*/false, /*addElseBlock=*/true);
  branch.getThenRegion().takeBody(draft.getThenRegion());
  draft.erase();
  builder.setInsertionPointToStart(branch.elseBlock());
  for (Value &value : values)
    value = arith::ConstantOp::create(builder,
                                      builder.getZeroAttr(value.getType()));
  scf::YieldOp::create(builder, values);
  return branch.getResults();
}

Value monograph::emitOffset(KernelBuilder &builder, Value pointer,
                            int64_t offset) {
  if (offset == 0)
    return pointer;
  return LLVM::GEPOp::create(
      builder, pointer.getType(), builder.getI8Type(), pointer,
      emitInteger(builder, builder.getI64Type(), offset));
}

Value monograph::toMemoryType(KernelBuilder &builder, Value value) {
  if (!value.getType().isInteger(1))
    return value;
  return arith::ExtUIOp::create(builder, builder.getI8Type(), value);
}

Value monograph::fromMemoryType(KernelBuilder &builder, Value value,
                                Type type) {
  return type.isInteger(1)
             ? emitCompare(builder, arith::CmpIPredicate::ne, value, 0)
             : value;
}

/// By default an i64 would be taken as aligned to 4 bytes, and split in two.
static unsigned getNaturalAlignment(Type type) {
  return type.isIntOrFloat() ? type.getIntOrFloatBitWidth() / 8 : 0;
}

Value monograph::emitLoad(KernelBuilder &builder, Type type, Value pointer,
                          bool isVolatile) {
  Type stored = getMemoryType(type);
  return fromMemoryType(builder,
                        LLVM::LoadOp::create(builder, stored, pointer,
                                             getNaturalAlignment(stored),
                                             isVolatile),
                        type);
}

void monograph::emitStore(KernelBuilder &builder, Value value, Value pointer,
                          bool isVolatile) {
  value = toMemoryType(builder, value);
  LLVM::StoreOp::create(builder, value, pointer,
                        getNaturalAlignment(value.getType()), isVolatile);
}
