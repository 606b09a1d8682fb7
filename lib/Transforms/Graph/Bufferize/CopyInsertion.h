//===- CopyInsertion.h - Copies wherever one may be needed ------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_COPYINSERTION_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_COPYINSERTION_H

#include "KernelAliasing.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph {

/// Memory that exists outside a call: an argument, a result or a global.
struct FixedBuffer {
  /// The tensor that it holds when the call starts, if that is used.
  mlir::Value initial;
  /// The tensor that it must hold when the call ends, if it is written.
  mlir::Value final;
};

/// What coalescing must do, and may do.
struct CopyPlan {
  /// Tensors that must share a buffer. They are never live at once.
  llvm::SmallVector<std::pair<mlir::Value, mlir::Value>> ties;
  /// The copies that are worth removing, the most worthwhile first.
  llvm::SmallVector<CopyOp> candidates;
};

/// Inserts so many copies that the ties cannot conflict. The function must
/// return the final tensors of `fixed`, in order, which are then updated.
CopyPlan insertCopies(mlir::func::FuncOp function,
                      llvm::MutableArrayRef<FixedBuffer> fixed,
                      const KernelAliasing &aliasing);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_COPYINSERTION_H
