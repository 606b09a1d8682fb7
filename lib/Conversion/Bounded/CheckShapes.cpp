//===- CheckShapes.cpp - Checks that varying extents agree ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most of these checks are later found to hold always, or move to the host.
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "LowerVarying.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

using Predicate = arith::CmpIPredicate;

namespace {
class ShapeChecker {
public:
  explicit ShapeChecker(Operation *op)
      : op(op), builder(op), extents(builder, op->getLoc()) {}

  void run();

private:
  OpFoldResult get(unsigned operand, unsigned dim) {
    return extents.get(op->getOperand(operand))[dim];
  }
  void expect(unsigned operand, unsigned dim, OpFoldResult expected);
  void expectAlike(std::optional<uint64_t> exceptDim = std::nullopt);
  void expectAtLeast(unsigned operand, unsigned dim, int64_t least);
  void expectSizes(ValueRange sizes);
  /// Expects the shape `whole`, but for some of its unit dimensions.
  void expectPart(unsigned operand, ArrayRef<OpFoldResult> whole);

  void check(linalg::LinalgOp structured);
  void check(AttentionOp attention);
  void check(ConvolutionOp convolution);
  void check(func::ReturnOp exit);

  Operation *op;
  OpBuilder builder;
  ExtentBuilder extents;
};
} // namespace

static std::string describe(unsigned operand, unsigned dim) {
  return ("dimension " + Twine(dim) + " of operand " + Twine(operand)).str();
}

void ShapeChecker::expect(unsigned operand, unsigned dim,
                          OpFoldResult expected) {
  extents.checkEqual(get(operand, dim), expected, describe(operand, dim));
}

void ShapeChecker::expectAlike(std::optional<uint64_t> exceptDim) {
  std::optional<Extents> first;
  for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
    if (!isa<TensorType>(operand.getType()))
      continue;
    if (!first) {
      first = extents.get(operand);
      continue;
    }
    for (auto [dim, extent] : llvm::enumerate(*first))
      if (dim != exceptDim)
        expect(number, dim, extent);
  }
}

void ShapeChecker::expectAtLeast(unsigned operand, unsigned dim,
                                 int64_t least) {
  OpFoldResult extent = get(operand, dim);
  extents.check(
      extents.compare(Predicate::sge, extent, builder.getIndexAttr(least)),
      describe(operand, dim) + " is {}, but must be at least " + Twine(least),
      extent);
}

void ShapeChecker::expectSizes(ValueRange sizes) {
  for (Value size : sizes)
    if (!size.getDefiningOp<tensor::DimOp>())
      extents.check(
          extents.compare(Predicate::sge, size, builder.getIndexAttr(0)),
          "a size is {}, but must not be negative", size);
}

void ShapeChecker::expectPart(unsigned operand, ArrayRef<OpFoldResult> whole) {
  ArrayRef<int64_t> shape = getShape(op->getOperand(operand));
  unsigned dim = 0;
  for (OpFoldResult extent : whole) {
    bool isUnit = isa<Attribute>(extent) && isOneInteger(extent);
    if (dim < shape.size() && (!isUnit || shape[dim] == 1))
      expect(operand, dim++, extent);
  }
}

void ShapeChecker::check(linalg::LinalgOp structured) {
  auto loops =
      llvm::map_to_vector(structured.createLoopRanges(builder, op->getLoc()),
                          [](Range loop) { return loop.size; });
  Values corners[2];
  Value isEmpty = arith::ConstantIntOp::create(builder, op->getLoc(), 0, 1);
  for (OpFoldResult loop : loops) {
    corners[0].push_back(extents.getValue(builder.getIndexAttr(0)));
    corners[1].push_back(
        extents.getValue(extents.add(loop, builder.getIndexAttr(-1))));
    isEmpty = builder.createOrFold<arith::OrIOp>(
        op->getLoc(), extents.compare(Predicate::eq, loop, corners[0].back()),
        isEmpty);
  }
  for (OpOperand &operand : op->getOpOperands()) {
    unsigned number = operand.getOperandNumber();
    for (auto [dim, index] : llvm::enumerate(
             structured.getMatchingIndexingMap(&operand).getResults())) {
      if (auto loop = dyn_cast<AffineDimExpr>(index)) {
        expect(number, dim, loops[loop.getPosition()]);
        continue;
      }
      // These are the points that linalg's verifier tries.
      for (const Values &corner : corners) {
        Value place =
            affine::expandAffineExpr(builder, op->getLoc(), index, corner, {});
        Value fits = extents.compare(Predicate::ult, place, get(number, dim));
        extents.check(
            arith::OrIOp::create(builder, op->getLoc(), isEmpty, fits),
            "index {} is out of range for " + describe(number, dim), place);
      }
    }
  }
}

