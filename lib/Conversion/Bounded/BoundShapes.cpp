//===- BoundShapes.cpp - Static capacities for varying shapes -------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A function with `?` extents is first lowered to stages that take their sizes
// as operands, where `SizeAnalysis` finds what those can be. `Rewriter` then
// copies its body once for each of the `Buckets`, with static types.
//
// A varying argument becomes a flat tensor with room for its bounds. So does a
// varying result, which overwrites an argument that callers do not see.
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "Buckets.h"
#include "LowerVarying.h"
#include "Rewriter.h"
#include "Signature.h"
#include "monograph/Transforms/InputLimits.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_BOUNDSHAPES
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;
using Attributes = MonographDialect;

namespace {
/// Builds the function that takes the place of one with varying shapes.
class FunctionBuilder {
public:
  FunctionBuilder(func::FuncOp original, Signature &signature,
                  SizeAnalysis &analysis)
      : original(original), signature(signature), analysis(analysis),
        builder(original) {}

  LogicalResult build(const Buckets &buckets);

private:
  /// Returns a static type for a tensor, and how callers see it if it varies.
  std::pair<Type, BoundedAttr> describe(Value value, int64_t result = -1);
  BlockArgument addArgument(Type type, Location location,
                            NamedAttrList attributes);
  void declare();
  SmallVector<Value> buildBody(SizeAnalysis &sizes,
                               const std::optional<Packing> &packing,
                               HostSizes &hostSizes);
  void finish(ValueRange results);

  func::FuncOp original, function;
  Signature &signature;
  SizeAnalysis &analysis;
  OpBuilder builder;
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  SmallVector<Type> resultTypes;
  /// For each result, the argument that takes it if it varies.
  SmallVector<Value> destinations;
  /// The results and dimensions whose extents depend on data.
  SmallVector<std::pair<Value, unsigned>> measured;
};

struct BoundShapesPass : monograph::impl::BoundShapesBase<BoundShapesPass> {
  using Base::Base;

  void runOnOperation() override;
  LogicalResult bound(func::FuncOp function);
};
} // namespace

static LogicalResult checkCapacities(func::FuncOp function,
                                     const SizeAnalysis &analysis) {
  auto check = [&](Operation *op, ArrayRef<Size> sizes,
                   int64_t limit) -> WalkResult {
    double count = 1;
    for (auto [dim, size] : llvm::enumerate(sizes)) {
      double most = analysis.getRange(size).max;
      if (!size.getConstant() && most > double(limits::maxVaryingExtent))
        return emitError(op->getLoc())
               << "dimension " << dim << " has no bound of at most "
               << limits::maxVaryingExtent
               << "; check its size, or take a minimum, in the block where it "
                  "arises";
      count *= std::max(most, 1.0);
    }
    if (count > double(limit))
      return emitError(op->getLoc())
             << "at its bounds this has more than " << limit
             << " elements, which is the limit";
    return WalkResult::advance();
  };
  for (Value argument : function.getArguments())
    if (isVarying(argument) &&
        check(function, analysis.getExtents(argument), limits::maxElements)
            .wasInterrupted())
      return failure();
  WalkResult result = function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value value : op->getResults())
      if (isVarying(value) &&
          check(op, analysis.getExtents(value), limits::maxElements)
              .wasInterrupted())
        return WalkResult::interrupt();
    auto stage = dyn_cast<StageOp>(op);
    return stage ? check(op, analysis.getDomain(stage), limits::maxPoints)
                 : WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

