//===- ExpandScan.cpp - Rewrites scans as stages --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A row is cut into blocks. Every element combines the part of its block before
// it, and then the total of the earlier blocks, which is a scan of a row that
// is shorter by the length of a block.
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Combiners.h"
#include "monograph/Transforms/Expander.h"

namespace monograph {
#define GEN_PASS_DEF_EXPANDSCAN
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

constexpr int64_t blockLength = 32;

static Value buildScan(Expander &expander, Combiner combiner, Value input,
                       unsigned dim) {
  SmallVector<int64_t> shape(getShape(input));
  int64_t extent = shape[dim];
  TypedAttr identity = getIdentity(combiner, getElementTypeOrSelf(input));
  auto loadAt = [&](StageBuilder &stage, Value tensor, Point point,
                    AffineExpr index) {
    SmallVector<AffineExpr> place(point.take_front(shape.size()));
    place[dim] = index;
    return stage.load(tensor, place);
  };
  Value partial = expander.reduce(
      combiner, shape, std::min(extent, blockLength),
      [&](StageBuilder &stage, Point point) {
        AffineExpr index =
            point[dim].floorDiv(blockLength) * blockLength + point.back();
        return stage.create<arith::SelectOp>(
            buildIsLess(stage, point[dim], index), stage.constant(identity),
            loadAt(stage, input, point, index));
      });
  if (extent <= blockLength)
    return partial;

  // The last block comes before none, so its total is not needed.
  SmallVector<int64_t> blocks = shape;
  blocks[dim] = (extent - 1) / blockLength;
  Value totals = expander.reduce(
      combiner, blocks, blockLength, [&](StageBuilder &stage, Point point) {
        return loadAt(stage, input, point,
                      point[dim] * blockLength + point.back());
      });
  Value earlier = buildScan(expander, combiner, totals, dim);
  return expander.map(shape, [&](StageBuilder &stage, Point point) {
    AffineExpr block = point[dim].floorDiv(blockLength) - 1;
    Value before = stage.create<arith::SelectOp>(
        buildIsWithin(stage, block, blocks[dim]),
        loadAt(stage, earlier, point, block), stage.constant(identity));
    return createCombination(stage.getBuilder(), stage.getLoc(), combiner,
                             before, stage.load(partial, point));
  });
}

static Value expandScan(ScanOp scan) {
  Expander expander(scan);
  Type element = scan.getType().getElementType();
  Type accumulator = getAccumulatorType(element);
  // Eager keeps running sums in f64 on the CPU, which shows where they cancel.
  if (element.isF32() && scan.getCombiner() == Combiner::Add &&
      !getTarget(scan).hasThreads())
    accumulator = expander.builder.getF64Type();
  Value wide = expander.convert(scan.getInput(), accumulator);
  return expander.convert(
      buildScan(expander, scan.getCombiner(), wide, scan.getDim()), element);
}

namespace {
struct ExpandScanPass : monograph::impl::ExpandScanBase<ExpandScanPass> {
  void runOnOperation() override {
    expandAll<ScanOp>(getOperation(), expandScan);
  }
};
} // namespace