void ShapeChecker::check(AttentionOp attention) {
  enum { Query, Key, Values, Mask };
  expect(Key, 0, get(Query, 0));
  expect(Key, 3, get(Query, 3));
  if (isa<Value>(get(Query, 1)) || isa<Value>(get(Key, 1)))
    expect(Key, 1, get(Query, 1));
  for (unsigned dim : llvm::seq(3))
    expect(Values, dim, get(Key, dim));
  if (!attention.getMask())
    return;
  for (auto [dim, extent] : llvm::enumerate(getShape(attention.getMask())))
    if (extent != 1)
      expect(Mask, dim, dim == 3 ? get(Key, 2) : get(Query, dim));
}

void ShapeChecker::check(ConvolutionOp convolution) {
  enum { Input, Filter };
  expectSizes(convolution.getSizes());
  Extents result =
      getMixedValues(getShape(convolution), convolution.getSizes(), builder);
  expect(Input, 0, result[0]);
  if (convolution.getGroups() != 1)
    return;
  unsigned channels = convolution.getChannelsLast() ? result.size() - 1 : 1;
  bool isTransposed = convolution.getTransposed();
  expect(Input, channels, get(Filter, isTransposed ? 0 : channels));
  expect(Filter, isTransposed ? channels : 0, result[channels]);
}

void ShapeChecker::check(func::ReturnOp exit) {
  auto function = exit.getParentOp();
  for (unsigned number : llvm::seq(exit.getNumOperands())) {
    auto target = function.getResultAttrOfType<IntegerAttr>(
        number, MonographDialect::overwritesAttrName);
    if (!target || !isVarying(exit.getOperand(number)))
      continue;
    for (auto [dim, extent] :
         llvm::enumerate(extents.get(function.getArgument(target.getInt()))))
      expect(number, dim, extent);
  }
}

void ShapeChecker::run() {
  llvm::TypeSwitch<Operation *>(op)
      .Case<linalg::LinalgOp, AttentionOp, ConvolutionOp, func::ReturnOp>(
          [&](auto known) { check(known); })
      .Case<StageOp, RandomOp, RandomIntegerOp>(
          [&](auto sized) { expectSizes(sized.getSizes()); })
      .Case([&](ReshapeOp reshape) {
        expectSizes(reshape.getSizes());
        OpFoldResult count = extents.multiply(extents.get(reshape.getSource()));
        extents.checkEqual(count,
                           extents.multiply(getMixedValues(
                               getShape(reshape), reshape.getSizes(), builder)),
                           "the number of elements to reshape");
      })
      .Case([&](ArgReduceOp reduce) { expectAtLeast(0, reduce.getDim(), 1); })
      .Case([&](SortOp sort) {
        if (int64_t count = getShape(sort.getValues())[sort.getDim()];
            count > 0)
          expectAtLeast(0, sort.getDim(), count);
      })
      .Case([&](tensor::ExpandShapeOp expand) {
        Extents result = expand.getMixedOutputShape();
        for (auto [dim, group] :
             llvm::enumerate(expand.getReassociationIndices()))
          expect(0, dim,
                 extents.multiply(
                     ArrayRef(result).slice(group.front(), group.size())));
      })
      .Case([&](tensor::ConcatOp concat) { expectAlike(concat.getDim()); })
      .Case([&](tensor::InsertSliceOp write) {
        expectPart(0, write.getMixedSizes());
      })
      .Case([&](tensor::ScatterOp write) {
        expectPart(0,
                   getIndexedShape(builder, write.getDest(), write.getIndices(),
                                   write.getScatterDims()));
      })
      .Default([&](Operation *) {
        if (op->hasTrait<OpTrait::Elementwise>() || isa<linalg::SoftmaxOp>(op))
          expectAlike();
      });
}

void bounded::checkShapes(Operation *op) {
  auto stage = dyn_cast<StageOp>(op);
  if (llvm::any_of(op->getOperands(), isVarying) ||
      llvm::any_of(op->getResults(), isVarying) ||
      (stage && !stage.getSizes().empty()))
    ShapeChecker(op).run();
}
