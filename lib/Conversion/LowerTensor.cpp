//===- LowerTensor.cpp - Ops that make a whole tensor ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each op becomes a reshape, or a map that says where an element comes from.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

/// A map loads every piece for each element, so more pieces are written in
/// turn.
static constexpr size_t maxSelectedPieces = 8;
/// Each listed element is a parameter of the kernel.
static constexpr size_t maxListedElements = 64;

Values conversion::lowerElementwise(OpBuilder &builder, Operation *op) {
  StageBuilder stage(builder, op->getLoc(), getShape(op->getResult(0)));
  IRMapping elements;
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()))
      elements.map(operand, stage.load(operand, stage.getDims()));
  Operation *scalar = stage.getBuilder().clone(*op, elements);
  scalar->removeDiscardableAttr(MonographDialect::poolAttrName);
  for (Value result : scalar->getResults())
    result.setType(getElementTypeOrSelf(result));
  return stage.buildMap(scalar->getResults()).getResults();
}

static Value isBelow(StageBuilder &stage, AffineExpr index, int64_t bound) {
  Value position = stage.index(index);
  return stage.create<arith::CmpIOp>(arith::CmpIPredicate::ult, position,
                                     stage.integer(position.getType(), bound));
}

/// Evaluates a region that takes the indices of an element and yields it.
static Value evaluateAtIndices(StageBuilder &stage, Region &region) {
  IRMapping mapping;
  for (auto [argument, dim] :
       llvm::zip_equal(region.getArguments(), stage.getDims()))
    mapping.map(argument, stage.index(dim));
  for (Operation &op : region.front().without_terminator())
    stage.clone(op, mapping);
  return mapping.lookupOrDefault(region.front().back().getOperand(0));
}

static Value buildPadded(StageBuilder &stage, tensor::PadOp op) {
  OpBuilder &builder = stage.getBuilder();
  SmallVector<AffineExpr> place = stage.getDims();
  Value isInside = stage.constant(builder.getBoolAttr(true));
  for (auto [index, low, extent] :
       llvm::zip_equal(place, op.getMixedLowPad(), getShape(op.getSource()))) {
    index = index - stage.asIndex(getValueOrCreateConstantIndexOp(
                        builder, op.getLoc(), low));
    isInside =
        stage.create<arith::AndIOp>(isInside, isBelow(stage, index, extent));
  }
  Value element = stage.load(op.getSource(), place);
  if (llvm::all_of(op.getBody()->without_terminator(),
                   llvm::IsaPred<arith::ConstantOp>))
    return stage.create<arith::SelectOp>(
        isInside, element, evaluateAtIndices(stage, op.getRegion()));

  // The padding may fault at places where it is not used.
  auto branch = scf::IfOp::create(builder, op.getLoc(), element.getType(),
                                  isInside, /*withElseRegion=*/true);
  stage.buildIn(branch.thenBlock(),
                [&] { scf::YieldOp::create(builder, op.getLoc(), element); });
  stage.buildIn(branch.elseBlock(), [&] {
    scf::YieldOp::create(builder, op.getLoc(),
                         evaluateAtIndices(stage, op.getRegion()));
  });
  return branch.getResult(0);
}

static Value buildConcatenated(StageBuilder &stage, tensor::ConcatOp op) {
  int64_t dim = op.getDim(), start = 0;
  Value element;
  for (Value piece : op.getInputs()) {
    SmallVector<AffineExpr> place = stage.getDims();
    Value isEarlier = isBelow(stage, place[dim], start);
    place[dim] = place[dim] - start;
    Value own = stage.load(piece, place);
    element =
        element ? stage.create<arith::SelectOp>(isEarlier, element, own) : own;
    start += getShape(piece)[dim];
  }
  return element;
}

static Value insertInTurn(OpBuilder &builder, tensor::ConcatOp op) {
  RankedTensorType type = op.getResultType();
  Value result = tensor::EmptyOp::create(builder, op.getLoc(), type, {});
  SmallVector<int64_t> offsets(type.getRank(), 0), strides(type.getRank(), 1);
  ValueRange none;
  for (Value piece : op.getInputs()) {
    result = tensor::InsertSliceOp::create(builder, op.getLoc(), type, piece,
                                           result, none, none, none, offsets,
                                           getShape(piece), strides);
    offsets[op.getDim()] += getShape(piece)[op.getDim()];
  }
  return result;
}

static Value buildListed(StageBuilder &stage, tensor::FromElementsOp op) {
  AffineExpr position = getIdentityPosition(stage.getDomain(), op.getContext());
  Value element = op.getElements().front();
  for (auto [number, own] : llvm::drop_begin(llvm::enumerate(op.getElements())))
    element = stage.create<arith::SelectOp>(isBelow(stage, position, number),
                                            element, own);
  return element;
}

static Value listInGroups(OpBuilder &builder, tensor::FromElementsOp op) {
  Values groups;
  for (ValueRange rest = op.getElements(); !rest.empty();) {
    ValueRange group = rest.take_front(maxListedElements);
    groups.push_back(
        tensor::FromElementsOp::create(builder, op.getLoc(), group));
    rest = rest.drop_front(group.size());
  }
  Value flat = tensor::ConcatOp::create(builder, op.getLoc(), 0, groups);
  return createReshape(builder, op.getLoc(), flat, getShape(op));
}

static bool isReshape(Operation *op) {
  return isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
             tensor::ReshapeOp>(op);
}

bool conversion::canLowerTensorOp(Operation *op) {
  return isReshape(op) ||
         isa<tensor::BitcastOp, tensor::ConcatOp, tensor::EmptyOp,
             tensor::FromElementsOp, tensor::GenerateOp, tensor::PadOp,
             tensor::SplatOp>(op);
}

Value conversion::lowerTensorOp(OpBuilder &builder, Operation *op) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  if (isReshape(op))
    return createReshape(builder, op->getLoc(), op->getOperand(0),
                         type.getShape());
  if (isa<tensor::EmptyOp>(op) || type.getNumElements() == 0)
    return createSplat(builder, op->getLoc(),
                       builder.getZeroAttr(type.getElementType()),
                       type.getShape());
  if (auto concat = dyn_cast<tensor::ConcatOp>(op);
      concat && concat.getInputs().size() > maxSelectedPieces)
    return insertInTurn(builder, concat);
  if (auto list = dyn_cast<tensor::FromElementsOp>(op);
      list && list.getElements().size() > maxListedElements)
    return listInGroups(builder, list);

  StageBuilder stage(builder, op->getLoc(), type.getShape());
  Value element =
      llvm::TypeSwitch<Operation *, Value>(op)
          .Case([&](tensor::BitcastOp bitcast) {
            return stage.create<arith::BitcastOp>(
                type.getElementType(),
                stage.load(bitcast.getSource(), stage.getDims()));
          })
          .Case([&](tensor::ConcatOp concat) {
            return buildConcatenated(stage, concat);
          })
          .Case([&](tensor::FromElementsOp list) {
            return buildListed(stage, list);
          })
          .Case([&](tensor::GenerateOp generate) {
            return evaluateAtIndices(stage, generate.getBody());
          })
          .Case([&](tensor::PadOp pad) { return buildPadded(stage, pad); })
          .Case([&](tensor::SplatOp splat) { return splat.getInput(); });
  return stage.buildMap(element).getResult(0);
}
