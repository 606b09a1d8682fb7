//===- Indexer.cpp - Index arithmetic and memory accesses -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Indexer.h"

using namespace mlir;
using namespace monograph;

/// What every buffer is aligned to.
constexpr int64_t bufferAlignment = 16;

AffineExpr Indexer::addVariable(Value value, int64_t extent) {
  if (extent <= 1)
    return getConstant(0);
  extents.push_back(extent);
  variables.push_back(value);
  return builder.getAffineDimExpr(extents.size() - 1);
}

AffineExpr Indexer::getLaneVariable(int64_t numLanes) {
  AffineExpr &variable = laneVariables[numLanes];
  if (!variable)
    variable = addVariable({}, numLanes);
  return variable;
}

AffineExpr Indexer::getSymbol(Value value) {
  return symbols.try_emplace(value, builder.getAffineSymbolExpr(symbols.size()))
      .first->second;
}

AffineExpr Indexer::simplify(AffineExpr expr) {
  AffineExpr &result = simplified[expr];
  if (!result)
    result = simplifyIndex(expr, extents);
  return result;
}

AffineExpr Indexer::atLane(AffineExpr expr, int64_t numLanes, int64_t lane) {
  if (numLanes > 1)
    expr = simplify(expr).replace(getLaneVariable(numLanes), getConstant(lane));
  return simplify(expr);
}

Value Indexer::emitDivision(AffineBinaryOpExpr expr) {
  int64_t constant = cast<AffineConstantExpr>(expr.getRHS()).getValue();
  Value dividend = emitNatural(expr.getLHS());
  if (!llvm::isInt<32>(constant))
    dividend = emitResize(builder, dividend, builder.getI64Type(), true);
  Type type = dividend.getType();
  Value divisor = emitInteger(builder, type, constant);
  bool isRemainder = expr.getKind() == AffineExprKind::Mod;

  if (llvm::isPowerOf2_64(constant)) {
    if (isRemainder)
      return arith::AndIOp::create(builder, dividend,
                                   emitInteger(builder, type, constant - 1));
    return arith::ShRSIOp::create(
        builder, dividend, emitInteger(builder, type, llvm::Log2_64(constant)));
  }
  Value quotient;
  if (getIndexRange(expr.getLHS(), extents).min >= 0)
    quotient = arith::DivUIOp::create(builder, dividend, divisor);
  else
    quotient = arith::FloorDivSIOp::create(builder, dividend, divisor);
  if (!isRemainder)
    return quotient;
  return arith::SubIOp::create(
      builder, dividend, arith::MulIOp::create(builder, quotient, divisor));
}

Value Indexer::emitNatural(AffineExpr expr) {
  return emitted.get(expr, builder, [&]() -> Value {
    IndexRange range = getIndexRange(expr, extents);
    Type type = builder.getIntegerType(
        llvm::isInt<32>(range.min) && llvm::isInt<32>(range.max) ? 32 : 64);
    auto convert = [&](Value value) {
      return emitResize(builder, value, type, /*isSigned=*/true);
    };
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      return emitInteger(builder, type, constant.getValue());
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      return convert(variables[dim.getPosition()]);
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
      return symbols.begin()[symbol.getPosition()].first;

    auto binary = cast<AffineBinaryOpExpr>(expr);
    if (expr.getKind() != AffineExprKind::Add &&
        expr.getKind() != AffineExprKind::Mul)
      return convert(emitDivision(binary));
    Value lhs = convert(emitNatural(binary.getLHS()));
    Value rhs = convert(emitNatural(binary.getRHS()));
    if (expr.getKind() == AffineExprKind::Add)
      return arith::AddIOp::create(builder, lhs, rhs);
    return arith::MulIOp::create(builder, lhs, rhs);
  });
}

Value Indexer::emit(AffineExpr expr, Type type) {
  expr = simplify(expr);
  return emitResize(builder, emitNatural(expr), type,
                    /*isSigned=*/getIndexRange(expr, extents).min < 0);
}

Value Indexer::emitIsWithin(AffineExpr expr, int64_t extent) {
  expr = simplify(expr);
  if (getIndexRange(expr, extents).isWithin(extent))
    return {};
  Value value = llvm::isInt<32>(extent) ? emitNatural(expr)
                                        : emit(expr, builder.getI64Type());
  return emitCompare(builder, arith::CmpIPredicate::ult, value, extent);
}

