//===- ExpandConvolution.cpp - Rewrites convolutions as stages ------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Combiners.h"
#include "monograph/Transforms/Expander.h"

namespace monograph {
#define GEN_PASS_DEF_EXPANDCONVOLUTION
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

static Value widen(StageBuilder &stage, Value value, Type type) {
  if (isa<FloatType>(type))
    return stage.convertFloat(value, type);
  return value.getType() == type ? value
                                 : stage.create<arith::ExtSIOp>(type, value);
}

/// Returns the place in the input for an offset from a position in the result,
/// and ands `isInside` with whether there is one.
static AffineExpr slide(StageBuilder &stage, ConvolutionOp op, size_t axis,
                        AffineExpr position, AffineExpr offset,
                        Value &isInside) {
  auto require = [&](AffineExpr index, int64_t extent) {
    isInside = stage.create<arith::AndIOp>(buildIsWithin(stage, index, extent),
                                           isInside);
  };
  int64_t stride = op.getStrides()[axis];
  AffineExpr shift = offset * op.getDilations()[axis] - op.getPadding()[axis];
  AffineExpr place = position * stride + shift;
  if (op.getTransposed()) {
    require((position - shift) % stride, 1);
    place = (position - shift).floorDiv(stride);
  }
  require(place, op.getChannelsSecond(op.getInput())[axis + 2]);
  return place;
}

static Value expandConvolution(ConvolutionOp op) {
  Expander expander(op);
  Type element = op.getType().getElementType(),
       wide = getAccumulatorType(element);
  size_t rank = op.getType().getRank();
  int64_t numInputs = op.getChannelsSecond(op.getInput())[1] / op.getGroups();
  int64_t numOutputs = op.getChannelsSecond(op.getResult())[1] / op.getGroups();
  // The algorithm has channels second, and these go to and from the op's order.
  auto toLayout = [&](auto indices) {
    if (op.getChannelsLast())
      std::rotate(indices.begin() + 1, indices.begin() + 2, indices.end());
    return indices;
  };
  auto fromLayout = [&](Point point) {
    SmallVector<AffineExpr> indices(point);
    if (op.getChannelsLast())
      std::rotate(indices.begin() + 1, indices.end() - 1, indices.end());
    return indices;
  };

  SmallVector<int64_t> window = op.getChannelsSecond(op.getFilter());
  window[1] = numInputs;
  window = toLayout(window);
  Value sums = expander.reduce(
      Combiner::Add, getShape(op), ArrayRef(window).drop_front(),
      [&](StageBuilder &stage, Point point) {
        SmallVector<AffineExpr> result = fromLayout(point.take_front(rank));
        // Its first index only stands where the filter has the result's
        // channel.
        SmallVector<AffineExpr> filter = fromLayout(point.take_back(rank));
        AffineExpr channel = filter[1];
        if (op.getGroups() > 1)
          channel = result[1].floorDiv(numOutputs) * numInputs + channel;
        filter[0] = op.getTransposed() ? channel : result[1];
        if (op.getTransposed())
          filter[1] = result[1] % numOutputs;

        SmallVector<AffineExpr> input = {result[0], channel};
        Value isInside = stage.constant(expander.builder.getBoolAttr(true));
        for (size_t axis : llvm::seq(rank - 2))
          input.push_back(slide(stage, op, axis, result[axis + 2],
                                filter[axis + 2], isInside));
        Value value = stage.load(op.getInput(), toLayout(input));
        value = stage.create<arith::SelectOp>(
            isInside, value,
            stage.constant(expander.builder.getZeroAttr(value.getType())));
        value = widen(stage, value, wide);
        Value weight =
            widen(stage, stage.load(op.getFilter(), toLayout(filter)), wide);
        return createCombination(stage.getBuilder(), stage.getLoc(),
                                 Combiner::Mul, value, weight);
      });
  return expander.convert(sums, element);
}

namespace {
struct ExpandConvolutionPass
    : monograph::impl::ExpandConvolutionBase<ExpandConvolutionPass> {
  void runOnOperation() override {
    expandAll<ConvolutionOp>(getOperation(), expandConvolution);
  }
};
} // namespace
