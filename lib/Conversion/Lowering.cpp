//===- Lowering.cpp - Replacing ops with simpler ones ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

Operation *conversion::replaceOp(Operation *op,
                                 function_ref<Values(OpBuilder &)> lower) {
  OpBuilder builder(op);
  Block *block = op->getBlock();
  Operation *previous = op->getPrevNode();
  auto getFirstNew = [&] {
    return previous ? previous->getNextNode() : &block->front();
  };
  op->replaceAllUsesWith(lower(builder));
  for (Operation *made = getFirstNew(); made != op; made = made->getNextNode())
    inheritPool(made, getPool(op));
  op->erase();
  return getFirstNew();
}

MapOp conversion::wrapInMap(OpBuilder &builder, Operation *op) {
  auto types = llvm::map_to_vector(op->getResultTypes(), [](Type type) -> Type {
    return RankedTensorType::get({}, type);
  });
  auto map = MapOp::create(builder, op->getLoc(), types, ArrayRef<int64_t>());
  auto body = OpBuilder::atBlockEnd(&map.getRegion().emplaceBlock());
  YieldOp::create(body, op->getLoc(), body.clone(*op)->getResults());
  return map;
}

Values conversion::lowerUpstreamOp(OpBuilder &builder, Operation *op) {
  if (isa<scf::SCFDialect>(op->getDialect()))
    return lowerControlFlow(builder, op);
  if (canLowerTensorOp(op))
    return {lowerTensorOp(builder, op)};
  if (isIndexingOp(op))
    return {lowerIndexing(builder, op)};
  if (canLowerLinalgOp(op))
    return lowerLinalgOp(builder, op);
  return lowerElementwise(builder, op);
}
