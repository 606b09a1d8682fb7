//===- Passes.h - The compiler's passes -------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_PASSES_H
#define MONOGRAPH_TRANSFORMS_PASSES_H

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/Pass.h"

namespace monograph {

enum class CondLowering {
  Auto,
  Native,
  Paired,
  Resident,
  Cluster,
  Grid,
  Graph
};

/// Returns true if branches and loops may take any form that is fast.
inline bool isChosenByCost(CondLowering cond) {
  return cond != CondLowering::Native && cond != CondLowering::Paired;
}

/// Returns the spellings of CondLowering, for command-line options.
inline llvm::cl::ValuesClass getCondLoweringValues() {
  return llvm::cl::values(
      clEnumValN(CondLowering::Auto, "auto", "Whatever is fastest"),
      clEnumValN(CondLowering::Native, "native",
                 "An IF/ELSE, SWITCH or WHILE node for each"),
      clEnumValN(CondLowering::Paired, "paired", "An IF node for each arm"),
      clEnumValN(CondLowering::Resident, "resident",
                 "As auto, but every loop that can be is resident"),
      clEnumValN(CondLowering::Cluster, "cluster",
                 "As resident, but in a cluster of blocks"),
      clEnumValN(CondLowering::Grid, "grid",
                 "As resident, but across the grid"),
      clEnumValN(CondLowering::Graph, "graph",
                 "As auto, but no loop is resident"));
}

/// The base of the passes that would be wrong about a `?` extent.
class StaticShapePass : public mlir::OperationPass<mlir::ModuleOp> {
protected:
  using OperationPass::canScheduleOn;
  using OperationPass::OperationPass;

  bool canScheduleOn(mlir::Operation *op) const final;
};

#define GEN_PASS_DECL
#include "monograph/Transforms/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "monograph/Transforms/Passes.h.inc"

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_PASSES_H
