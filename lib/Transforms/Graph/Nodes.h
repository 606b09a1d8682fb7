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
