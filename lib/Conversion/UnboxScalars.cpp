//===- UnboxScalars.cpp - Tensors of rank 0 in scalar bodies --------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// StableHLO's lowering writes the body of a reduction on tensors of rank 0.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace monograph;

/// Computes the element of `box` from scalars, before the op that defines it.
static Value unbox(Value box, Operation *owner, IRMapping &elements) {
  Operation *op = box.getDefiningOp();
  if (!isa<TensorType>(box.getType()))
    return box;
  if (Value known = elements.lookupOrNull(box))
    return known;
  OpBuilder builder(box.getContext());
  if (!op || !owner->isProperAncestor(op)) {
    builder.setInsertionPointToStart(&owner->getRegion(0).front());
    return tensor::ExtractOp::create(builder, box.getLoc(), box, ValueRange());
  }
  if (isa<tensor::FromElementsOp, tensor::SplatOp>(op))
    return op->getOperand(0);
  builder.setInsertionPoint(op);
  if (DenseElementsAttr constant; matchPattern(box, m_Constant(&constant)))
    return arith::ConstantOp::create(
        builder, op->getLoc(),
        cast<TypedAttr>(constant.getSplatValue<Attribute>()));
  if (!op->hasTrait<OpTrait::Scalarizable>())
    return {};
  for (Value operand : op->getOperands()) {
    Value element = unbox(operand, owner, elements);
    if (!element)
      return {};
    elements.map(operand, element);
  }
  for (Value result : builder.clone(*op, elements)->getResults())
    result.setType(getElementTypeOrSelf(result));
  return elements.lookup(box);
}

void conversion::unboxScalars(Operation *owner) {
  IRMapping elements;
  SmallVector<Operation *> boxes;
  owner->walk([&](Operation *op) {
    if (op != owner &&
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
      boxes.push_back(op);
    auto extract = dyn_cast<tensor::ExtractOp>(op);
    if (!extract || !extract.getIndices().empty() ||
        !llvm::is_contained(boxes, extract.getTensor().getDefiningOp()))
      return;
    if (Value element = unbox(extract.getTensor(), owner, elements)) {
      extract.replaceAllUsesWith(element);
      extract.erase();
    }
  });
  for (Operation *box : llvm::reverse(boxes))
    if (box->use_empty() &&
        (isa<tensor::FromElementsOp, tensor::SplatOp, arith::ConstantOp>(box) ||
         box->hasTrait<OpTrait::Scalarizable>()))
      box->erase();
}
