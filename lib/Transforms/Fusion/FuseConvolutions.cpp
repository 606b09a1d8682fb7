//===- FuseConvolutions.cpp - Convolutions as library calls ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ChannelsLast.h"
#include "Epilogue.h"

namespace monograph {
#define GEN_PASS_DEF_FUSECONVOLUTIONS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

/// Tensor cores take channels in runs of this many.
constexpr int64_t channelAlignment = 8;
constexpr int64_t fewChannels = 4;

namespace {
/// How the library sees one dimension of positions.
struct Axis {
  int64_t input, filter, result, stride, padding, dilation;
  /// How many neighbours of the op's input become channels.
  int64_t folded = 1;
  /// The padding that is written into the input.
  int64_t margin = 0;
};

class ConvolutionFuser {
public:
  ConvolutionFuser(ConvolutionOp op, ChannelsLast &layouts)
      : op(op), layouts(layouts), element(getElementTypeOrSelf(op.getInput())),
        input(op.getChannelsSecond(op.getInput())),
        filter(op.getChannelsSecond(op.getFilter())),
        result(op.getChannelsSecond(op.getResult())),
        isLast(op.getChannelsLast() || isHalf(element)) {}

  bool suitsLibrary(int64_t minProducts);
  void rewrite();

private:
  /// Chooses the shapes that the library sees. Returns false if there are none.
  bool plan();
  SmallVector<int64_t> getShapeOf(int64_t first, int64_t second,
                                  int64_t Axis::*extent) const;
  SmallVector<int64_t> getInputShape() const {
    return getShapeOf(input[0], inputChannels, &Axis::input);
  }
  SmallVector<int64_t> getFilterShape() const {
    return op.getTransposed()
               ? getShapeOf(inputChannels, resultChannels, &Axis::filter)
               : getShapeOf(resultChannels, inputChannels / op.getGroups(),
                            &Axis::filter);
  }
  SmallVector<int64_t> getResultShape() const {
    return getShapeOf(result[0], resultChannels, &Axis::result);
  }
  /// Builds a tensor in the library's layout. Its shape and its points have
  /// channels second.
  Value build(Expander &expander, ArrayRef<int64_t> shape, Expander::Body body);
  /// Reads an operand of the op at a place with channels second. It gives 0
  /// outside the operand.
  Value read(StageBuilder &stage, Value operand, Point place);
  /// Reads the input or the filter at a point of the library's.
  Value readFolded(StageBuilder &stage, Value operand, Point point,
                   bool isInput);
  FusedConvolutionAttr getCallee(Builder &builder, const Epilogue &epilogue);
  Value restore(Expander &expander, Value computed);

