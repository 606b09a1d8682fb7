//===- ShapeReductions.cpp - Cut reductions to fit ------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Kernels are formed from stages that keep to the same rows. So a reduction
// that is read in slices, as the gates of an LSTM are, is first computed in
// the order of each reader. And one with too few results to occupy the device
// is cut along its reduced dimensions.
//
//===----------------------------------------------------------------------===//

#include "Parts.h"
#include "Rewriting.h"
#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_SHAPEREDUCTIONS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

constexpr size_t maxSlices = 8;
constexpr int64_t minTestLength = 64 * minPartLength;

/// Gives each load of `reduce` a reduction of its own, in the shape of the
/// reader, unless that would repeat work.
static void sliceForReaders(ReduceOp reduce) {
  MLIRContext *context = reduce.getContext();
  if (!isOnlyLoaded(reduce) || reduce->use_empty() ||
      reduce.getResult().hasNUsesOrMore(maxSlices + 1))
    return;
  auto loads = llvm::map_to_vector(reduce->getUsers(), llvm::CastTo<LoadOp>);
  int64_t numRead = 0;
  for (LoadOp load : loads) {
    auto reader = dyn_cast<MapOp>(load->getParentOp());
    if (!reader || reader->getBlock() != reduce->getBlock() ||
        !load.getSymbols().empty())
      return;
    // A transposition would only make the reduction's own reads scattered.
    if (getNumOutputs(reader) >= getNumOutputs(reduce))
      return;
    numRead += getNumOutputs(reader);
  }
  if (numRead > getNumOutputs(reduce))
    return;

  OpBuilder builder(reduce);
  auto slices = llvm::map_to_vector(loads, [&](LoadOp load) {
    ArrayRef<int64_t> shape = cast<MapOp>(load->getParentOp()).getShape();
    StageBuilder stage(builder, reduce.getLoc(),
                       llvm::to_vector(llvm::concat<const int64_t>(
                           shape, reduce.getExtents())));
    SmallVector<AffineExpr> point(load.getMap().getResults());
    llvm::append_range(point, llvm::drop_begin(stage.getDims(), shape.size()));
    ReduceOp slice =
        stage.buildReduce(reduce.getCombiner(), reduce.getExtents().size(),
                          stage.evaluate(reduce, point).front());
    setPool(slice, getPool(reduce));
    annotate(slice, getAnnotation<ProductAttr>(reduce));
    return slice;
  });
  if (isMarkedForTiles(reduce) && !llvm::all_of(slices, isMarkedForTiles)) {
    for (ReduceOp slice : slices)
      slice.erase();
    return;
  }
  for (auto [load, slice] : llvm::zip_equal(loads, slices)) {
    load.getTensorMutable().set(slice);
    load.setMap(
        AffineMap::getMultiDimIdentityMap(slice.getType().getRank(), context));
  }
  reduce.erase();
}

/// Returns true if `reduce` sums up a trip's work for a test of convergence. It
/// then ends in a kernel of one block anyway, and its parts can join that work.
static bool endsTrip(ReduceOp reduce) {
  auto loop = dyn_cast<WhileOp>(reduce->getParentOp());
  if (!loop || getNumPoints(reduce) < minTestLength ||
      llvm::none_of(getLoads(reduce), [&](LoadOp load) {
        auto source = load.getTensor().getDefiningOp<MapOp>();
        return source && source->getParentOp() == loop &&
               getNumOutputs(source) == getNumPoints(reduce);
      }))
    return false;
  SetVector<Operation *> followers;
  followers.insert(reduce);
  for (size_t next = 0; next < followers.size(); ++next) {
    auto stage = dyn_cast<StageOp>(followers[next]);
    if (stage ? getNumOutputs(stage) != 1 : !isa<YieldOp>(followers[next]))
      return false;
    for (Operation *user : followers[next]->getUsers())
      followers.insert(loop.getBody()->findAncestorOpInBlock(*user));
  }
  return true;
}

