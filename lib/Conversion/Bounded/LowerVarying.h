//===- LowerVarying.h - Stages with varying extents -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_LOWERVARYING_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_LOWERVARYING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph::bounded {

/// Leaves only mg ops to take or make the tensors of `function` that vary.
/// Outside stages, they are otherwise only measured by `tensor.dim`.
void lowerVarying(mlir::func::FuncOp function);

/// Inserts the checks of what the verifier of `op` cannot see behind a `?`.
void checkShapes(mlir::Operation *op);

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_LOWERVARYING_H
