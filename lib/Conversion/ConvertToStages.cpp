//===- ConvertToStages.cpp - Rewrite the input as stages ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Visits the ops of each function in order. An op is either finished, or
// lowered to simpler ops that are visited next. A scalar that has become a
// tensor of rank 0 is stood in for by a load of that tensor until its users
// have been visited. So the scalars that any op finds are such loads and
// constants, which a stage can copy into its body.
//
// Neither the greedy driver nor dialect conversion is used: they would fold and
// drop ops whose faults must be reported, and upstream's patterns miscompile
// some loops.
//
//===----------------------------------------------------------------------===//

#include "Globals.h"
#include "Lowering.h"
#include "monograph/Transforms/Passes.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace monograph {
#define GEN_PASS_DEF_CONVERTTOSTAGES
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

namespace {
class Converter {
public:
  explicit Converter(ModuleOp module) : globals(module) {}

  void convert(func::FuncOp function);

private:
  void convert(Block &block);
  /// Finishes `op` and returns true, unless it must be lowered.
  bool finish(Operation *op);
  /// Replaces `op`, and returns the next op to visit.
  Operation *replace(Operation *op);
  Values lower(OpBuilder &builder, Operation *op);
  Value lowerConstant(OpBuilder &builder, arith::ConstantOp op);

  Globals globals;
};

struct ConvertToStagesPass
    : monograph::impl::ConvertToStagesBase<ConvertToStagesPass> {
  void runOnOperation() override;
};
} // namespace

static bool isScalar(Value value) { return !isa<TensorType>(value.getType()); }

/// Returns true for a constant, or for a load that stands in for a scalar.
static bool isStandIn(Operation *op) {
  return isa<LoadOp, arith::ConstantOp>(op) && isScalar(op->getResult(0));
}

static LoadOp createStandIn(OpBuilder &builder, Value tensor) {
  return LoadOp::create(builder, tensor.getLoc(), getElementTypeOrSelf(tensor),
                        tensor, builder.getEmptyAffineMap(), ValueRange());
}

/// Makes a result or an argument a tensor, if it is a scalar.
static void makeTensor(OpBuilder &builder, Value value) {
  if (!isScalar(value))
    return;
  value.setType(RankedTensorType::get({}, value.getType()));
  LoadOp standIn = createStandIn(builder, value);
  value.replaceAllUsesExcept(standIn, standIn);
}

static void makeOperandsTensors(Operation *op) {
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isScalar(operand.get()))
      continue;
    if (auto constant = operand.get().getDefiningOp<arith::ConstantOp>())
      operand.set(
          createSplat(builder, constant.getLoc(), constant.getValue(), {}));
    else
      operand.set(operand.get().getDefiningOp<LoadOp>().getTensor());
  }
}

/// Lowers an op on scalars, with all that is in it, to a map of one point.
static Values lowerScalars(OpBuilder &builder, Operation *op) {
  if (auto extract = dyn_cast<tensor::ExtractOp>(op);
      extract && extract.getIndices().empty())
    return {createStandIn(builder, extract.getTensor())};

  return llvm::map_to_vector(
      wrapInMap(builder, op).getResults(),
      [&](Value result) -> Value { return createStandIn(builder, result); });
}

Value Converter::lowerConstant(OpBuilder &builder, arith::ConstantOp op) {
  TypedAttr element;
  auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
  if (getNumElements(op) == 0)
    element = builder.getZeroAttr(getElementTypeOrSelf(op.getType()));
  else if (dense && dense.isSplat())
    element = cast<TypedAttr>(dense.getSplatValue<Attribute>());
  if (element)
    return createSplat(builder, op.getLoc(), element, getShape(op));
  return globals.loadConstant(builder, op.getLoc(),
                              cast<ElementsAttr>(op.getValue()));
}

/// Returns true if a composite op has no results, or sums nothing into them.
static bool hasNoWork(Operation *op) {
  auto isEmpty = [](Value tensor) { return getNumElements(tensor) == 0; };
  return isEmpty(op->getResult(0)) ||
         (isa<ConvolutionOp>(op) && llvm::any_of(op->getOperands(), isEmpty));
}

Values Converter::lower(OpBuilder &builder, Operation *op) {
  if (isScalarOnly(op))
    return lowerScalars(builder, op);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return {lowerConstant(builder, constant)};
  if (auto argReduce = dyn_cast<ArgReduceOp>(op))
    return {lowerArgReduce(builder, argReduce)};
  if (isa<CompositeOp>(op))
    return llvm::map_to_vector(op->getResults(), [&](Value result) {
      return createSplat(builder, op->getLoc(),
                         builder.getZeroAttr(getElementTypeOrSelf(result)),
                         getShape(result));
    });
  return lowerUpstreamOp(builder, op);
}

Operation *Converter::replace(Operation *op) {
  Value generator;
  if (OpBuilder builder(op);
      isa<RandomOp, RandomIntegerOp, RandomCategoricalOp>(op))
    generator = globals.advanceGenerator(builder, op->getLoc());
  return replaceOp(op, [&](OpBuilder &builder) {
    return generator ? Values{lowerDraw(builder, op, generator)}
                     : lower(builder, op);
  });
}

bool Converter::finish(Operation *op) {
  if (auto stage = dyn_cast<StageOp>(op)) {
    finishStage(stage);
    return true;
  }
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    reshape.getSourceMutable().set(lookThroughReshapes(reshape));
    return true;
  }
  if (isa<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(op)) {
    OpBuilder builder(op);
    Value tensor = globals.load(builder, op->getLoc(),
                                op->getAttrOfType<SymbolRefAttr>("global"));
    op->getResult(0).replaceAllUsesWith(
        isScalar(op->getResult(0)) ? createStandIn(builder, tensor) : tensor);
    op->erase();
    return true;
  }
  if (!isBranchOrLoop(op) &&
      !isa<YieldOp, func::ReturnOp, ml_program::GlobalStoreOp>(op))
    return isStandIn(op) || isa<OutsideOp>(op) ||
           (isa<CompositeOp>(op) && !hasNoWork(op));

  makeOperandsTensors(op);
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  for (Value result : op->getResults())
    makeTensor(builder, result);
  for (Region &region : op->getRegions()) {
    if (region.empty())
      CondOp::ensureTerminator(region, builder, op->getLoc());
    convert(region.front());
  }
  return true;
}

void Converter::convert(Block &block) {
  auto builder = OpBuilder::atBlockBegin(&block);
  for (Value argument : block.getArguments())
    makeTensor(builder, argument);
  for (Operation *op = &block.front(); op;) {
    Operation *next = op->getNextNode();
    op = finish(op) ? next : replace(op);
  }
  for (Operation &op : llvm::make_early_inc_range(block))
    if (isStandIn(&op))
      op.erase();
}

void Converter::convert(func::FuncOp function) {
  Block &body = function.front();
  convert(body);
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.back().getOperandTypes()));
  threadState(function);
}

void ConvertToStagesPass::runOnOperation() {
  ModuleOp module = getOperation();
  if (failed(checkInput(module)))
    return signalPassFailure();
  Converter converter(module);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (function.isExternal())
      continue;
    if (failed(normalize(function)))
      return signalPassFailure();
    converter.convert(function);
  }
}