static void splitIfLong(ReduceOp reduce, int64_t numMultiprocessors) {
  int64_t numResults = getNumOutputs(reduce);
  if (numResults == 0)
    return;
  // Neighbouring columns are read together, so only groups of them are apart.
  bool isOfColumns = isColumnWise(reduce);
  int64_t numGroups = llvm::divideCeil(
      numResults, isOfColumns ? sectorBytes / getElementBytes(reduce) : 1);
  double work = estimateWork(reduce);
  bool leavesDeviceIdle =
      numGroups < numMultiprocessors / (isOfColumns ? 2 : 1);
  // In parts, a block has room for whole cache lines of very long columns.
  constexpr int64_t sectorsPerLine = 4, veryLong = 8;
  bool wastesLines = isOfColumns &&
                     numGroups < sectorsPerLine * numMultiprocessors &&
                     work / numGroups > veryLong * maxWorkPerResult;
  if (!wastesLines && !endsTrip(reduce) &&
      (!leavesDeviceIdle || work / numGroups <= maxWorkPerResult))
    return;
  if (!leavesDeviceIdle)
    numGroups = llvm::divideCeil(numGroups, sectorsPerLine);
  // If a part for each multiprocessor is enough, it takes short rows whole.
  constexpr int64_t shortRow = 64;
  if (isOfColumns && numResults <= shortRow &&
      work <= numMultiprocessors * maxWorkPerResult)
    numGroups = 1;
  int64_t length = getNumPoints(reduce) / numResults;
  int64_t numParts =
      chooseNumParts(length, numGroups, work, numMultiprocessors);
  // Columns must stay the last dimension of the parts, to stay neighbours.
  if (numParts > 1 && (length % numParts == 0 || isStraightLine(reduce)))
    splitIntoParts(reduce, numParts,
                   isOfColumns ? 0 : reduce.getType().getRank());
}

/// Replaces a product with a batch of a few, which its readers add up.
static void splitProduct(ReduceOp reduce, int64_t numParts) {
  ReduceOp parts = buildParts(reduce, numParts, /*partDim=*/0);
  annotate(parts, getAnnotation<ProductAttr>(reduce));
  auto addUp = [&](StageBuilder &stage, StageBuilder::Point point) {
    Value total;
    for (int64_t part : llvm::seq(numParts)) {
      SmallVector<AffineExpr> place = {
          getAffineConstantExpr(part, reduce.getContext())};
      llvm::append_range(place, point);
      Value value = stage.load(parts, place);
      total = total ? stage.create<arith::AddFOp>(total, value) : value;
    }
    return total;
  };
  for (const auto &[reader, loads] : getReaders(reduce))
    if (getNumPoints(cast<StageOp>(reader)) <= getNumOutputs(reduce) &&
        getPool(reader) == getPool(reduce))
      rebuildStage(cast<StageOp>(reader), [&](StageBuilder &stage, Value tensor,
                                              StageBuilder::Point point) {
        return tensor == reduce ? addUp(stage, point) : Value();
      });
  if (eraseIfDead(reduce))
    return;
  OpBuilder builder(reduce);
  StageBuilder stage(builder, reduce.getLoc(), getShape(reduce));
  MapOp total = stage.buildMap(addUp(stage, stage.getDims()));
  setPool(total, getPool(reduce));
  reduce->replaceAllUsesWith(total);
  reduce.erase();
}

/// Returns the tensor that the left factor is loaded from, if it is only that.
static Value getLeftTensor(const MatrixProduct &product) {
  auto load = product.lhs.getDefiningOp<LoadOp>();
  return load ? load.getTensor() : nullptr;
}

/// Every tile reads all the rows of its left factor, so narrower tiles would
/// read more. Products of the same rows run side by side, and count together.
static void splitTiledProducts(ArrayRef<StageOp> stages, const Target &target) {
  std::vector<MatrixProduct> products;
  DenseMap<Value, int64_t> numColumns;
  for (StageOp stage : llvm::make_filter_range(stages, isMarkedForTiles)) {
    const MatrixProduct &product =
        products.emplace_back(*MatrixProduct::match(stage));
    if (Value left = getLeftTensor(product))
      numColumns[left] += product.sizes[MatrixProduct::N];
  }
  SmallVector<std::pair<ReduceOp, int64_t>> splits;
  for (const MatrixProduct &product : products)
    if (product.sizes[MatrixProduct::Batch] == 1)
      splits.emplace_back(
          product.reduce,
          product.getNumWideParts(
              target, numColumns.lookup_or(getLeftTensor(product),
                                           product.sizes[MatrixProduct::N])));
  for (auto [reduce, numParts] : splits)
    if (numParts > 1)
      splitProduct(reduce, numParts);
}

namespace {
struct ShapeReductionsPass
    : monograph::impl::ShapeReductionsBase<ShapeReductionsPass> {
  void runOnOperation() override {
    for (StageOp stage : collectStages(getOperation()))
      if (isa<ReduceOp>(*stage) && isStraightLine(stage))
        sliceForReaders(cast<ReduceOp>(*stage));
    Target target = getTarget(getOperation());
    for (StageOp stage : collectStages(getOperation()))
      if (auto reduce = dyn_cast<ReduceOp>(*stage);
          reduce && !isMarkedForTiles(reduce))
        splitIfLong(reduce, target.multiprocessors);
    splitTiledProducts(collectStages(getOperation()), target);
  }
};
} // namespace