  mutable ConvolutionOp op;
  ChannelsLast &layouts;
  Type element;
  /// The op's shapes, with channels second.
  SmallVector<int64_t> input, filter, result;
  bool isLast;
  SmallVector<Axis> axes;
  int64_t inputChannels = 0, resultChannels = 0;
};
} // namespace

bool ConvolutionFuser::suitsLibrary(int64_t minProducts) {
  size_t rank = op.getStrides().size();
  int64_t taps = ShapedType::getNumElements(ArrayRef(filter).drop_front(2));
  double products = double(getNumElements(
                        op.getTransposed() ? op.getInput() : op.getResult())) *
                    double(filter[1] * taps);
  auto isSize = [](Value tensor) {
    return getNumElements(tensor) > 0 && getNumElements(tensor) <= INT32_MAX;
  };
  if (!getTarget(op).usesCudnn || rank < 1 || rank > 3 ||
      products < double(minProducts) || !isSize(op.getInput()) ||
      !isSize(op.getFilter()) || !isSize(op.getResult()))
    return false;
  int64_t groups = op.getGroups();
  // Otherwise f32 is a matrix product as it lies, or is bound by memory.
  if (element.isF32())
    return taps > 1 && groups == 1;
  bool isDepthwise = groups == input[1] && groups == result[1];
  return isHalf(element) &&
         (groups == 1 ||
          (!op.getTransposed() && rank < 3 &&
           input[1] % channelAlignment == 0 &&
           (isDepthwise || (filter[1] % fewChannels == 0 &&
                            result[1] / groups % fewChannels == 0))));
}

bool ConvolutionFuser::plan() {
  bool mayPad = isHalf(element) && op.getGroups() == 1;
  inputChannels = input[1];
  for (auto [dim, stride, padding, dilation] :
       llvm::enumerate(op.getStrides(), op.getPadding(), op.getDilations())) {
    Axis &axis =
        axes.emplace_back(Axis{input[dim + 2], filter[dim + 2], result[dim + 2],
                               stride, padding, dilation});
    auto [source, windows] = op.getTransposed()
                                 ? std::pair(axis.result, axis.input)
                                 : std::pair(axis.input, axis.result);
    bool isEven = padding >= 0 && countWindows(source, axis.filter, stride,
                                               padding, dilation) == windows;
    if (op.getTransposed()) {
      if (!isEven)
        return false;
      continue;
    }
    if (mayPad && input[1] <= fewChannels && dilation == 1 &&
        stride <= axis.filter)
      axis.folded = stride;
    if (isEven && axis.folded == 1)
      continue;
    inputChannels *= axis.folded;
    axis.stride /= axis.folded;
    axis.filter = llvm::divideCeilSigned(axis.filter, axis.folded);
    axis.input =
        (axis.result - 1) * axis.stride + (axis.filter - 1) * dilation + 1;
    axis.margin = std::exchange(axis.padding, 0);
  }
  inputChannels = llvm::alignTo(inputChannels, mayPad ? channelAlignment : 1);
  resultChannels = llvm::alignTo(result[1], mayPad ? channelAlignment : 1);
  return true;
}

SmallVector<int64_t> ConvolutionFuser::getShapeOf(int64_t first, int64_t second,
                                                  int64_t Axis::*extent) const {
  SmallVector<int64_t> shape = {first, second};
  for (const Axis &axis : axes)
    shape.push_back(axis.*extent);
  return shape;
}

Value ConvolutionFuser::build(Expander &expander, ArrayRef<int64_t> shape,
                              Expander::Body body) {
  if (!isLast)
    return expander.map(shape, body);
  return expander.map(putChannelsLast(shape),
                      [&](StageBuilder &stage, Point point) {
                        return body(stage, putChannelsSecond(point));
                      });
}

Value ConvolutionFuser::read(StageBuilder &stage, Value operand, Point place) {
  Value isInside = stage.constant(stage.getBuilder().getBoolAttr(true));
  for (auto [index, extent] :
       llvm::zip_equal(place, op.getChannelsSecond(operand)))
    isInside = stage.create<arith::AndIOp>(buildIsWithin(stage, index, extent),
                                           isInside);
  return stage.create<arith::SelectOp>(
      isInside,
      op.getChannelsLast() ? stage.load(operand, putChannelsLast(place))
                           : stage.load(operand, place),
      stage.real(element, 0));
}

Value ConvolutionFuser::readFolded(StageBuilder &stage, Value operand,
                                   Point point, bool isInput) {
  SmallVector<AffineExpr> place(point);
  for (auto [index, axis] :
       llvm::reverse(llvm::zip_equal(llvm::drop_begin(place, 2), axes))) {
    index = index * axis.folded + place[1] % axis.folded -
            (isInput ? axis.margin : 0);
    place[1] = place[1].floorDiv(axis.folded);
  }
  return read(stage, operand, place);
}

FusedConvolutionAttr ConvolutionFuser::getCallee(Builder &builder,
                                                 const Epilogue &epilogue) {
  // The library has no single dimension, and one of size 1 moves no element.
  auto getNumbers = [&](SmallVector<int64_t> numbers, int64_t unit) {
    if (axes.size() == 1)
      numbers.insert(numbers.end() - 1, unit);
    return builder.getDenseI64ArrayAttr(numbers);
  };
  auto getSteps = [&](int64_t Axis::*field, int64_t unit) {
    return getNumbers(llvm::map_to_vector(
                          axes, [&](const Axis &axis) { return axis.*field; }),
                      unit);
  };
  return FusedConvolutionAttr::get(
      op.getContext(), getNumbers(getInputShape(), 1),
      getNumbers(getFilterShape(), 1), getNumbers(getResultShape(), 1),
      getSteps(&Axis::stride, 1), getSteps(&Axis::padding, 0),
      getSteps(&Axis::dilation, 1), op.getTransposed(), isLast,
      epilogue.getResidual() != nullptr,
      epilogue.getActivation() == Activation::Relu);
}

/// Returns the library's result in the op's layout, without added channels.
Value ConvolutionFuser::restore(Expander &expander, Value computed) {
  if (resultChannels != result[1])
    computed = expander.map(putChannelsLast<int64_t>(result),
                            [&](StageBuilder &stage, Point point) {
                              return stage.load(computed, point);
                            });
  return isLast && !op.getChannelsLast() ? layouts.buildView(expander, computed)
                                         : computed;
}

void ConvolutionFuser::rewrite() {
  if (!plan())
    return;
  // The library's other kernels with an epilogue are many times slower.
  bool fuses = op.getGroups() == 1 && !op.getTransposed();
  int64_t stride =
      op.getChannelsLast()
          ? 1
          : ShapedType::getNumElements(ArrayRef(result).drop_front(2));
  Epilogue epilogue(op, element, result[1], stride,
                    {.scale = fuses,
                     .residual = fuses && resultChannels == result[1],
                     .relu = fuses});
  Value last = epilogue.getResult();
  // Sums that are wider than the operands are rounded, as PyTorch's own are,
  // only if nothing but a bias comes between them and a rounding.
  if (getElementTypeOrSelf(last) != element &&
      getElementTypeOrSelf(
          Epilogue(op, element, result[1], stride, {.bias = true})
              .getResult()) != element)
    return;

  Expander expander(last.getDefiningOp());
  Value scale = epilogue.buildScale(expander),
        bias = epilogue.buildBias(expander), residual = epilogue.getResidual();
  SmallVector<Value> inputs = {
      build(expander, getInputShape(),
            [&](StageBuilder &stage, Point point) {
              return readFolded(stage, op.getInput(), point, /*isInput=*/true);
            }),
      build(expander, getFilterShape(), [&](StageBuilder &stage, Point point) {
        Value weight = readFolded(stage, op.getFilter(), point, false);
        if (!scale)
          return weight;
        Value factor = stage.load(scale, point[0]);
        weight = stage.convertFloat(weight, factor.getType());
        return stage.convertFloat(stage.create<arith::MulFOp>(weight, factor),
                                  element);
      })};
  // The library's ready kernels with an epilogue all add a bias.
  if (!bias && (residual || epilogue.getActivation() != Activation::None))
    bias = expander.splat(expander.builder.getZeroAttr(element), result[1]);
  if (bias)
    inputs.push_back(
        expander.map(resultChannels, [&](StageBuilder &stage, Point point) {
          return stage.load(bias, point);
        }));
  if (residual) {
    residual = expander.reshape(residual, getShape(op));
    inputs.push_back(
        build(expander, result, [&](StageBuilder &stage, Point point) {
          return read(stage, residual, point);
        }));
  }
  SmallVector<int64_t> shape = getResultShape();
  Value computed =
      expander.call(getCallee(expander.builder, epilogue), inputs,
                    isLast ? putChannelsLast<int64_t>(shape) : shape);
  computed.getDefiningOp()->setLoc(op.getLoc());
  computed =
      expander.convert(restore(expander, computed), getElementTypeOrSelf(last));
  epilogue.replaceWith(expander.reshape(computed, getShape(last)));
}

namespace {
struct FuseConvolutionsPass
    : monograph::impl::FuseConvolutionsBase<FuseConvolutionsPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<ConvolutionOp> convolutions;
    getOperation()->walk([&](ConvolutionOp op) { convolutions.push_back(op); });
    ChannelsLast layouts;
    for (ConvolutionOp op : convolutions)
      if (ConvolutionFuser fuser(op, layouts); fuser.suitsLibrary(minProducts))
        fuser.rewrite();
    layouts.carryThrough(getOperation());
  }
};
} // namespace
