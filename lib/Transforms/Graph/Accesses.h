//===- Accesses.h - What nodes read and write -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_ACCESSES_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_ACCESSES_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// Bytes that are too few to matter to the peak of memory.
inline constexpr int64_t smallBytes = int64_t{64} * 1024;

/// Returns the bytes that a pass may add to the peak of memory to save time.
int64_t getAllowance(mlir::ModuleOp module);

/// A launch's operands become the parameters of one kernel, which CUDA limits.
inline constexpr unsigned maxLaunchOperands = 256;
/// Leaves room for signals.
inline constexpr unsigned maxRunOperands = maxLaunchOperands * 3 / 4;

/// Identifies a buffer, a handle or the record of faults.
using ResourceId = const void *;

/// All the buffers of one global are the same resource.
ResourceId getResourceId(mlir::Value value);

inline ResourceId getFaultRecord() { return FaultResource::get(); }

struct Access {
  ResourceId resource;
  /// Null for the record of faults.
  mlir::Value value;
  bool isWrite;
};

/// Returns one access for each resource that `op`, or an op in it, touches.
llvm::SmallVector<Access> getAccesses(mlir::Operation *op);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_ACCESSES_H
