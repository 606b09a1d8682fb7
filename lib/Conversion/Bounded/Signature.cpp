//===- Signature.cpp - What a function asks of its shapes -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Signature.h"

#include "monograph/Transforms/InputLimits.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

static LogicalResult readBounds(func::FuncOp function, BlockArgument argument,
                                Signature &signature) {
  unsigned number = argument.getArgNumber();
  auto type = dyn_cast<ShapedType>(argument.getType());
  ArrayRef<int64_t> shape = type ? type.getShape() : ArrayRef<int64_t>();
  Attribute declared = function.removeArgAttr(
      number,
      StringAttr::get(function.getContext(), MonographDialect::boundsAttrName));
  auto bounds = dyn_cast_if_present<ArrayAttr>(declared);
  auto fail = [&] {
    return emitError(argument.getLoc())
           << "expected 'mg.bounds' to list each extent of "
           << argument.getType() << ", with a number from 0 to "
           << limits::maxVaryingExtent << " for a '?', but it is " << declared;
  };
  if (declared && (!bounds || bounds.size() != shape.size()))
    return fail();

  Sizes &sizes = signature.arguments.emplace_back();
  for (auto [dim, extent] : llvm::enumerate(shape)) {
    bool varies = ShapedType::isDynamic(extent);
    sizes.push_back(varies ? signature.context.getExtent(number, dim) : extent);
    if (!bounds)
      continue;
    auto bound = dyn_cast<IntegerAttr>(bounds[dim]);
    uint64_t most = bound ? bound.getValue().getLimitedValue() : -1;
    if (varies ? most > uint64_t(limits::maxVaryingExtent)
               : most != uint64_t(extent))
      return fail();
    signature.context.narrow(sizes.back(), {0, double(most)});
  }
  return success();
}

static void moveChecksToHost(func::FuncOp function, Signature &signature) {
  SizeAnalysis analysis(function, signature.context, signature.arguments);
  SizeContext &context = signature.context = analysis.getProved();
  std::map<unsigned, Size> solutions;
  for (CheckOp check : SizeAnalysis::getChecks(function.front())) {
    std::optional<Size> holds = analysis.getValue(check.getCondition()),
                        shown = check.getValue()
                                    ? analysis.getValue(check.getValue())
                                    : 0;
    if (!holds || !context.isKnownToHost(*holds) || !shown ||
        !context.isKnownToHost(*shown))
      continue;
    Size condition = context.substitute(*holds, solutions);
    if (condition == 0)
      continue;
    if (condition != 1)
      signature.requirements.push_back(RequirementAttr::get(
          check.getContext(), context.getAttribute(*holds, check.getContext()),
          context.getAttribute(*shown, check.getContext()), check.getMessage(),
          check.getLoc()));
    check.erase();

    context.assume(condition, /*depth=*/0);
    if (std::optional<std::pair<unsigned, Size>> solved =
            context.solve(condition)) {
      context.narrow(solved->second,
                     context.getRange(Size({solved->first}, 1)));
      for (Size &solution : llvm::make_second_range(solutions))
        solution = context.substitute(solution, {*solved});
      solutions.insert(*solved);
    }
  }
  for (Sizes &sizes : signature.arguments)
    for (Size &size : sizes)
      size = context.substitute(size, solutions);
}

static LogicalResult checkBounded(BlockArgument argument,
                                  const Signature &signature) {
  for (auto [dim, size] :
       llvm::enumerate(signature.arguments[argument.getArgNumber()])) {
    Interval range = signature.context.getRange(size);
    if (range.isEmpty() || range.max < 0)
      return emitError(argument.getLoc())
             << "no size of dimension " << dim << " of argument "
             << argument.getArgNumber()
             << " is within its bound and passes the function's checks";
    if (!size.getConstant() && range.max > double(limits::maxVaryingExtent))
      return emitError(argument.getLoc())
             << "dimension " << dim << " of argument "
             << argument.getArgNumber()
             << " has no bound; list the most that each extent may be, as in "
                "'tensor<?x8xf32> {mg.bounds = [32, 8]}'";
  }
  return success();
}

FailureOr<Signature> Signature::extract(func::FuncOp function) {
  Signature signature;
  for (BlockArgument argument : function.getArguments())
    if (failed(readBounds(function, argument, signature)))
      return failure();
  moveChecksToHost(function, signature);
  for (BlockArgument argument : function.getArguments())
    if (failed(checkBounded(argument, signature)))
      return failure();
  return signature;
}
