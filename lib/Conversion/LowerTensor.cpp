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
  Value shaped = *llvm::find_if(op->getOperands(), [](Value operand) {
    return isa<TensorType>(operand.getType());
  });
  auto stage = StageBuilder::withExtents(
      builder, op->getLoc(), ExtentBuilder(builder, op->getLoc()).get(shaped));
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

static Value isBelow(StageBuilder &stage, AffineExpr index, AffineExpr bound) {
  Value position = stage.index(index);
  return stage.create<arith::CmpIOp>(arith::CmpIPredicate::ult, position,
                                     stage.index(bound));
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

static Value buildPadded(StageBuilder &stage, ExtentBuilder &extents,
                         tensor::PadOp op) {
  OpBuilder &builder = stage.getBuilder();
  SmallVector<AffineExpr> place = stage.getDims();
  Value isInside = stage.constant(builder.getBoolAttr(true));
  for (auto [index, low, extent] : llvm::zip_equal(
           place, op.getMixedLowPad(), extents.get(op.getSource()))) {
    index = index - asIndex(stage, low);
    isInside = stage.create<arith::AndIOp>(
        isInside, isBelow(stage, index, asIndex(stage, extent)));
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

static Value buildConcatenated(StageBuilder &stage, ExtentBuilder &extents,
                               tensor::ConcatOp op) {
  uint64_t dim = op.getDim();
  AffineExpr start = stage.getBuilder().getAffineConstantExpr(0);
  Value element;
  for (Value piece : op.getInputs()) {
    SmallVector<AffineExpr> place = stage.getDims();
    Value isEarlier = isBelow(stage, place[dim], start);
    place[dim] = place[dim] - start;
    Value own = stage.load(piece, place);
    element =
        element ? stage.create<arith::SelectOp>(isEarlier, element, own) : own;
    start = start + asIndex(stage, extents.get(piece)[dim]);
  }
  return element;
}

static Value insertInTurn(OpBuilder &builder, tensor::ConcatOp op,
                          ArrayRef<OpFoldResult> shape) {
  ExtentBuilder extents(builder, op.getLoc());
  Value result = tensor::EmptyOp::create(builder, op.getLoc(), shape,
                                         op.getType().getElementType());
  Extents offsets(shape.size(), builder.getIndexAttr(0)),
      strides(shape.size(), builder.getIndexAttr(1));
  for (Value piece : op.getInputs()) {
    Extents sizes = extents.get(piece);
    result = tensor::InsertSliceOp::create(builder, op.getLoc(), piece, result,
                                           offsets, sizes, strides);
    offsets[op.getDim()] =
        extents.add(offsets[op.getDim()], sizes[op.getDim()]);
  }
  return result;
}

static Value buildListed(StageBuilder &stage, tensor::FromElementsOp op) {
  AffineExpr position = getIdentityPosition(stage.getDomain(), op.getContext());
  Value element = op.getElements().front();
  for (auto [number, own] : llvm::drop_begin(llvm::enumerate(op.getElements())))
    element = stage.create<arith::SelectOp>(
        isBelow(stage, position,
                getAffineConstantExpr(number, op.getContext())),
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

static Extents getResultExtents(OpBuilder &builder, Operation *op) {
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  if (ShapedType::isStaticShape(shape) &&
      llvm::none_of(op->getOperands(), isVarying))
    return getAsIndexOpFoldResult(op->getContext(), shape);
  ExtentBuilder extents(builder, op->getLoc());
  return llvm::TypeSwitch<Operation *, Extents>(op)
      .Case(
          [&](tensor::BitcastOp cast) { return extents.get(cast.getSource()); })
      .Case([&](tensor::CollapseShapeOp collapse) {
        Extents source = extents.get(collapse.getSrc()), result;
        for (ArrayRef<int64_t> group : collapse.getReassociationIndices())
          result.push_back(extents.multiply(
              ArrayRef(source).slice(group.front(), group.size())));
        return result;
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        return expand.getMixedOutputShape();
      })
      .Case([&](tensor::ReshapeOp reshape) {
        Extents result;
        for (auto [dim, extent] : llvm::enumerate(shape)) {
          OpFoldResult &size =
              result.emplace_back(builder.getIndexAttr(extent));
          if (ShapedType::isStatic(extent))
            continue;
          Value listed = builder.createOrFold<tensor::ExtractOp>(
              op->getLoc(), reshape.getShape(),
              extents.getValue(builder.getIndexAttr(dim)));
          size = getValueOrCreateCastToIndexLike(
              builder, op->getLoc(), builder.getIndexType(), listed);
        }
        return result;
      })
      .Case([&](tensor::ConcatOp concat) {
        Extents result = extents.get(concat.getInputs().front());
        OpFoldResult &total = result[concat.getDim()];
        for (Value piece : concat.getInputs().drop_front())
          total = extents.add(total, extents.get(piece)[concat.getDim()]);
        return result;
      })
      .Case([&](tensor::PadOp pad) {
        Extents result = extents.get(pad.getSource());
        for (auto [size, low, high] : llvm::zip_equal(
                 result, pad.getMixedLowPad(), pad.getMixedHighPad()))
          size = extents.add(extents.add(size, low), high);
        return result;
      })
      .Default([&](Operation *) {
        return getMixedValues(
            shape, op->getOperands().drop_front(isa<tensor::SplatOp>(op)),
            builder);
      });
}

Value conversion::lowerTensorOp(OpBuilder &builder, Operation *op) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  ExtentBuilder extents(builder, op->getLoc());
  if (isa<tensor::CastOp>(op))
    return extents.cast(op->getOperand(0), type);
  Extents shape = getResultExtents(builder, op);
  if (isReshape(op))
    return extents.reshape(op->getOperand(0), shape);
  auto stage = StageBuilder::withExtents(builder, op->getLoc(), shape);
  if (isa<tensor::EmptyOp>(op) || llvm::is_contained(type.getShape(), 0))
    return stage
        .buildMap(stage.constant(builder.getZeroAttr(type.getElementType())))
        .getResult(0);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op);
      concat && concat.getInputs().size() > maxSelectedPieces)
    return insertInTurn(builder, concat, shape);
  if (auto list = dyn_cast<tensor::FromElementsOp>(op);
      list && list.getElements().size() > maxListedElements)
    return listInGroups(builder, list);

  Value element =
      llvm::TypeSwitch<Operation *, Value>(op)
          .Case([&](tensor::BitcastOp bitcast) {
            return stage.create<arith::BitcastOp>(
                type.getElementType(),
                stage.load(bitcast.getSource(), stage.getDims()));
          })
          .Case([&](tensor::ConcatOp concat) {
            return buildConcatenated(stage, extents, concat);
          })
          .Case([&](tensor::FromElementsOp list) {
            return buildListed(stage, list);
          })
          .Case([&](tensor::GenerateOp generate) {
            return evaluateAtIndices(stage, generate.getBody());
          })
          .Case([&](tensor::PadOp pad) {
            return buildPadded(stage, extents, pad);
          })
          .Case([&](tensor::SplatOp splat) { return splat.getInput(); });
  return stage.buildMap(element).getResult(0);
}
