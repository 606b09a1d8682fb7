//===- Atomics.h - Updates that threads may race in -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_ATOMICS_H
#define MONOGRAPH_LIB_TARGET_KERNEL_ATOMICS_H

#include "Machine.h"

namespace monograph {

/// Combines the element of `type` at `address` with `value`, in one step.
void emitAtomicUpdate(Machine &machine, Combiner combiner, mlir::Value address,
                      mlir::Value value, mlir::Type type);

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_ATOMICS_H
