//===- StaticShapePass.cpp - Passes that need static shapes ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Passes.h"

using namespace mlir;
using namespace monograph;

bool StaticShapePass::canScheduleOn(Operation *op) const {
  if (!holdsVaryingShapes(op))
    return OperationPass::canScheduleOn(*op->getRegisteredInfo());
  emitError(op->getLoc())
      << "'" << getArgument()
      << "' needs static shapes; first run 'mg-bound-shapes'";
  return false;
}
