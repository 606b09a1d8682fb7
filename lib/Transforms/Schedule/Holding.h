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

/// Gives the shared memory from `begin` up to `end` to the buffers that gain
/// the most from it, unless `node` holds some already.
void holdBuffers(ResidentOp node, int64_t begin, int64_t end);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_SCHEDULE_HOLDING_H
