//===- OrderScatters.cpp - Makes scatters deterministic -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stable sort brings together the updates that have one place, and only the
// last of them is written. Where they are added, it first gets their sum, from
// a segmented scan after Hillis and Steele, "Data Parallel Algorithms" (1986).
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Expander.h"

namespace monograph {
#define GEN_PASS_DEF_ORDERSCATTERS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

constexpr int64_t radix = 32;

namespace {
/// Sees a scatter's points as a matrix, in which only those of one row can have
/// the same place.
class ScatterOrderer : Expander {
public:
  explicit ScatterOrderer(ScatterOp op);

  Value expand();

private:
  /// Returns the element and the place of the point in a row and a column.
  SmallVector<Value> evaluate(StageBuilder &stage, AffineExpr row,
                              AffineExpr column);
  /// Returns the row-major position of some of a place's indices, or -1 if one
  /// is out of range.
  Value getPosition(StageBuilder &stage, ValueRange place,
                    const llvm::SmallBitVector &dims);

  ScatterOp op;
  /// The dimensions of the domain that go along rows, and those of the
  /// destination that do not tell rows apart.
  llvm::SmallBitVector isColumnDim, isKeyDim;
  SmallVector<int64_t> rowShape, columnShape;
  int64_t length;
  bool rowsShareKeys = true;
};

struct OrderScattersPass
    : monograph::impl::OrderScattersBase<OrderScattersPass> {
  void runOnOperation() override;
};
} // namespace

ScatterOrderer::ScatterOrderer(ScatterOp op)
    : Expander(op), op(op), isColumnDim(op.getShape().size(), true),
      isKeyDim(op.getType().getRank(), true) {
  ValueRange place = StageOp(op).getYieldedValues().drop_front();
  for (auto [number, index] : llvm::enumerate(place)) {
    if (std::optional<unsigned> dim = findDistinguishedDim(index, op)) {
      isColumnDim.reset(*dim);
      isKeyDim.reset(number);
    }
  }
  for (unsigned number : isKeyDim.set_bits())
    rowsShareKeys &= !getUsedDims(place[number], op).test(isColumnDim);
  for (auto [dim, extent] : llvm::enumerate(op.getShape()))
    (isColumnDim[dim] ? columnShape : rowShape).push_back(extent);
  length = ShapedType::getNumElements(columnShape);
}

SmallVector<Value> ScatterOrderer::evaluate(StageBuilder &stage, AffineExpr row,
                                            AffineExpr column) {
  SmallVector<AffineExpr> point = delinearizeIndex(row, rowShape);
  for (auto [dim, index] :
       llvm::zip(isColumnDim.set_bits(), delinearizeIndex(column, columnShape)))
    point.insert(point.begin() + dim, index);
  return stage.evaluate(op, point);
}

Value ScatterOrderer::getPosition(StageBuilder &stage, ValueRange place,
                                  const llvm::SmallBitVector &dims) {
  AffineExpr position = builder.getAffineConstantExpr(0);
  Value isInRange = stage.constant(builder.getBoolAttr(true));
  for (unsigned dim : dims.set_bits()) {
    AffineExpr index = stage.asIndex(place[dim]);
    int64_t extent = op.getType().getDimSize(dim);
    position = position * extent + index;
    isInRange = stage.create<arith::AndIOp>(buildIsWithin(stage, index, extent),
                                            isInRange);
  }
  return stage.create<arith::SelectOp>(
      isInRange, stage.index(position),
      stage.integer(builder.getIndexType(), -1));
}

Value ScatterOrderer::expand() {
  std::array shape = {ShapedType::getNumElements(rowShape), length};
  std::array keyShape = {rowsShareKeys ? 1 : shape[0], length};
  Type keyType =
      builder.getIntegerType(llvm::isInt<32>(getNumElements(op)) ? 32 : 64);
  Value keys = map(keyShape, [&](StageBuilder &stage, Point point) {
    SmallVector<Value> values = evaluate(stage, point[0], point[1]);
    return stage.create<arith::IndexCastOp>(
        keyType, getPosition(stage, ValueRange(values).drop_front(), isKeyDim));
  });
  auto sort = SortOp::create(
      builder, op.getLoc(), keys.getType(),
      RankedTensorType::get(keyShape, builder.getI64Type()), keys, /*dim=*/1);
  setPool(sort, getPool(op));
  auto loadSorted = [&](StageBuilder &stage, Value tensor, Point point,
                        AffineExpr column) {
    return stage.load(tensor, {point[0] % keyShape[0], column});
  };
  auto evaluateSorted = [&](StageBuilder &stage, Point point) {
    return evaluate(
        stage, point[0],
        stage.asIndex(loadSorted(stage, sort.getIndices(), point, point[1])));
  };
  auto sharesPlace = [&](StageBuilder &stage, Point point, AffineExpr other) {
    Value isEqual = stage.create<arith::CmpIOp>(
        arith::CmpIPredicate::eq,
        loadSorted(stage, sort.getValues(), point, point[1]),
        loadSorted(stage, sort.getValues(), point, other));
    return stage.create<arith::AndIOp>(buildIsWithin(stage, other, length),
                                       isEqual);
  };

  Type element = op.getType().getElementType();
  Value totals;
  if (op.getAccumulate()) {
    Type wide = getAccumulatorType(element);
    totals = map(shape, [&](StageBuilder &stage, Point point) {
      return stage.convertFloat(evaluateSorted(stage, point).front(), wide);
    });
    for (int64_t stride = 1; stride < length; stride *= radix)
      totals = reduce(Combiner::Add, shape,
                      std::min(radix, llvm::divideCeilSigned(length, stride)),
                      [&](StageBuilder &stage, Point point) {
                        AffineExpr other = point[1] - point[2] * stride;
                        return stage.create<arith::SelectOp>(
                            sharesPlace(stage, point, other),
                            stage.load(totals, {point[0], other}),
                            stage.real(wide, -0.0));
                      });
  }

  llvm::SmallBitVector allDims(isKeyDim.size(), true);
  auto writeLast = [&](StageBuilder &stage, Point point) -> SmallVector<Value> {
    SmallVector<Value> values = evaluateSorted(stage, point);
    Value position =
        getPosition(stage, ValueRange(values).drop_front(), allDims);
    return {totals ? stage.convertFloat(stage.load(totals, point), element)
                   : values.front(),
            stage.create<arith::SelectOp>(
                sharesPlace(stage, point, point[1] + 1),
                stage.integer(position.getType(), -1), position)};
  };
  return reshape(scatter(reshape(op.getDestination(), getNumElements(op)),
                         shape, writeLast, op.getAccumulate()),
                 getShape(op));
}

void OrderScattersPass::runOnOperation() {
  ModuleOp module = getOperation();
  MonographDialect *dialect = getMonographDialect(module);
  bool isDeterministic =
      dialect->getDeterministicAttrHelper().isAttrPresent(module);
  module.walk([&](ScatterOp op) {
    bool addsFloats = op.getAccumulate() && !op.getCombiner() &&
                      isa<FloatType>(op.getType().getElementType());
    if (isa<KernelOp>(op->getParentOp()) ||
        (op.getAccumulate() && !addsFloats) || hasDistinctPlaces(op))
      return;
    if (isDeterministic) {
      op.replaceAllUsesWith(ScatterOrderer(op).expand());
      op.erase();
    } else if (!dialect->getUnorderedAttrHelper().isAttrPresent(module)) {
      dialect->getUnorderedAttrHelper().setAttr(module, op.getLoc());
    }
  });
}