std::pair<Type, BoundedAttr> FunctionBuilder::describe(Value value,
                                                       int64_t result) {
  if (!isVarying(value))
    return {value.getType(), {}};
  const SizeContext &context = analysis.getAssumed();
  Sizes sizes = analysis.getExtents(value);
  SmallVector<int64_t> bounds;
  SmallVector<Attribute> extents;
  for (auto [dim, size] : llvm::enumerate(sizes)) {
    // A check that only the device makes is no reason to refuse a call.
    const SizeContext &limit = result < 0 ? signature.context : context;
    bounds.push_back(int64_t(std::max(limit.getRange(size).max, 0.0)));
    if (context.isKnownToHost(size)) {
      extents.push_back(context.getAttribute(size, value.getContext()));
    } else {
      extents.push_back(builder.getUnitAttr());
      measured.emplace_back(value, dim);
    }
  }
  Type element = getElementTypeOrSelf(value);
  if (llvm::all_of(sizes, [](const Size &size) { return size.getConstant(); }))
    return {RankedTensorType::get(bounds, element), {}};
  return {RankedTensorType::get(ShapedType::getNumElements(bounds), element),
          BoundedAttr::get(value.getContext(),
                           builder.getDenseI64ArrayAttr(bounds),
                           builder.getArrayAttr(extents), result)};
}

BlockArgument FunctionBuilder::addArgument(Type type, Location location,
                                           NamedAttrList attributes) {
  argumentAttrs.push_back(attributes.getDictionary(builder.getContext()));
  return function.front().addArgument(type, location);
}

void FunctionBuilder::declare() {
  function = builder.cloneWithoutRegions(original);
  builder.createBlock(&function.getBody());
  llvm::BitVector varies;
  for (BlockArgument argument : original.getArguments()) {
    auto [type, bounded] = describe(argument);
    NamedAttrList attributes(original.getArgAttrDict(argument.getArgNumber()));
    if (bounded)
      attributes.set(BoundedAttr::name, bounded);
    varies.push_back(bool(bounded));
    addArgument(type, argument.getLoc(), attributes);
  }

  int64_t numReturned = 0;
  for (auto [number, value] :
       llvm::enumerate(original.front().back().getOperands())) {
    NamedAttrList attributes(original.getResultAttrDict(number));
    Value &destination = destinations.emplace_back();
    if (auto target = dyn_cast_if_present<IntegerAttr>(
            attributes.get(Attributes::overwritesAttrName))) {
      Value argument = function.getArgument(target.getInt());
      resultTypes.push_back(argument.getType());
      destination = varies[target.getInt()] ? argument : Value();
    } else if (auto [type, bounded] = describe(value, numReturned++); bounded) {
      attributes.set(BoundedAttr::name, bounded);
      BlockArgument argument = addArgument(type, value.getLoc(), attributes);
      attributes.assign({{Attributes::overwritesAttrName,
                          builder.getI64IntegerAttr(argument.getArgNumber())}});
      resultTypes.push_back(type);
      destination = argument;
    } else {
      resultTypes.push_back(type);
    }
    resultAttrs.push_back(attributes.getDictionary(builder.getContext()));
  }
  if (!measured.empty())
    resultTypes.push_back(
        RankedTensorType::get(std::ssize(measured), builder.getI64Type()));
}

/// Returns the results, and then the extents that are measured.
SmallVector<Value>
FunctionBuilder::buildBody(SizeAnalysis &sizes,
                           const std::optional<Packing> &packing,
                           HostSizes &hostSizes) {
  Rewriter rewriter(builder, sizes, packing, hostSizes);
  for (auto [argument, dense] :
       llvm::zip_first(original.getArguments(), function.getArguments()))
    rewriter.mapArgument(argument, dense);
  rewriter.rewrite(original.front());
  SmallVector<Value> results;
  for (auto [value, type, destination] : llvm::zip_first(
           original.front().back().getOperands(), resultTypes, destinations))
    results.push_back(destination ? rewriter.writeDensely(value, destination)
                                  : rewriter.getStatic(value, type));
  SmallVector<Value> extents;
  for (auto [value, dim] : measured)
    extents.push_back(arith::IndexCastOp::create(builder, value.getLoc(),
                                                 builder.getI64Type(),
                                                 rewriter.getSize(value, dim)));
  if (!extents.empty())
    results.push_back(
        tensor::FromElementsOp::create(builder, function.getLoc(), extents));
  return results;
}

