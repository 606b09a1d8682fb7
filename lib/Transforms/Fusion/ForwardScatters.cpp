//===- ForwardScatters.cpp - Read around a pending update -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stage that reads the result of a scatter has to be in a later kernel. If
// the scatter replaces one slice, as the update of a cache does, the stage can
// instead choose between the new slice and the old tensor. The scatter is then
// off the critical path, and moves down to where its result is really needed.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_FORWARDSCATTERS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// Each read gains a select, which only a small update is worth.
constexpr int64_t minTensorToSliceRatio = 8;
constexpr size_t maxReaders = 4;

/// For each dimension of the destination, returns the dimension of the domain
/// that runs along all of it, if any. Fails unless every one does somewhere.
static std::optional<SmallVector<std::optional<unsigned>>>
matchSlice(ScatterOp scatter) {
  ArrayRef<int64_t> domain = scatter.getShape();
  SmallVector<std::optional<unsigned>> dims;
  for (auto [place, extent] :
       llvm::zip_equal(StageOp(scatter).getYieldedValues().drop_front(),
                       scatter.getType().getShape())) {
    auto index = place.getDefiningOp<IndexOp>();
    auto dim = dyn_cast_if_present<AffineDimExpr>(
        index ? index.getMap().getResult(0) : AffineExpr());
    bool isWhole = dim && domain[dim.getPosition()] == extent &&
                   !llvm::is_contained(dims, dim.getPosition());
    dims.push_back(isWhole ? std::optional(dim.getPosition()) : std::nullopt);
  }
  for (auto [dim, extent] : llvm::enumerate(domain))
    if (extent != 1 && !llvm::is_contained(dims, dim))
      return std::nullopt;
  return dims;
}

/// Returns the first op in the scatter's block that needs its result in memory.
static Operation *findFirstNeed(ScatterOp scatter) {
  Block *block = scatter->getBlock();
  Operation *first = block->getTerminator();
  for (Operation *user : scatter->getUsers()) {
    Operation *outer = block->findAncestorOpInBlock(*user);
    if (!(isa<LoadOp>(user) && isa<ReduceOp, MapOp>(outer)) &&
        outer->isBeforeInBlock(first))
      first = outer;
  }
  return first;
}

static void forward(ScatterOp scatter) {
  Readers readers = getReaders(scatter);
  Value old = scatter.getDestination();
  if (readers.empty() || readers.size() > maxReaders ||
      !isStraightLine(scatter) || getNumPoints(scatter) == 0 ||
      getNumPoints(scatter) * minTensorToSliceRatio > getNumElements(old) ||
      scatter.getAccumulate())
    return;
  auto dims = matchSlice(scatter);
  Operation *need = findFirstNeed(scatter);
  if (!dims || llvm::any_of(readers.keys(), [&](Operation *reader) {
        return reader->getBlock() != need->getBlock() ||
               !reader->isBeforeInBlock(need);
      }))
    return;

  OpBuilder builder(scatter);
  StageBuilder values(builder, scatter.getLoc(), scatter.getShape());
  MapOp slice =
      values.buildMap(values.evaluate(scatter, values.getDims()).front());
  setPool(slice, getPool(scatter));

  for (Operation *reader : readers.keys())
    rebuildStage(cast<StageOp>(reader), [&](StageBuilder &body, Value tensor,
                                            StageBuilder::Point place) {
      if (tensor != scatter.getResult())
        return Value();
      SmallVector<AffineExpr> point(scatter.getShape().size(),
                                    builder.getAffineConstantExpr(0));
      for (auto [dim, index] : llvm::zip_equal(*dims, place))
        if (dim)
          point[*dim] = index;
      Value isNew = body.constant(builder.getBoolAttr(true));
      SmallVector<Value> yielded = body.evaluate(scatter, point);
      for (auto [dim, index, written] :
           llvm::zip_equal(*dims, place, llvm::drop_begin(yielded)))
        if (!dim)
          isNew = body.create<arith::AndIOp>(
              body.create<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                         body.index(index), written),
              isNew);
      return body.create<arith::SelectOp>(
          isNew, body.load(slice.getResult(0), point), body.load(old, place));
    });

  StageBuilder update(builder, scatter.getLoc(), scatter.getShape());
  SmallVector<Value> yielded = update.evaluate(scatter, update.getDims());
  yielded.front() = update.load(slice.getResult(0), update.getDims());
  update.replaceBody(scatter, yielded);
  scatter->moveBefore(need);
}

namespace {
struct ForwardScattersPass
    : monograph::impl::ForwardScattersBase<ForwardScattersPass> {
  void runOnOperation() override {
    for (StageOp stage : collectStages(getOperation()))
      if (auto scatter = dyn_cast<ScatterOp>(*stage))
        forward(scatter);
  }
};
} // namespace
