//===- Nodes.h - Builds the plainest nodes and buffers ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_NODES_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_NODES_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// Creates a launch that holds nothing.
inline LaunchOp createLaunch(mlir::OpBuilder &builder,
                             mlir::Location location) {
  auto launch =
      LaunchOp::create(builder, location, builder.getType<TokenType>(),
                       /*guard=*/nullptr, /*after=*/mlir::ValueRange());
  LaunchOp::ensureTerminator(launch.getRegion(), builder, location);
  return launch;
}

/// Returns `op` if it is a launch of nothing but runs, which nothing refers to.
inline LaunchOp getPlainLaunch(mlir::Operation &op) {
  auto launch = llvm::dyn_cast<LaunchOp>(op);
  if (!launch || op.getNumOperands() != 0 || !op.use_empty() ||
      !llvm::all_of(launch.getBody()->without_terminator(),
                    llvm::IsaPred<RunOp>))
    return nullptr;
  return launch;
}

/// Returns true if `run` copies its one input to its one output.
inline bool isCopy(RunOp run) {
  return run.getCopy() && run.getInputs().size() == 1 &&
         run.getOutputs().size() == 1;
}

inline mlir::Value createHandle(mlir::Operation *before,
                                mlir::Location location) {
  mlir::OpBuilder builder(before);
  return HandleOp::create(builder, location, builder.getType<HandleType>());
}

/// Allocates one integer.
inline mlir::Value createScalar(mlir::Operation *before,
                                mlir::Location location, unsigned width) {
  mlir::OpBuilder builder(before);
  return AllocOp::create(
      builder, location,
      mlir::MemRefType::get({}, builder.getIntegerType(width)),
      /*pool=*/nullptr, /*offset=*/nullptr);
}

/// Allocates what a signal can set.
inline mlir::Value createFlag(mlir::Operation *before,
                              mlir::Location location) {
  return createScalar(before, location, 32);
}

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_NODES_H
