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

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

using Place = SmallVector<AffineExpr>;

using Predicate = arith::CmpIPredicate;

static std::string describeDimension(Value tensor, unsigned dim) {
  int64_t extent = getShape(tensor)[dim];
  std::string name = "dimension " + std::to_string(dim);
  return ShapedType::isStatic(extent)
             ? name + " of size " + std::to_string(extent)
             : name;
}

static void checkIndex(OpBuilder &builder, Location location, Value index,
                       Value tensor, unsigned dim) {
  ExtentBuilder extents(builder, location);
  extents.check(
      extents.compare(Predicate::ult, index, extents.get(tensor)[dim]),
      "index {} is out of range for " + describeDimension(tensor, dim), index);
}

Value conversion::lowerExtract(OpBuilder &builder, tensor::ExtractOp op) {
  Place place;
  for (auto [dim, index] : llvm::enumerate(op.getIndices())) {
    checkIndex(builder, op.getLoc(), index, op.getTensor(), dim);
    place.push_back(builder.getAffineSymbolExpr(dim));
  }
  auto map = AffineMap::get(op->getParentOfType<StageOp>().getDomain().size(),
                            place.size(), place, op.getContext());
  return LoadOp::create(builder, op.getLoc(), op.getType(), op.getTensor(), map,
                        op.getIndices());
}

static AffineExpr useIndex(StageBuilder &stage, Value index, Value tensor,
                           unsigned dim) {
  checkIndex(stage.getBuilder(), stage.getLoc(), index, tensor, dim);
  return stage.asIndex(index);
}

/// Checks the dimensions of a slice that have a positive static stride and
/// something that varies, and returns the slice's extents.
static Extents checkVaryingDims(OpBuilder &builder,
                                OffsetSizeAndStrideOpInterface op,
                                Value whole) {
  ExtentBuilder extents(builder, op.getLoc());
  Extents sizes = op.getMixedSizes();
  for (auto [dim, size, extent, offset, stride] :
       llvm::enumerate(sizes, extents.get(whole), op.getMixedOffsets(),
                       op.getStaticStrides())) {
    if (stride <= 0 || (isa<Attribute>(size) && isa<Attribute>(extent)))
      continue;
    OpFoldResult steps = extents.add(size, builder.getIndexAttr(-1));
    OpFoldResult last = extents.add(
        offset, extents.multiply({steps, builder.getIndexAttr(stride)}));
    std::string range = " out of range for " + describeDimension(whole, dim);
    extents.check(extents.compare(Predicate::ule, offset, extent),
                  "offset {} is" + range, offset);
    extents.check(extents.compare(Predicate::ule, size, extent),
                  "a slice of {} is" + range, size);
    extents.check(extents.compare(Predicate::slt, last, extent),
                  "a slice's last index, {}, is" + range, last);
    // A check does not bound a size that comes from outside its block.
    if (auto value = dyn_cast<Value>(size))
      size = builder.createOrFold<arith::MinSIOp>(op.getLoc(), value,
                                                  extents.getValue(extent));
  }
  return sizes;
}

/// Returns where in `whole` the stage's point of a slice lies.
static Place getPlace(StageBuilder &stage, OffsetSizeAndStrideOpInterface op,
                      Value whole) {
  OpBuilder &builder = stage.getBuilder();
  ExtentBuilder extents(builder, op.getLoc());
  Place place = stage.getDims();
  for (auto [dim, index, size, extent, mixedOffset, mixedStride] :
       llvm::enumerate(place, op.getStaticSizes(), getShape(whole),
                       op.getMixedOffsets(), op.getMixedStrides())) {
    Value offset = extents.getValue(mixedOffset);
    bool varies = ShapedType::isDynamicShape({size, extent});
    if (varies && op.getStaticStrides()[dim] > 0) {
      index = stage.asIndex(offset) + index * op.getStaticStrides()[dim];
      continue;
    }
    int64_t stride =
        size <= 1 ? 1 : getConstantIntValue(mixedStride).value_or(-1);
    if (!varies && stride >= 0 &&
        stride <= extent / std::max<int64_t>(size - 1, 1)) {
      // One check of the offset covers the whole slice.
      int64_t room = std::max<int64_t>(extent - (size - 1) * stride, 0);
      extents.check(
          extents.compare(Predicate::ult, offset, builder.getIndexAttr(room)),
          "offset {} puts a slice of " + Twine(size) + " out of range for " +
              describeDimension(whole, dim),
          offset);
      index = stage.asIndex(offset) + index * stride;
      continue;
    }
    Value distance = stage.create<arith::MulIOp>(stage.index(index),
                                                 extents.getValue(mixedStride));
    index = useIndex(stage, stage.create<arith::AddIOp>(offset, distance),
                     whole, dim);
  }
  return place;
}

Extents conversion::getIndexedShape(OpBuilder &builder, Value whole,
                                    Value indices, ArrayRef<int64_t> dims) {
  ExtentBuilder extents(builder, whole.getLoc());
  Extents shape = extents.get(indices);
  shape.pop_back();
  for (auto [dim, extent] : llvm::enumerate(extents.get(whole)))
    shape.push_back(llvm::is_contained(dims, int64_t(dim))
                        ? builder.getIndexAttr(1)
                        : extent);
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
  MapOp part = stage.buildMap(stage.load(whole, place));
  return ExtentBuilder(builder, result.getLoc())
      .reshape(part.getResult(0),
               getMixedValues(getShape(result), part.getSizes(), builder));
}

/// Returns the element of `part` at the stage's point.
static Value loadPart(OpBuilder &builder, StageBuilder &stage, Value part) {
  return stage.load(
      ExtentBuilder(builder, stage.getLoc()).reshape(part, stage.getExtents()),
      stage.getDims());
}

static Value buildWrite(OpBuilder &builder, StageBuilder &stage, Value whole,
                        const Place &place, Value element) {
  // What replaces everything in order needs no destination.
  MLIRContext *context = builder.getContext();
  ArrayRef<int64_t> domain = stage.getDomain();
  if (!isVarying(whole) &&
      llvm::all_of(stage.getExtents(), llvm::IsaPred<Attribute>) &&
      ShapedType::getNumElements(domain) == getNumElements(whole) &&
      (getNumElements(whole) == 1 ||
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
    auto stage = StageBuilder::withExtents(
        builder, location, checkVaryingDims(builder, read, read.getSource()));
    return buildRead(builder, stage, read.getSource(),
                     getPlace(stage, read, read.getSource()), read);
  }
  if (auto write = dyn_cast<tensor::InsertSliceOp>(op)) {
    auto stage = StageBuilder::withExtents(
        builder, location, checkVaryingDims(builder, write, write.getDest()));
    Place place = getPlace(stage, write, write.getDest());
    return buildWrite(builder, stage, write.getDest(), place,
                      loadPart(builder, stage, write.getSource()));
  }
  if (auto read = dyn_cast<tensor::GatherOp>(op)) {
    Value whole = read.getSource(), indices = read.getIndices();
    auto stage = StageBuilder::withExtents(
        builder, location,
        getIndexedShape(builder, whole, indices, read.getGatherDims()));
    return buildRead(builder, stage, whole,
                     getPlace(stage, whole, indices, read.getGatherDims()),
                     read);
  }
  if (auto write = dyn_cast<tensor::ScatterOp>(op)) {
    Value whole = write.getDest(), indices = write.getIndices();
    auto stage = StageBuilder::withExtents(
        builder, location,
        getIndexedShape(builder, whole, indices, write.getScatterDims()));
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
