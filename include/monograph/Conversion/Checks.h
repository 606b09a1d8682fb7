//===- Checks.h - What can be compiled --------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_CONVERSION_CHECKS_H
#define MONOGRAPH_CONVERSION_CHECKS_H

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

namespace monograph::conversion {

/// Returns true if a stage can hold `op`, leaving aside what is in its regions.
bool isScalarOp(mlir::Operation *op);

/// Reports a scalar or tensor type that is unsupported or over the limit.
mlir::LogicalResult checkType(mlir::Location location, mlir::Type type,
                              bool allowsVarying = false);

/// Says what to write in place of an unsupported op of a dialect.
llvm::StringRef getAlternativeToDialect(llvm::StringRef name);

/// Reports a domain that is over the limit.
mlir::LogicalResult checkDomain(mlir::Operation *op,
                                llvm::ArrayRef<int64_t> domain);

/// Reports a global whose type or value is unsupported.
mlir::LogicalResult checkGlobal(mlir::ml_program::GlobalOp global);

} // namespace monograph::conversion

#endif // MONOGRAPH_CONVERSION_CHECKS_H
