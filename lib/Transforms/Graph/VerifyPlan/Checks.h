//===- Checks.h - The parts of the plan's checker ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_VERIFYPLAN_CHECKS_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_VERIFYPLAN_CHECKS_H

#include "monograph/Dialect/Ops.h"

namespace monograph::checker {

/// Bytes of an arena, or all of an argument, a global or a handle.
struct Place {
  const void *space;
  int64_t begin, end;

  bool overlaps(const Place &other) const {
    return space == other.space &&
           std::max(begin, other.begin) < std::min(end, other.end);
  }
};

struct Touch {
  mlir::Value value;
  Place place;
  bool reads, writes;
  /// A run, a signal or a node.
  mlir::Operation *op;

  bool conflictsWith(const Touch &other) const {
    return (writes || other.writes) && place.overlaps(other.place);
  }
};

using Touches = llvm::SmallVector<Touch, 0>;

/// Returns the touches of `root` and of all that is in it, in order.
Touches getTouches(mlir::Operation *root);

Place getPlace(mlir::Value value);

/// Verifies that no two of `nodes`, which are all that a block holds, race, and
/// that none reads early what may still be written.
llvm::LogicalResult verifyEdges(llvm::ArrayRef<NodeOp> nodes,
                                llvm::ArrayRef<Touches> touches);

/// Verifies that the parts of one launch or library call do not race.
llvm::LogicalResult verifyParts(llvm::ArrayRef<Touch> touches);

/// Verifies that `node` may copy back all that it holds, given its `touches`.
llvm::LogicalResult verifyCopiesBack(ResidentOp node,
                                     llvm::ArrayRef<Touch> touches);

/// Verifies the threads and the shared memory of a scheduled resident node.
llvm::LogicalResult verifySchedule(ResidentOp node,
                                   const mlir::SymbolTable &symbols,
                                   const Target &target);

/// Verifies that the blocks of a scheduled resident node do not race, and that
/// each finds in its own shared memory what it needs of the buffers held there.
llvm::LogicalResult verifyExchanges(ResidentOp node,
                                    const mlir::SymbolTable &symbols);

/// Verifies the schedules of the kernels that a scheduled module runs.
llvm::LogicalResult verifyKernels(mlir::ModuleOp module);

} // namespace monograph::checker

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_VERIFYPLAN_CHECKS_H
