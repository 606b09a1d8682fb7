//===- Normalize.cpp - Remove other ways to say a thing -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Assertions become checks, poison and queries of static shapes become
// constants, affine ops and some math ops become arith, scf.execute_region is
// inlined, scf.forall becomes scf.for, and hints for upstream's bufferization
// are dropped.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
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

/// Expands math.isinf and math.isnormal, which upstream cannot lower to LLVM.
static void expandFloatTest(RewriterBase &rewriter, Operation *op) {
  using Predicate = arith::CmpFPredicate;
  ImplicitLocOpBuilder builder(op->getLoc(), rewriter);
  Value size = math::AbsFOp::create(builder, op->getOperand(0));
  const llvm::fltSemantics &semantics =
      cast<FloatType>(getElementTypeOrSelf(size)).getFloatSemantics();
  auto compare = [&](Predicate predicate, const APFloat &bound) -> Value {
    Value limit = arith::ConstantOp::create(
        builder, builder.getFloatAttr(getElementTypeOrSelf(size), bound));
    if (isa<TensorType>(size.getType()))
      limit = tensor::SplatOp::create(
          builder, limit, tensor::getMixedSizes(builder, op->getLoc(), size));
    return arith::CmpFOp::create(builder, predicate, size, limit);
  };
  bool wantsNormal = isa<math::IsNormalOp>(op);
  Value result = compare(wantsNormal ? Predicate::OLT : Predicate::OEQ,
                         APFloat::getInf(semantics));
  if (wantsNormal)
    result = arith::AndIOp::create(
        builder, result,
        compare(Predicate::OGE, APFloat::getSmallestNormalized(semantics)));
  inheritPool(result.getDefiningOp(), getPool(op));
  rewriter.replaceOp(op, result);
}

/// MLIR 22's own expansion swaps the bounds.
static void expandClamp(RewriterBase &rewriter, math::ClampFOp op) {
  Value capped = arith::MinimumFOp::create(rewriter, op.getLoc(), op.getValue(),
                                           op.getMax());
  auto result =
      arith::MaximumFOp::create(rewriter, op.getLoc(), capped, op.getMin());
  inheritPool(result, getPool(op));
  rewriter.replaceOp(op, result);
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
          rewriter.replaceOp(op, ExtentBuilder(rewriter, op->getLoc())
                                     .createPlaceholder(poison.getType()));
        })
        .Case([&](bufferization::AllocTensorOp fresh) {
          if (fresh.getCopy())
            return rewriter.replaceOp(op, fresh.getCopy());
          rewriter.replaceOpWithNewOp<tensor::EmptyOp>(op, fresh.getType(),
                                                       fresh.getDynamicSizes());
        })
        .Case([&](bufferization::MaterializeInDestinationOp hint) {
          rewriter.replaceOp(op, hint.getSource());
        })
        .Case([&](tensor::DimOp dim) {
          int64_t extent = getShape(dim.getSource())[*dim.getConstantIndex()];
          if (ShapedType::isStatic(extent))
            rewriter.replaceOpWithNewOp<arith::ConstantIndexOp>(op, extent);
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
        .Case<math::IsInfOp, math::IsNormalOp>(
            [&](Operation *) { expandFloatTest(rewriter, op); })
        .Case([&](math::ClampFOp clamp) { expandClamp(rewriter, clamp); })
        .Case([&](scf::ExecuteRegionOp region) {
          inlineRegion(rewriter, region);
        })
        .Case([&](scf::ForallOp loop) { serialize(rewriter, loop); });
  });
  return result;
}
