//===- LowerRelayout.cpp - linalg.pack and linalg.unpack ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A packed tensor's dimensions count the tiles, in the order of
// `outer_dims_perm`, and then run within a tile. Either direction is one map.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace monograph;

static Value buildPacked(StageBuilder &stage, linalg::PackOp op) {
  size_t rank = op.getSourceRank();
  SmallVector<AffineExpr> dims = stage.getDims();
  SmallVector<AffineExpr> place(dims.begin(), dims.begin() + rank);
  for (auto [position, dim] : llvm::enumerate(op.getOuterDimsPerm()))
    place[dim] = dims[position];

  Value isInside = stage.constant(stage.getBuilder().getBoolAttr(true));
  for (auto [tile, dim] : llvm::enumerate(op.getInnerDimsPos())) {
    place[dim] =
        place[dim] * stage.getDomain()[rank + tile] + dims[rank + tile];
    Value index = stage.index(place[dim]);
    Value extent =
        stage.integer(index.getType(), getShape(op.getSource())[dim]);
    isInside = stage.create<arith::AndIOp>(
        isInside,
        stage.create<arith::CmpIOp>(arith::CmpIPredicate::ult, index, extent));
  }
  Value element = stage.load(op.getSource(), place);
  if (!op.getPaddingValue())
    return element;
  return stage.create<arith::SelectOp>(isInside, element, op.getPaddingValue());
}

static Value buildUnpacked(StageBuilder &stage, linalg::UnPackOp op) {
  SmallVector<AffineExpr> outer = stage.getDims(), inner;
  ArrayRef<int64_t> tiles = getShape(op.getSource()).drop_front(outer.size());
  for (auto [tile, dim] : llvm::zip_equal(tiles, op.getInnerDimsPos())) {
    inner.push_back(outer[dim] % tile);
    outer[dim] = outer[dim].floorDiv(tile);
  }
  SmallVector<AffineExpr> place = outer;
  for (auto [position, dim] : llvm::enumerate(op.getOuterDimsPerm()))
    place[position] = outer[dim];
  llvm::append_range(place, inner);
  return stage.load(op.getSource(), place);
}

Value conversion::lowerRelayout(OpBuilder &builder, Operation *op) {
  StageBuilder stage(builder, op->getLoc(), getShape(op->getResult(0)));
  auto pack = dyn_cast<linalg::PackOp>(op);
  Value element = pack ? buildPacked(stage, pack)
                       : buildUnpacked(stage, cast<linalg::UnPackOp>(op));
  return stage.buildMap(element).getResult(0);
}
