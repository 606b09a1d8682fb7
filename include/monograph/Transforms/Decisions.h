//===- Decisions.h - How control flow was lowered ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_DECISIONS_H
#define MONOGRAPH_TRANSFORMS_DECISIONS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph {

/// Returns what the report says about a branch or loop.
mlir::Attribute describeDecision(mlir::Operation *construct,
                                 llvm::StringRef lowering,
                                 llvm::StringRef reason);

/// Appends to the decisions that `function` carries for the report.
void addDecisions(mlir::func::FuncOp function,
                  llvm::ArrayRef<mlir::Attribute> decisions);

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_DECISIONS_H
