//===- Gelu.h - Finds a GELU however it is spelled --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_FUSION_GELU_H
#define MONOGRAPH_LIB_TRANSFORMS_FUSION_GELU_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// If all that reads `input` goes to make its GELU in the approximation by
/// tanh, returns those maps in order. The last gives the result.
llvm::SmallVector<MapOp> matchTanhGelu(mlir::Value input);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_FUSION_GELU_H
