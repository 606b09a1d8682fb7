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
  auto term =
      StageOp(reduce).getYieldedValues()[0].getDefiningOp<arith::MulFOp>();
  if (!term || term.getType().getIntOrFloatBitWidth() < 32)
    return std::nullopt;

  MatrixProduct product = {reduce,
                           lookThroughWidening(term.getLhs()),
                           lookThroughWidening(term.getRhs()),
                           {},
                           {}};
  if (product.lhs.getType() != product.rhs.getType() ||
      term.getType().isF64()) {
    product.lhs = term.getLhs();
    product.rhs = term.getRhs();
  }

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
  if (product.sizes[M] == 1 || product.sizes[N] == 1)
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

bool MatrixProduct::suitsTiles() const {
  if (lhs.getType().isF64() || sizes[Batch] != 1 || sizes[K] % 8 != 0)
    return false;
  // Below these sizes a plain reduction fuses with more, and above them a
  // library's deeper pipelines win. Only 16-bit floats have tensor cores.
  int64_t numProducts = getNumPoints(reduce),
          small = std::min(sizes[M], sizes[N]);
  bool isInRange =
      lhs.getType().isF32()
          ? numProducts >= 1 << 22 && (small <= 8 || numProducts < 1 << 26)
          : numProducts >= 1 << 18 &&
                small <= (numProducts <= 1 << 29 ? 64 : 16);
  if (!isInRange)
    return false;
  size_t rank = getOutputShape(reduce).size();
  return llvm::all_of(getLoads(reduce), [&](LoadOp load) {
    return getNumElements(load.getTensor()) < small * sizes[K] ||
           isContiguous(load, rank, rank + shapes[K].size());
  });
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
    if (!product || !product->suitsTiles() ||
        (found &&
         found->sizes[MatrixProduct::N] != product->sizes[MatrixProduct::N]))
      return std::nullopt;
    found = product;
  }
  return found;
}
