//===- MatrixProduct.cpp - Reductions that are matmuls --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/MatrixProduct.h"

#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;

std::optional<MatrixProduct> MatrixProduct::match(Operation *stage) {
  auto reduce = dyn_cast<ReduceOp>(stage);
  if (!reduce || reduce.getCombiner() != Combiner::Add ||
      !isStraightLine(reduce))
    return std::nullopt;
  Value value = StageOp(reduce).getYieldedValues()[0];
  Operation *term = value.getDefiningOp();
  Type type = value.getType();
  if (!isa_and_present<arith::MulFOp, arith::MulIOp>(term) ||
      !(type.isF32() || type.isF64() || type.isInteger(32)))
    return std::nullopt;

  MatrixProduct product = {reduce,
                           lookThroughWidening(term->getOperand(0)),
                           lookThroughWidening(term->getOperand(1)),
                           {},
                           {}};
  if (product.lhs.getType() != product.rhs.getType() || type.isF64() ||
      isFloat8(product.lhs.getType())) {
    product.lhs = term->getOperand(0);
    product.rhs = term->getOperand(1);
  }
  if (type.isInteger() && !product.lhs.getType().isInteger(8))
    return std::nullopt;

  ArrayRef<int64_t> shape = reduce.getType().getShape();
  llvm::SmallBitVector inLhs = getUsedDims(product.lhs, reduce);
  llvm::SmallBitVector inRhs = getUsedDims(product.rhs, reduce);
  auto findStart = [&](size_t end, const llvm::SmallBitVector &other) {
    while (end > 0 && (shape[end - 1] == 1 || !other[end - 1]))
      --end;
    return end;
  };
  if (findStart(shape.size(), inRhs) < findStart(shape.size(), inLhs)) {
    std::swap(product.lhs, product.rhs);
    std::swap(inLhs, inRhs);
  }
  size_t n = findStart(shape.size(), inLhs), m = findStart(n, inRhs);
  product.shapes[Batch].assign(shape.take_front(m));
  product.shapes[M].assign(shape.slice(m, n - m));
  product.shapes[N].assign(shape.drop_front(n));
  product.shapes[K].assign(reduce.getExtents());
  for (auto [size, extents] : llvm::zip_equal(product.sizes, product.shapes)) {
    size = ShapedType::getNumElements(extents);
    if (size == 0 || size > INT32_MAX)
      return std::nullopt;
  }
  if (product.shapes[K].size() == 1 && product.sizes[Batch] == 1)
    product.packed = PackedFields::match(product.rhs);
  // A reduction widens plain bytes fast enough, and streams them better.
  bool needsPairs = product.packed && (product.packed->bits < 8 ||
                                       product.packed->path.size() > 1);
  if ((product.sizes[M] == 1 && !needsPairs) || product.sizes[N] == 1)
    return std::nullopt;
  return product;
}

SmallVector<AffineExpr>
MatrixProduct::getPoint(ArrayRef<AffineExpr> positions) const {
  SmallVector<AffineExpr> point;
  for (auto [position, shape] : llvm::zip_equal(positions, shapes))
    llvm::append_range(point, delinearizeIndex(position, shape));
  return point;
}

bool MatrixProduct::canBeTiled() const {
  return (lhs.getType().isF32() || usesTensorCores()) &&
         sizes[K] % getFragmentLength() == 0;
}

bool MatrixProduct::isReadAsStored(Axis axis) const {
  if (packed)
    return axis == N;
  auto load = (axis == M ? lhs : rhs).getDefiningOp<LoadOp>();
  return usesTensorCores() && load && !load.getTensor().getDefiningOp();
}

bool MatrixProduct::streamsWeights() const {
  constexpr int64_t fewRows = 8, manyWeights = 1 << 25;
  return usesTensorCores() && sizes[M] <= fewRows &&
         (packed || sizes[N] * sizes[K] > manyWeights);
}

static bool hasWideRows(const MatrixProduct &product) {
  return product.usesTensorCores() &&
         llvm::divideCeil(product.sizes[MatrixProduct::M],
                          MatrixProduct::wideTile / 2) == 2;
}

int64_t MatrixProduct::getNumWideParts(const Target &target,
                                       int64_t numColumns) const {
  // With more weights, a library's start no longer counts.
  constexpr int64_t mostWeights = 1 << 25, leastDepth = 1024, blocksEach = 2,
                    mostParts = 8;
  if (!hasWideRows(*this) || sizes[N] * sizes[K] > mostWeights)
    return 0;
  int64_t numTiles = llvm::divideCeil(numColumns, wideTile), parts = 1;
  while (!packed && parts < mostParts && sizes[K] >= 2 * parts * leastDepth &&
         sizes[K] % (2 * parts * plainFragmentLength) == 0 &&
         2 * parts * numTiles <= blocksEach * target.multiprocessors)
    parts *= 2;
  // Long sums make up for a few idle multiprocessors.
  int64_t fewestBlocks = sizes[K] < leastDepth ? target.multiprocessors
                                               : target.multiprocessors * 3 / 4;
  return parts * numTiles >= fewestBlocks ? parts : 0;
}

bool MatrixProduct::isWideBatch(const Target &target) const {
  return sizes[Batch] == 1 ? getNumWideParts(target, sizes[N]) == 1
                           : hasWideRows(*this);
}

int64_t MatrixProduct::getNumSteps(int64_t numThreads) const {
  constexpr int64_t threadsPerRow = 4;
  return llvm::divideCeil(
      sizes[K], llvm::divideCeil(numThreads, warpSize) * getFragmentLength() *
                    (usesTensorCores() ? threadsPerRow : 1));
}

