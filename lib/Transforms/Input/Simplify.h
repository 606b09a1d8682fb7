//===- Simplify.h - The steps of mg-simplify --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_INPUT_SIMPLIFY_H
#define MONOGRAPH_LIB_TRANSFORMS_INPUT_SIMPLIFY_H

#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph::simplify {

/// Returns the arm of a branch that a constant selects, or null.
mlir::Region *getConstantArm(mlir::Operation *branch);

/// Redirects the uses of each result that is known without taking the branch,
/// or that repeats another.
void forwardResults(mlir::Operation *branch);

/// Computes cheap one-element results before the branch, and selects among
/// them.
void convertToSelects(CondOp branch);

/// Redirects the uses of each carry that never changes or that repeats another.
/// Returns true if the body changed.
bool forwardCarries(WhileOp loop);

/// Moves before the loop what is worth doing only once. Returns true if any op
/// moved.
bool hoistInvariants(WhileOp loop);

/// If `outer` puts back a view of its destination that another scatter updated,
/// replaces it with that update alone. Returns the scatter that is left.
ScatterOp mergeNestedUpdate(ScatterOp outer);

/// Erases the ops, results and carries that nothing depends on. Returns true if
/// a stage lost results, which may leave more to erase.
bool removeDeadCode(mlir::func::FuncOp function);

} // namespace monograph::simplify

#endif // MONOGRAPH_LIB_TRANSFORMS_INPUT_SIMPLIFY_H
