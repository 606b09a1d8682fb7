//===- ChannelsLast.cpp - Carries a layout through stages -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Inlining views then cancels each transposition against the next, and leaves
// only those where a tensor enters or leaves the network.
//
//===----------------------------------------------------------------------===//

#include "ChannelsLast.h"

#include "Rewriting.h"

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

Value ChannelsLast::buildView(Expander &expander, Value tensor) {
  auto dims = llvm::to_vector(llvm::seq<int64_t>(getShape(tensor).size()));
  Value view = expander.transpose(tensor, putChannelsSecond<int64_t>(dims));
  views.insert(view);
  return view;
}

bool ChannelsLast::shouldFollow(StageOp stage) const {
  // An upsampling still reads a good part of what it writes.
  constexpr int64_t mostGrowth = 64;
  size_t rank = getOutputShape(stage).size();
  if (isa<ScatterOp>(*stage) || stage->getNumResults() != 1 || rank < 3 ||
      !isStraightLine(stage))
    return false;
  return llvm::any_of(getLoads(stage), [&](LoadOp load) {
    if (!views.contains(load.getTensor()) ||
        getNumElements(load.getTensor()) * mostGrowth < getNumOutputs(stage))
      return false;
    AffineExpr channel = load.getMap().getResult(1);
    return llvm::all_of(llvm::seq(rank), [&](size_t dim) {
      return channel.isFunctionOfDim(dim) == (dim == 1);
    });
  });
}

void ChannelsLast::carryThrough(Operation *root) {
  if (views.empty())
    return;
  for (StageOp stage : collectStages(root)) {
    if (!shouldFollow(stage))
      continue;
    Expander expander(stage);
    SmallVector<int64_t> shape =
        putChannelsLast<int64_t>(getOutputShape(stage));
    auto body = [&](StageBuilder &builder, Point point) {
      SmallVector<AffineExpr> old =
          putChannelsSecond(point.take_front(shape.size()));
      llvm::append_range(old, point.drop_front(shape.size()));
      return builder.evaluate(stage, old).front();
    };
    auto reduce = dyn_cast<ReduceOp>(*stage);
    Value moved = reduce ? expander.reduce(reduce.getCombiner(), shape,
                                           reduce.getExtents(), body)
                         : expander.map(shape, body);
    stage->getResult(0).replaceAllUsesWith(buildView(expander, moved));
    views.erase(stage->getResult(0));
    stage.erase();
  }
}