void FunctionBuilder::finish(ValueRange results) {
  if (!measured.empty()) {
    BlockArgument argument =
        addArgument(results.back().getType(), function.getLoc(),
                    NamedAttrList(NamedAttribute(Attributes::measuredAttrName,
                                                 builder.getUnitAttr())));
    resultAttrs.push_back(builder.getDictionaryAttr(
        NamedAttribute(Attributes::overwritesAttrName,
                       builder.getI64IntegerAttr(argument.getArgNumber()))));
  }
  func::ReturnOp::create(builder, original.front().back().getLoc(), results);
  function.setType(builder.getFunctionType(function.front().getArgumentTypes(),
                                           results.getTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.setAllResultAttrs(resultAttrs);
  if (!signature.requirements.empty())
    getMonographDialect(function)->getRequirementsAttrHelper().setAttr(
        function, builder.getArrayAttr(signature.requirements));
}

LogicalResult FunctionBuilder::build(const Buckets &buckets) {
  declare();
  Location location = function.getLoc();
  auto getTableType = [&](int64_t length) {
    return RankedTensorType::get(length, builder.getI32Type());
  };
  BlockArgument table = addArgument(getTableType(1), location, {});
  HostSizes hostSizes(table);

  SmallVector<Value> results;
  if (buckets.size() == 1) {
    results = buildBody(analysis, buckets.getPacking(), hostSizes);
  } else {
    SizeContext &context = analysis.getProved();
    Value selector = hostSizes.load(
        builder, context.getAttribute(buckets.getSelector(context),
                                      builder.getContext()));
    auto branch = SwitchOp::create(builder, location, resultTypes, selector,
                                   buckets.size());
    for (size_t bucket : llvm::seq(buckets.size())) {
      SizeAnalysis sizes(original, buckets.narrow(signature.context, bucket),
                         signature.arguments);
      if (failed(checkCapacities(original, sizes)))
        return failure();
      OpBuilder::InsertionGuard guard(builder);
      builder.createBlock(&branch.getArms()[bucket]);
      YieldOp::create(builder, location,
                      buildBody(sizes, buckets.getPacking(), hostSizes));
    }
    results = branch.getResults();
  }

  ArrayRef<Attribute> sizes = hostSizes.getAll();
  table.setType(getTableType(std::ssize(sizes)));
  argumentAttrs[table.getArgNumber()] = builder.getDictionaryAttr(
      NamedAttribute(Attributes::sizesAttrName, builder.getArrayAttr(sizes)));
  if (sizes.empty()) {
    function.front().eraseArgument(table.getArgNumber());
    argumentAttrs.pop_back();
  }
  finish(results);
  return success();
}

LogicalResult BoundShapesPass::bound(func::FuncOp function) {
  if (failed(conversion::normalize(function)))
    return failure();
  lowerVarying(function);
  FailureOr<Signature> signature = Signature::extract(function);
  if (failed(signature))
    return failure();
  SizeAnalysis analysis(function, signature->context, signature->arguments);
  if (failed(checkCapacities(function, analysis)) ||
      failed(FunctionBuilder(function, *signature, analysis)
                 .build(Buckets(function, analysis, signature->arguments,
                                buckets))))
    return failure();
  function.erase();
  return success();
}

void BoundShapesPass::runOnOperation() {
  ModuleOp module = getOperation();
  auto varying = llvm::filter_to_vector(
      module.getOps<func::FuncOp>(), [](func::FuncOp function) {
        return holdsVaryingShapes(function) ||
               llvm::any_of(
                   function.getArguments(), [&](BlockArgument argument) {
                     return function.getArgAttr(argument.getArgNumber(),
                                                Attributes::boundsAttrName);
                   });
      });
  if (varying.empty())
    return markAllAnalysesPreserved();
  if (failed(conversion::checkInput(module, /*allowsVarying=*/true)))
    return signalPassFailure();
  for (func::FuncOp function : varying)
    if (failed(bound(function)))
      return signalPassFailure();
}
