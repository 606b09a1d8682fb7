//===- Prerequisites.cpp - What the graph passes need ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Prerequisites.h"

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

static bool areBuffers(TypeRange types) {
  return llvm::all_of(types, llvm::IsaPred<MemRefType, HandleType, TokenType>);
}

static bool isOnBuffers(func::FuncOp function) {
  return areBuffers(function.getArgumentTypes()) &&
         llvm::all_of(function.getOps(), [](Operation &op) {
           return areBuffers(op.getResultTypes());
         });
}

OpPassManager monograph::getPassesForTensors(ModuleOp module, Level level,
                                             CondLowering cond) {
  OpPassManager passes(ModuleOp::getOperationName());
  if (llvm::all_of(module.getOps<func::FuncOp>(), isOnBuffers))
    return passes;
  // In a tool that has no pipeline, the pass then refuses the tensors.
  if (auto *pipeline = getMonographDialect(module)
                           ->getRegisteredInterface<PipelineInterface>())
    pipeline->addPasses(
        passes, module.getOps<KernelOp>().empty() ? Level::Input : Level::Fused,
        level, cond);
  return passes;
}

LogicalResult monograph::expectBuffers(func::FuncOp function) {
  WalkResult result = function.getBody().walk<WalkOrder::PreOrder>(
      [](Operation *op) -> WalkResult {
        bool isKnown = isa_and_present<MonographDialect>(op->getDialect()) ||
                       isa<func::ReturnOp>(op);
        if (isKnown && areBuffers(op->getOperandTypes()) &&
            areBuffers(op->getResultTypes()) &&
            (!isa<CondOp, SwitchOp, WhileOp>(op) || op->getNumResults() == 0))
          return WalkResult::advance();
        return op->emitOpError("is not an mg op on buffers; write the program "
                               "on tensors, and run "
                               "'monograph-lower{to=buffered}'");
      });
  return failure(result.wasInterrupted());
}

LogicalResult monograph::expectNodes(func::FuncOp function) {
  if (failed(expectBuffers(function)))
    return failure();
  WalkResult result = function.walk([](Operation *op) -> WalkResult {
    if (isa<CondOp, SwitchOp, WhileOp>(op))
      return op->emitOpError("is not a node; first run 'mg-lower-cond'");
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}
