//===- LowerIndexing.cpp - Reads and writes of a part ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A read becomes a map and a write a scatter, over the part with all of its
// unit dimensions. Each gets the checks that keep it in range.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

using Place = SmallVector<AffineExpr>;

void conversion::checkBelow(OpBuilder &builder, Location location, Value index,
                            int64_t bound, const Twine &message) {
  ImplicitLocOpBuilder b(location, builder);
  Value holds = arith::CmpIOp::create(
      b, arith::CmpIPredicate::ult, index,
      arith::ConstantIndexOp::create(b, std::max<int64_t>(bound, 0)));
  CheckOp::create(b, holds, message.str(),
                  arith::IndexCastOp::create(b, b.getI64Type(), index));
}

void conversion::checkIndex(OpBuilder &builder, Location location, Value index,
                            Value tensor, unsigned dim) {
  int64_t extent = getShape(tensor)[dim];
  checkBelow(builder, location, index, extent,
             "index {} is out of range for dimension " + Twine(dim) +
                 " of size " + Twine(extent));
}

static AffineExpr useIndex(StageBuilder &stage, Value index, Value tensor,
                           unsigned dim) {
  checkIndex(stage.getBuilder(), stage.getLoc(), index, tensor, dim);
  return stage.asIndex(index);
}

/// Returns where in `whole` the stage's point of a slice lies.
static Place getPlace(StageBuilder &stage, OffsetSizeAndStrideOpInterface op,
                      Value whole) {
  OpBuilder &builder = stage.getBuilder();
  Place place = stage.getDims();
  for (auto [dim, index, size, extent, mixedOffset, mixedStride] :
       llvm::enumerate(place, stage.getDomain(), getShape(whole),
                       op.getMixedOffsets(), op.getMixedStrides())) {
    Value offset =
        getValueOrCreateConstantIndexOp(builder, op.getLoc(), mixedOffset);
    int64_t stride =
        size <= 1 ? 1 : getConstantIntValue(mixedStride).value_or(-1);
    if (stride >= 0 && stride <= extent / std::max<int64_t>(size - 1, 1)) {
      // One check of the offset covers the whole slice.
      checkBelow(builder, op.getLoc(), offset, extent - (size - 1) * stride,
                 "offset {} puts a slice of " + Twine(size) +
                     " out of range for dimension " + Twine(dim) + " of size " +
                     Twine(extent));
      index = stage.asIndex(offset) + index * stride;
      continue;
    }
    Value distance = stage.create<arith::MulIOp>(
        stage.index(index),
        getValueOrCreateConstantIndexOp(builder, op.getLoc(), mixedStride));
    index = useIndex(stage, stage.create<arith::AddIOp>(offset, distance),
                     whole, dim);
  }
  return place;
}

/// Returns the shape of what is gathered from, or scattered into, `whole`.
static SmallVector<int64_t> getIndexedShape(Value whole, Value indices,
                                            ArrayRef<int64_t> dims) {
  SmallVector<int64_t> shape(getShape(indices).drop_back());
  for (auto [dim, extent] : llvm::enumerate(getShape(whole)))
    shape.push_back(llvm::is_contained(dims, int64_t(dim)) ? 1 : extent);
  return shape;
}

/// Returns where in `whole` the stage's point of a gather or scatter lies.
static Place getPlace(StageBuilder &stage, Value whole, Value indices,
                      ArrayRef<int64_t> dims) {
  Place point = stage.getDims();
  auto *firstInner = point.end() - getShape(whole).size();
  Place place(firstInner, point.end());
  for (auto [coordinate, dim] : llvm::enumerate(dims)) {
    Place listed(point.begin(), firstInner);
    listed.push_back(stage.getBuilder().getAffineConstantExpr(coordinate));
    Value index = stage.index(stage.asIndex(stage.load(indices, listed)));
    place[dim] = useIndex(stage, index, whole, dim);
  }
  return place;
}

static Value buildRead(OpBuilder &builder, StageBuilder &stage, Value whole,
                       const Place &place, Value result) {
  Value part = stage.buildMap(stage.load(whole, place)).getResult(0);
  return createReshape(builder, result.getLoc(), part, getShape(result));
}

/// Returns the element of `part` at the stage's point.
static Value loadPart(OpBuilder &builder, StageBuilder &stage, Value part) {
  return stage.load(
      createReshape(builder, stage.getLoc(), part, stage.getDomain()),
      stage.getDims());
}

static Value buildWrite(OpBuilder &builder, StageBuilder &stage, Value whole,
                        const Place &place, Value element) {
  // What replaces everything in order needs no destination.
  MLIRContext *context = builder.getContext();
  ArrayRef<int64_t> domain = stage.getDomain();
  int64_t numWritten = ShapedType::getNumElements(domain);
  if (numWritten == getNumElements(whole) &&
      (numWritten == 1 ||
       areEqualIndices(linearizeIndex(place, getShape(whole), context),
                       getIdentityPosition(domain, context), domain)))
    return createReshape(builder, stage.getLoc(),
                         stage.buildMap(element).getResult(0), getShape(whole));
  Values indices = llvm::map_to_vector(
      place, [&](AffineExpr index) { return stage.index(index); });
  return stage.buildScatter(whole, element, indices);
}

bool conversion::isIndexingOp(Operation *op) {
  return isa<tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::InsertOp,
             tensor::GatherOp, tensor::ScatterOp>(op);
}

Value conversion::lowerIndexing(OpBuilder &builder, Operation *op) {
  Location location = op->getLoc();
  if (auto read = dyn_cast<tensor::ExtractSliceOp>(op)) {
    StageBuilder stage(builder, location, read.getStaticSizes());
    return buildRead(builder, stage, read.getSource(),
                     getPlace(stage, read, read.getSource()), read);
  }
  if (auto write = dyn_cast<tensor::InsertSliceOp>(op)) {
    StageBuilder stage(builder, location, write.getStaticSizes());
    Place place = getPlace(stage, write, write.getDest());
    return buildWrite(builder, stage, write.getDest(), place,
                      loadPart(builder, stage, write.getSource()));
  }
  if (auto read = dyn_cast<tensor::GatherOp>(op)) {
    Value whole = read.getSource(), indices = read.getIndices();
    StageBuilder stage(builder, location,
                       getIndexedShape(whole, indices, read.getGatherDims()));
    return buildRead(builder, stage, whole,
                     getPlace(stage, whole, indices, read.getGatherDims()),
                     read);
  }
  if (auto write = dyn_cast<tensor::ScatterOp>(op)) {
    Value whole = write.getDest(), indices = write.getIndices();
    StageBuilder stage(builder, location,
                       getIndexedShape(whole, indices, write.getScatterDims()));
    Place place = getPlace(stage, whole, indices, write.getScatterDims());
    return buildWrite(builder, stage, whole, place,
                      loadPart(builder, stage, write.getSource()));
  }
  auto write = cast<tensor::InsertOp>(op);
  StageBuilder stage(builder, location, {});
  Place place;
  for (auto [dim, index] : llvm::enumerate(write.getIndices()))
    place.push_back(useIndex(stage, index, write.getDest(), dim));
  return buildWrite(builder, stage, write.getDest(), place, write.getScalar());
}
