//===- LowerVarying.cpp - Stages with varying extents ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LowerVarying.h"

#include "../Lowering.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

static bool usesVaryingTensor(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return llvm::any_of(op->getOperands(), isVarying)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Spells out the range of a counter, since it may give a size.
static void clampCounter(scf::ForOp loop) {
  Value counter = loop.getInductionVar();
  if (loop.getUnsignedCmp() || counter.getType().isInteger(1))
    return;
  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(loop.getLoc(), loop.getBody());
  Value one =
      arith::ConstantOp::create(builder, builder.getOneAttr(counter.getType()));
  Value last = arith::SubIOp::create(builder, loop.getUpperBound(), one);
  auto raised = arith::MaxSIOp::create(builder, counter, loop.getLowerBound());
  counter.replaceAllUsesExcept(arith::MinSIOp::create(builder, raised, last),
                               raised);
}

static Values lower(OpBuilder &builder, Operation *op) {
  if (isScalarOnly(op))
    return llvm::map_to_vector(
        wrapInMap(builder, op).getResults(), [&](Value result) -> Value {
          return tensor::ExtractOp::create(builder, op->getLoc(), result,
                                           ValueRange());
        });
  if (auto loop = dyn_cast<scf::ForOp>(op))
    clampCounter(loop);
  Values results = lowerUpstreamOp(builder, op);
  builder.setInsertionPoint(op);
  for (auto [result, type] : llvm::zip_equal(results, op->getResultTypes()))
    result = ExtentBuilder(builder, op->getLoc()).cast(result, type);
  return results;
}

static bool needsLowering(Operation *op) {
  if (isScalarOnly(op))
    return !isa<tensor::DimOp>(op) && usesVaryingTensor(op);
  // A list stays, so that the sizes which are read from it can be found.
  return !isa<MonographDialect, ml_program::MLProgramDialect>(
             op->getDialect()) &&
         !isa<arith::ConstantOp, tensor::FromElementsOp, func::ReturnOp>(op);
}

static void lowerExtracts(StageOp stage) {
  stage->walk([](tensor::ExtractOp extract) {
    if (isVarying(extract.getTensor()))
      replaceOp(extract, [&](OpBuilder &builder) {
        return Values{lowerExtract(builder, extract)};
      });
  });
}

static void lowerBlock(Block &block) {
  for (Operation *op = &block.front(); op;) {
    bounded::checkShapes(op);
    if (needsLowering(op)) {
      op =
          replaceOp(op, [&](OpBuilder &builder) { return lower(builder, op); });
      continue;
    }
    if (auto stage = dyn_cast<StageOp>(op))
      lowerExtracts(stage);
    for (Region &region : op->getRegions())
      if (isBranchOrLoop(op) && !region.empty())
        lowerBlock(region.front());
    op = op->getNextNode();
  }
}

void bounded::lowerVarying(func::FuncOp function) {
  lowerBlock(function.front());
}
