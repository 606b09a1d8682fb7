//===- Prerequisites.h - What the graph passes need -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_PREREQUISITES_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_PREREQUISITES_H

#include "monograph/Transforms/Levels.h"

namespace monograph {

/// Returns the passes up to `level` if `module` is still on tensors,
/// and otherwise no passes. They let a late pass be used alone.
mlir::OpPassManager getPassesForTensors(mlir::ModuleOp module, Level level,
                                        CondLowering cond = CondLowering::Auto);

/// Reports an error and fails unless `function` holds only mg ops on buffers.
llvm::LogicalResult expectBuffers(mlir::func::FuncOp function);

/// The same, and its branches and loops must be nodes.
llvm::LogicalResult expectNodes(mlir::func::FuncOp function);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_PREREQUISITES_H
