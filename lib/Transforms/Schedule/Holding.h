//===- Holding.h - What a resident node keeps on chip -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_HOLDING_H
#define MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_HOLDING_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// Gives a node whose kernels are scheduled an `mg.hold` for each buffer that
/// it should keep in shared memory, unless it has some, and its exchanges. The
/// runs that write only what it then holds go last in their launches.
void placeOnChip(ResidentOp node, const mlir::SymbolTable &symbols,
                 const Target &target);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_HOLDING_H
