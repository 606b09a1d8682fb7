//===- LowerConvolution.cpp - Lowers linalg's named convolutions ----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "monograph/Dialect/Combiners.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;

namespace {
enum class Layout { ChannelsSecond, ChannelsLast, FilterChannelsLast };
} // namespace

static std::optional<Layout> getLayout(Operation *op) {
  using namespace linalg;
  if (isa<Conv1DNcwFcwOp, Conv2DNchwFchwOp, Conv3DNcdhwFcdhwOp>(op))
    return Layout::ChannelsSecond;
  if (isa<Conv2DNhwcFhwcOp>(op))
    return Layout::ChannelsLast;
  if (isa<Conv1DNwcWcfOp, Conv2DNhwcHwcfOp, Conv3DNdhwcDhwcfOp>(op))
    return Layout::FilterChannelsLast;
  return std::nullopt;
}

/// Returns `filter` with its last dimension first.
static Value rotate(OpBuilder &builder, Location location, Value filter) {
  SmallVector<int64_t> shape(getShape(filter));
  std::rotate(shape.begin(), shape.end() - 1, shape.end());
  StageBuilder stage(builder, location, shape);
  SmallVector<AffineExpr> place = stage.getDims();
  std::rotate(place.begin(), place.begin() + 1, place.end());
  return stage.buildMap(stage.load(filter, place)).getResult(0);
}

Value conversion::lowerConvolution(OpBuilder &builder, Operation *op) {
  std::optional<Layout> layout = getLayout(op);
  if (!layout)
    return nullptr;
  Value input = op->getOperand(0), filter = op->getOperand(1),
        init = op->getOperand(2);
  Type from = getElementTypeOrSelf(input), to = getElementTypeOrSelf(init);
  auto getSteps = [&](StringRef name) {
    auto steps = op->getAttrOfType<DenseIntElementsAttr>(name);
    return steps ? llvm::to_vector(steps.getValues<int64_t>())
                 : SmallVector<int64_t>(getShape(init).size() - 2, 1);
  };
  SmallVector<int64_t> strides = getSteps("strides"),
                       dilations = getSteps("dilations");
  auto isStep = [](int64_t step) { return step > 0 && llvm::isInt<32>(step); };
  // Other casts of the operands are left to the general lowering.
  bool widens = from.isIntOrFloat() && to.isIntOrFloat() &&
                from.isInteger() == to.isInteger() && !from.isInteger(1) &&
                (from == to || getByteSize(from) < getByteSize(to));
  if (!widens || isVarying(filter) || from != getElementTypeOrSelf(filter) ||
      !llvm::all_of(strides, isStep) || !llvm::all_of(dilations, isStep))
    return nullptr;

  if (layout == Layout::FilterChannelsLast)
    filter = rotate(builder, op->getLoc(), filter);
  Type wide = getAccumulatorType(to);
  Extents extents = ExtentBuilder(builder, op->getLoc()).get(init);
  Value sums = ConvolutionOp::create(
      builder, op->getLoc(), RankedTensorType::get(getShape(init), wide), input,
      filter, strides, SmallVector<int64_t>(strides.size()), dilations,
      /*groups=*/1,
      /*transposed=*/false, layout != Layout::ChannelsSecond,
      decomposeMixedValues(extents).second);
  auto stage = StageBuilder::withExtents(builder, op->getLoc(), extents);
  auto convert = [&](Value value, Type type) {
    return wide == to ? value : stage.convertFloat(value, type);
  };
  Value start = convert(stage.load(init, stage.getDims()), wide);
  Value total =
      createCombination(stage.getBuilder(), op->getLoc(), Combiner::Add,
                        stage.load(sums, stage.getDims()), start);
  return stage.buildMap(convert(total, to)).getResult(0);
}
