//===- BodyEmitter.h - The scalar code of one point -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_BODYEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_BODYEMITTER_H

#include "Faults.h"
#include "Indexer.h"
#include "Machine.h"
#include "monograph/Analysis/Fingerprint.h"
#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

namespace monograph {

/// Emits the bodies of a kernel's stages, one point at a time. What the points
/// of a thread have in common is emitted once.
class BodyEmitter {
public:
  BodyEmitter(Machine &machine, Indexer &indexer, FaultEmitter &faults)
      : machine(machine), builder(machine.builder), indexer(indexer),
        faults(faults) {}

  /// A point of a stage's domain, as one of the lanes of `indices`.
  struct Point {
    llvm::ArrayRef<mlir::AffineExpr> indices;
    int64_t numLanes, lane;
    /// Which of the block's outputs it is, in a map or a scatter.
    mlir::AffineExpr output = {};
  };

  /// Emits the body of `stage`, and returns the mapping of its values.
  mlir::IRMapping evaluate(StageOp stage, const Point &point);
  /// Emits one value of a body that has no control flow.
  mlir::Value evaluateValue(mlir::Value value, const Point &point);
  /// Returns the expression for a value of type index in a body.
  mlir::AffineExpr getIndex(mlir::Value value, const mlir::IRMapping &mapping,
                            const Point &point);

  /// Where each tensor is: in memory, or its one element in a register.
  llvm::DenseMap<mlir::Value, Storage> storage;
  llvm::DenseMap<mlir::Value, mlir::Value> scalars;

private:
  mlir::AffineExpr substitute(mlir::AffineExpr expr, mlir::ValueRange symbols,
                              const mlir::IRMapping &mapping,
                              const Point &point);
  void emitOp(mlir::Operation &op, mlir::IRMapping &mapping,
              const Point &point);
  mlir::Value emitRead(LoadOp load, const mlir::IRMapping &mapping,
                       const Point &point);
  llvm::SmallVector<mlir::Value>
  emitArithmetic(mlir::Operation &op, llvm::SmallVector<mlir::Value> operands);
  mlir::Value emitSelect(mlir::Value condition, mlir::Value a, mlir::Value b);
  void emitControlFlow(mlir::Operation &op, mlir::IRMapping &mapping,
                       const Point &point);
  /// Starts counting the trips of a loop. The result takes whether the loop
  /// wants another trip, and returns whether it gets one.
  std::function<mlir::Value(mlir::Value)> watchLoop(mlir::Location location);

  Machine &machine;
  KernelBuilder &builder;
  Indexer &indexer;
  FaultEmitter &faults;
  ValueCache<Fingerprint> computed;

  ValueCache<std::tuple<mlir::Value, mlir::Value, mlir::Value>> chosen;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_BODYEMITTER_H
