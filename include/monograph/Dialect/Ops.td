//===- Ops.td - All ops of the mg dialect ------------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_OPS_TD
#define MONOGRAPH_DIALECT_OPS_TD

include "monograph/Dialect/Callees.td"
include "monograph/Dialect/CompositeOps.td"
include "monograph/Dialect/ControlFlowOps.td"
include "monograph/Dialect/GraphOps.td"
include "monograph/Dialect/MemoryOps.td"
include "monograph/Dialect/StageOps.td"
include "monograph/Dialect/TensorOps.td"

#endif // MONOGRAPH_DIALECT_OPS_TD
