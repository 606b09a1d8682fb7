//===- Normalize.cpp - Remove other ways to say a thing -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Assertions become checks, poison and queries of static shapes become
// constants, affine ops become arith, scf.execute_region is inlined and
// scf.forall becomes scf.for.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

template <typename AffineOp>
static LogicalResult expandAffine(RewriterBase &rewriter, AffineOp op) {
  auto values = affine::expandAffineMap(rewriter, op.getLoc(),
                                        op.getAffineMap(), op->getOperands());
  if (!values)
    return failure();
  Value result = values->front();
  for (Value value : llvm::drop_begin(*values))
    result = isa<affine::AffineMinOp>(*op)
                 ? arith::MinSIOp::create(rewriter, op.getLoc(), result, value)
                       .getResult()
                 : arith::MaxSIOp::create(rewriter, op.getLoc(), result, value);
  rewriter.replaceOp(op, result);
  return success();
}

static void inlineRegion(RewriterBase &rewriter, scf::ExecuteRegionOp op) {
  Block &body = op.getRegion().front();
  Operation *yield = body.getTerminator();
  rewriter.inlineBlockBefore(&body, op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

/// The trips write slices that do not overlap, so they may run in order.
static void serialize(RewriterBase &rewriter, scf::ForallOp op) {
  auto buildTrip = [&](OpBuilder &builder, Location, ValueRange indices,
                       ValueRange shared) {
    IRMapping mapping;
    mapping.map(op.getInductionVars(), indices);
    mapping.map(op.getRegionOutArgs(), shared);
    for (Operation &nested : op.getBody()->without_terminator())
      builder.clone(nested, mapping);

    scf::ValueVector next(shared.begin(), shared.end());
    for (Operation &write : op.getTerminator().getYieldingOps()) {
      auto destination = cast<BlockArgument>(
          cast<tensor::ParallelInsertSliceOp>(write).getDest());
      Value &output = next[destination.getArgNumber() - op.getRank()];
      auto slice =
          cast<tensor::ParallelInsertSliceOp>(builder.clone(write, mapping));
      output = tensor::InsertSliceOp::create(
          builder, slice.getLoc(), slice.getSource(), output,
          slice.getMixedOffsets(), slice.getMixedSizes(),
          slice.getMixedStrides());
      setPool(output.getDefiningOp(), getPool(op));
      slice.erase();
    }
    return next;
  };
  scf::LoopNest nest =
      scf::buildLoopNest(rewriter, op.getLoc(), op.getLowerBound(rewriter),
                         op.getUpperBound(rewriter), op.getStep(rewriter),
                         op.getOutputs(), buildTrip);
  rewriter.replaceOp(op, nest.results);
}

LogicalResult conversion::normalize(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  LogicalResult result = success();
  function.walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](cf::AssertOp assertion) {
          rewriter.replaceOpWithNewOp<CheckOp>(op, assertion.getArg(),
                                               assertion.getMsg(), Value());
        })
        .Case([&](ub::PoisonOp poison) {
          rewriter.replaceOpWithNewOp<arith::ConstantOp>(
              op, rewriter.getZeroAttr(poison.getType()));
        })
        .Case([&](tensor::DimOp dim) {
          rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(
              op, getShape(dim.getSource())[*dim.getConstantIndex()]);
        })
        .Case([&](tensor::RankOp rank) {
          rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(
              op, getShape(rank.getTensor()).size());
        })
        .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(
            [&](auto affineOp) {
              if (failed(expandAffine(rewriter, affineOp)))
                result = failure();
            })
        .Case([&](scf::ExecuteRegionOp region) {
          inlineRegion(rewriter, region);
        })
        .Case([&](scf::ForallOp loop) { serialize(rewriter, loop); });
  });
  return result;
}