/// Returns true if all but the small operands are contiguous along K.
static bool liesAlongK(const MatrixProduct &product) {
  using enum MatrixProduct::Axis;
  size_t rank = getOutputShape(product.reduce).size();
  int64_t smallFactor =
      std::min(product.sizes[M], product.sizes[N]) * product.sizes[K];
  constexpr int64_t leastGroup = 16;
  auto isScale = [&](LoadOp load) {
    return getUsedDims(load, product.reduce)[rank - 1] &&
           getNumElements(load.getTensor()) * leastGroup <=
               product.sizes[N] * product.sizes[K];
  };
  return llvm::all_of(getLoads(product.reduce), [&](LoadOp load) {
    return getNumElements(load.getTensor()) < smallFactor || isScale(load) ||
           (product.packed && load == product.packed->load) ||
           isContiguous(load, rank, rank + product.shapes[K].size());
  });
}

/// Returns why generated tiles beat a library and a plain reduction, if so.
static std::optional<StringRef> findCaseForTiles(const MatrixProduct &product,
                                                 const Target &target) {
  using enum MatrixProduct::Axis;
  if (!target.hasThreads() || product.sizes[Batch] != 1 ||
      !product.canBeTiled() || !liesAlongK(product))
    return std::nullopt;
  ArrayRef<int64_t> sizes = product.sizes;
  int64_t numProducts = getNumPoints(product.reduce),
          small = std::min(sizes[M], sizes[N]);
  // A tile's warps share K, so it must give each a step. But a block reads its
  // rows whole, so a long K needs tiles enough to occupy the device.
  constexpr int64_t leastDepth = 64, mostDepthAlone = 4096,
                    smallestTile = 8 * 16;
  if (sizes[K] < leastDepth ||
      (sizes[K] > mostDepthAlone &&
       std::max<int64_t>(sizes[M], product.packed ? 8 : 1) * sizes[N] <
           smallestTile * target.multiprocessors / 2))
    return std::nullopt;
  // Below these sizes a plain reduction fuses with more, and above them a
  // library's deeper pipelines win.
  bool isNarrow = product.usesTensorCores();
  if (numProducts < (isNarrow ? 1 << 18 : 1 << 22))
    return std::nullopt;
  if (sizes[M] <= MatrixProduct::mostTiledRows && isNarrow &&
      getElementBytes(product.reduce) != 2 &&
      !product.rhs.getDefiningOp<LoadOp>())
    return "its weights are widened as they are read";
  if (int64_t parts = product.getNumWideParts(target, sizes[N]))
    return parts == 1 ? "its columns fill the device, and its epilogue joins it"
                      : "its columns fill the device once its sums are split";
  if (sizes[M] <= (isNarrow ? MatrixProduct::fewTiledRows : 8))
    return "it has so few rows that the time goes to reading the other side";
  if (isNarrow ? small <= MatrixProduct::mostTiledRows &&
                     numProducts / small <= 1 << 23
               : numProducts < 1 << 26)
    return "it is too small for a library to make up for its start";
  return std::nullopt;
}

ProductAttr MatrixProduct::choose(const Target &target,
                                  int64_t minLibraryProducts) const {
  MLIRContext *context = lhs.getContext();
  if (std::optional<StringRef> reason = findCaseForTiles(*this, target))
    return ProductAttr::get(context, ProductLowering::Tiles, *reason);
  // A reduction is several times slower if it cannot load whole vectors.
  constexpr int64_t lanes = 4;
  bool hasLanes = sizes[liesAlongK(*this) ? K : N] % lanes == 0;
  if (sizes[M] == 1)
    return ProductAttr::get(context, ProductLowering::Reduction,
                            "it has only one row");
  if (getNumPoints(reduce) < minLibraryProducts / (hasLanes ? 1 : lanes))
    return ProductAttr::get(context, ProductLowering::Reduction,
                            "it is small, and fuses with its neighbours");
  constexpr int64_t fewHostRows = 8;
  if (!target.hasThreads() && std::min(sizes[M], sizes[N]) <= fewHostRows &&
      liesAlongK(*this))
    return ProductAttr::get(
        context, ProductLowering::Reduction,
        "it has too few rows to pay for packing the other side");
  return ProductAttr::get(context, ProductLowering::Library, "it is large");
}

bool MatrixProduct::wantsTiles(const Target &target) const {
  auto product = getAnnotation<ProductAttr>(reduce);
  return (product ? product : choose(target)).getLowering() ==
         ProductLowering::Tiles;
}

std::optional<MatrixProduct>
monograph::matchTiledKernel(ArrayRef<StageOp> splitStages, int64_t rows) {
  std::optional<MatrixProduct> found;
  for (StageOp stage : splitStages) {
    if (getNumOutputs(stage) != rows)
      return std::nullopt;
    if (!isa<ReduceOp>(*stage))
      continue;
    std::optional<MatrixProduct> product = MatrixProduct::match(stage);
    if (!product || !product->canBeTiled() ||
        (found && found->getTile(1, 1) != product->getTile(1, 1)))
      return std::nullopt;
    found = product;
  }
  return found;
}

bool monograph::isMarkedForTiles(Operation *stage) {
  auto choice = getAnnotation<ProductAttr>(stage);
  if (!choice || choice.getLowering() != ProductLowering::Tiles)
    return false;
  std::optional<MatrixProduct> product = MatrixProduct::match(stage);
  return product && product->canBeTiled();
}
