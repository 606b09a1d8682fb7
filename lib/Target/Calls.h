//===- Calls.h - Library work in the artifact -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_CALLS_H
#define MONOGRAPH_LIB_TARGET_CALLS_H

#include "monograph/Dialect/Ops.h"
#include "monograph/Program/Types.h"

namespace monograph {

/// Describes `call` in `operation`, given the number of each buffer.
mlir::LogicalResult
serializeCall(CallNode call,
              const llvm::DenseMap<mlir::Value, uint32_t> &numbers,
              fb::OperationUnion &operation);

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_CALLS_H
