//===- Rewriting.cpp - Shared by the fusion passes ------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"

#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;

void monograph::rebuildStage(
    StageOp stage,
    function_ref<Value(StageBuilder &, Value, StageBuilder::Point)> hook) {
  OpBuilder builder(stage);
  StageBuilder body(builder, stage.getLoc(), stage.getDomain());
  if (hook)
    body.setLoadHook([&](Value tensor, StageBuilder::Point point) {
      return hook(body, tensor, point);
    });
  body.replaceBody(stage, body.evaluate(stage, body.getDims()));
}

bool monograph::eraseIfDead(Operation *op) {
  SmallVector<Operation *> reshapes;
  llvm::copy_if(op->getUsers(), std::back_inserter(reshapes),
                llvm::IsaPred<ReshapeOp>);
  llvm::for_each(reshapes, eraseIfDead);
  if (!isOpTriviallyDead(op))
    return false;
  op->erase();
  return true;
}

SmallVector<StageOp> monograph::collectStages(Operation *root) {
  SmallVector<StageOp> stages;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto stage = dyn_cast<StageOp>(op))
      stages.push_back(stage);
    return isa<StageOp, KernelOp>(op) ? WalkResult::skip()
                                      : WalkResult::advance();
  });
  return stages;
}

Readers monograph::getReaders(Operation *op) {
  Readers readers;
  for (Operation *user : op->getUsers())
    if (auto load = dyn_cast<LoadOp>(user))
      readers[load->getParentOfType<StageOp>()].push_back(load);
  return readers;
}

MapOp monograph::getFollower(Operation *reader, Operation *producer) {
  auto map = dyn_cast<MapOp>(reader);
  bool follows = map && map.getNumResults() == 1 && isStraightLine(map) &&
                 map->getBlock() == producer->getBlock() &&
                 getPool(map) == getPool(producer) &&
                 getNumOutputs(map) == getNumElements(producer->getResult(0));
  return follows ? map : MapOp();
}
