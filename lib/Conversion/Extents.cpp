//===- Extents.cpp - Extents that may vary --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Extents.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

static std::optional<int64_t> getStatic(OpFoldResult extent) {
  return isa<Attribute>(extent) ? getConstantIntValue(extent) : std::nullopt;
}

Extents ExtentBuilder::get(Value tensor) {
  return tensor::getMixedSizes(builder, location, tensor);
}

Value ExtentBuilder::getValue(OpFoldResult extent) {
  return getValueOrCreateConstantIndexOp(builder, location, extent);
}

OpFoldResult ExtentBuilder::add(OpFoldResult a, OpFoldResult b) {
  if (getStatic(a) && getStatic(b))
    return builder.getIndexAttr(*getStatic(a) + *getStatic(b));
  Value lhs = getValue(a);
  return builder.createOrFold<arith::AddIOp>(location, lhs, getValue(b));
}

OpFoldResult ExtentBuilder::multiply(ArrayRef<OpFoldResult> factors) {
  auto [shape, sizes] = decomposeMixedValues(factors);
  llvm::erase(shape, ShapedType::kDynamic);
  OpFoldResult product =
      builder.getIndexAttr(ShapedType::getNumElements(shape));
  for (Value size : sizes)
    product =
        builder.createOrFold<arith::MulIOp>(location, size, getValue(product));
  return product;
}

Value ExtentBuilder::compare(arith::CmpIPredicate predicate, OpFoldResult a,
                             OpFoldResult b) {
  Value lhs = getValue(a);
  return arith::CmpIOp::create(builder, location, predicate, lhs, getValue(b));
}

void ExtentBuilder::check(Value holds, const Twine &message,
                          OpFoldResult shown) {
  CheckOp::create(builder, location, holds, message.str(),
                  arith::IndexCastOp::create(builder, location,
                                             builder.getI64Type(),
                                             getValue(shown)));
}

void ExtentBuilder::checkEqual(OpFoldResult actual, OpFoldResult expected,
                               const Twine &what) {
  if (actual == expected)
    return;
  std::optional<int64_t> number = getStatic(expected);
  check(compare(arith::CmpIPredicate::eq, actual, expected),
        what + " is {}, but must be " +
            (number ? std::to_string(*number) : "the size that it goes with"),
        actual);
}

Value ExtentBuilder::reshape(Value tensor, ArrayRef<OpFoldResult> extents) {
  auto [shape, sizes] = decomposeMixedValues(extents);
  if (sizes.empty() && !isVarying(tensor))
    return createReshape(builder, location, tensor, shape);
  return ReshapeOp::create(
      builder, location,
      RankedTensorType::get(shape, getElementTypeOrSelf(tensor)), tensor,
      sizes);
}

Value ExtentBuilder::cast(Value tensor, Type type) {
  if (tensor.getType() == type)
    return tensor;
  Extents extents = get(tensor);
  for (auto [dim, extent, wanted] :
       llvm::enumerate(extents, llvm::cast<ShapedType>(type).getShape())) {
    if (ShapedType::isDynamic(wanted)) {
      extent = getValue(extent);
      continue;
    }
    checkEqual(extent, builder.getIndexAttr(wanted), "dimension " + Twine(dim));
    extent = builder.getIndexAttr(wanted);
  }
  return reshape(tensor, extents);
}

Value ExtentBuilder::createPlaceholder(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.hasStaticShape())
    return arith::ConstantOp::create(builder, location,
                                     builder.getZeroAttr(type));
  return tensor::EmptyOp::create(
      builder, location, type,
      SmallVector(tensor.getNumDynamicDims(),
                  getValue(builder.getIndexAttr(0))));
}

AffineExpr conversion::asIndex(StageBuilder &stage, OpFoldResult extent) {
  if (std::optional<int64_t> number = getStatic(extent))
    return stage.getBuilder().getAffineConstantExpr(*number);
  return stage.asIndex(cast<Value>(extent));
}
