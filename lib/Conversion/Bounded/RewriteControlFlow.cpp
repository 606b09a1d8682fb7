//===- RewriteControlFlow.cpp - Branches and loops on varying tensors -----===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tensor passes in or out of a region in the layout of the op's result, after
// those of its sizes that the other side does not know.
//
//===----------------------------------------------------------------------===//

#include "Rewriter.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

static bool lacksValue(const Extent &extent) {
  return !extent.value && !extent.size.getConstant();
}

SmallVector<Value> Rewriter::send(ValueRange values, ArrayRef<Layout> layouts) {
  SmallVector<Value> sent;
  for (auto [value, layout] : llvm::zip_equal(values, layouts)) {
    if (!isVarying(value)) {
      sent.push_back(replacements.mapping.lookup(value));
      continue;
    }
    Stored stored = lookUp(value);
    Layout filled = layout;
    for (auto [extent, own] :
         llvm::zip_equal(filled.extents, stored.layout.extents))
      if (lacksValue(extent))
        extent.value = sent.emplace_back(getSize(own));
    sent.push_back(pad(stored, filled));
  }
  return sent;
}

void Rewriter::receive(ValueRange originals, ArrayRef<Layout> layouts,
                       ValueRange sent) {
  auto next = sent.begin();
  for (auto [original, layout] : llvm::zip_equal(originals, layouts)) {
    Layout filled = layout;
    for (auto [dim, extent] : llvm::enumerate(filled.extents)) {
      if (lacksValue(extent))
        extent.value = *next++;
      extent.size = analysis.getExtents(original)[dim];
    }
    define(original, {*next++, filled});
  }
}

SmallVector<Layout> Rewriter::getLayouts(ValueRange results) {
  return llvm::map_to_vector(results, [&](Value result) {
    return isVarying(result) ? getLayout(analysis.getExtents(result))
                             : Layout();
  });
}

void Rewriter::rewriteBranch(Operation *op) {
  SmallVector<Layout> layouts = getLayouts(op->getResults());
  OperationState state(op->getLoc(), op->getName());
  state.addOperands(replacements.mapping.lookup(op->getOperand(0)));
  state.addAttributes(op->getAttrs());
  for (Region &arm : op->getRegions()) {
    Region *copy = state.addRegion();
    if (arm.empty())
      continue;
    OpBuilder::InsertionGuard guard(builder);
    builder.createBlock(copy);
    rewrite(arm.front());
    Operation &yield = arm.front().back();
    SmallVector<Value> sent = send(yield.getOperands(), layouts);
    YieldOp::create(builder, yield.getLoc(), sent);
    state.types = llvm::to_vector<4>(ValueRange(sent).getTypes());
  }
  receive(op->getResults(), layouts, builder.create(state)->getResults());
}

void Rewriter::rewrite(WhileOp op) {
  SmallVector<Layout> layouts = getLayouts(op.getResults());
  for (auto [layout, init] : llvm::zip_equal(layouts, op.getInits()))
    for (auto [dim, extent] : llvm::enumerate(layout.extents))
      if (Extent first = lookUp(init).layout.extents[dim];
          first.size == extent.size)
        extent.value = first.value;

  SmallVector<Value> inits = send(op.getInits(), layouts);
  auto loop = WhileOp::create(
      builder, op.getLoc(), ValueRange(inits).getTypes(),
      replacements.mapping.lookup(op.getPredicate()), inits, op.getBounded());
  Block *body =
      builder.createBlock(&loop.getRegion(), {}, loop.getResultTypes(),
                          SmallVector(inits.size(), op.getLoc()));
  receive(op.getBody()->getArguments(), layouts, body->getArguments());
  rewrite(*op.getBody());
  SmallVector<Value> next = send(op.getNextCarries(), layouts);
  next.insert(next.begin(), replacements.mapping.lookup(op.getNextPredicate()));
  YieldOp::create(builder, op.getBody()->back().getLoc(), next);
  builder.setInsertionPointAfter(loop);
  receive(op.getResults(), layouts, loop.getResults());
}
