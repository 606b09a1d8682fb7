//===- Aliasing.h - Results that can share an operand's bytes ---*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_ANALYSIS_MEMORY_ALIASING_H
#define MONOGRAPH_LIB_ANALYSIS_MEMORY_ALIASING_H

#include "mlir/IR/SymbolTable.h"

namespace monograph {

/// Returns the tensor or buffer that `result` is a view of, if it is a view.
mlir::Value getViewSource(mlir::OpResult result);

/// Returns the operand that `result` updates, if its op can work in place.
mlir::OpOperand *getDestination(mlir::OpResult result,
                                mlir::SymbolTableCollection &symbols);

/// Returns true if the op reads each element of `source` only to make the same
/// element of `destination`, so that the two may be one tensor.
bool isReadInStep(mlir::OpOperand &source, mlir::OpOperand &destination);

} // namespace monograph

#endif // MONOGRAPH_LIB_ANALYSIS_MEMORY_ALIASING_H