bool Indexer::isVector(AffineExpr position, int64_t numLanes) {
  if (numLanes == 1)
    return true;
  AffineExpr lane = getLaneVariable(numLanes);
  AffineExpr start = simplify(simplify(position) - lane);
  return !start.isFunctionOfDim(cast<AffineDimExpr>(lane).getPosition()) &&
         simplify(start % numLanes) == 0;
}

Value Indexer::getAddress(const Storage &storage, AffineExpr position) {
  // A constant offset is free in an address, and lets the rest be shared.
  int64_t offset = getLinearForm(position, extents).constant;
  Type element = getMemoryType(storage.element);
  Value address = LLVM::GEPOp::create(
      builder, storage.pointer.getType(), element, storage.pointer,
      emit(position - offset, builder.getI64Type()));
  return emitOffset(builder, address,
                    offset * element.getIntOrFloatBitWidth() / 8);
}

static Type getRunType(const Storage &storage, int64_t length) {
  Type element = getMemoryType(storage.element);
  return length == 1 ? element : VectorType::get(length, element);
}

static unsigned getAlignment(const Storage &storage, int64_t length) {
  return std::min(
      bufferAlignment,
      length * getMemoryType(storage.element).getIntOrFloatBitWidth() / 8);
}

Value Indexer::loadRun(const Storage &storage, AffineExpr position,
                       int64_t length) {
  Type type = getRunType(storage, length);
  return loaded.get({storage.pointer, position, type}, builder, [&] {
    int64_t last = storage.size - length;
    Value address;
    if (getIndexRange(position, extents).isWithin(last + 1)) {
      address = getAddress(storage, position);
    } else {
      // A negative position is a large unsigned one.
      Value index = llvm::isInt<32>(last)
                        ? emitNatural(position)
                        : emit(position, builder.getI64Type());
      index = arith::MinUIOp::create(
          builder, index, emitInteger(builder, index.getType(), last));
      address = LLVM::GEPOp::create(
          builder, storage.pointer.getType(), getMemoryType(storage.element),
          storage.pointer,
          emitResize(builder, index, builder.getI64Type(), false));
    }
    auto load = LLVM::LoadOp::create(builder, type, address,
                                     getAlignment(storage, length));
    if (storage.kind == Storage::Kind::Global ||
        storage.kind == Storage::Kind::Settled)
      globalLoads.emplace_back(load, storage);
    return load.getResult();
  });
}

Value Indexer::load(const Storage &storage, AffineExpr position,
                    int64_t numLanes, int64_t lane) {
  if (storage.size == 0)
    return arith::ConstantOp::create(builder,
                                     builder.getZeroAttr(storage.element));
  position = simplify(position);
  // A run that is shifted, as in a stencil, is parts of two aligned ones.
  if (int64_t shift =
          llvm::mod(getLinearForm(position, extents).constant, numLanes);
      shift != 0 && storage.size % numLanes == 0 &&
      isVector(position - shift, numLanes))
    return load(storage,
                position - shift + (lane + shift) / numLanes * numLanes,
                numLanes, (lane + shift) % numLanes);
  // Clamping must move only the runs that are out of range as a whole.
  bool isRun = numLanes > 1 && isVector(position, numLanes) &&
               (storage.size % numLanes == 0 ||
                getIndexRange(position, extents).isWithin(storage.size));
  Value value = loadRun(storage, atLane(position, numLanes, isRun ? 0 : lane),
                        isRun ? numLanes : 1);
  if (isRun)
    value = emitExtract(builder, value, lane);
  return fromMemoryType(builder, value, storage.element);
}

void Indexer::store(const Storage &storage, AffineExpr position,
                    ValueRange elements) {
  int64_t length = elements.size();
  auto stored = llvm::map_to_vector(
      elements, [&](Value element) { return toMemoryType(builder, element); });
  LLVM::StoreOp::create(
      builder, length == 1 ? stored.front() : emitVector(builder, stored),
      getAddress(storage, position), getAlignment(storage, length));
}
