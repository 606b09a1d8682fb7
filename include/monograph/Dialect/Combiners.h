//===- Combiners.h - What the combiners compute -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_COMBINERS_H
#define MONOGRAPH_DIALECT_COMBINERS_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// Returns what `combiner` makes of two elements.
mlir::Value createCombination(mlir::OpBuilder &builder, mlir::Location location,
                              Combiner combiner, mlir::Value a, mlir::Value b);

} // namespace monograph

#endif // MONOGRAPH_DIALECT_COMBINERS_H
