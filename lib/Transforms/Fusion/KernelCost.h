//===- KernelCost.h - Whether stages can share a kernel ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_FUSION_KERNELCOST_H
#define MONOGRAPH_LIB_TRANSFORMS_FUSION_KERNELCOST_H

#include "monograph/Dialect/Ops.h"

#include "llvm/ADT/DenseSet.h"

namespace monograph {

/// A way to run some stages as one kernel. See mg.kernel.
struct KernelPlan {
  /// In program order.
  llvm::SmallVector<StageOp> stages;
  llvm::SmallDenseSet<mlir::Operation *, 4> replicated;
  int64_t rows = 1;
  /// The predicted time in microseconds, or infinity if it cannot run.
  double time = 0;
};

/// Predicts the time of kernels. It remembers what it learns about each stage,
/// so stages must not change while it is in use.
class KernelCostModel {
public:
  explicit KernelCostModel(const Target &target) : target(target) {}

  /// Returns the plan for `stage` by itself.
  KernelPlan planAlone(StageOp stage);
  /// Returns the fastest plan for both, given that `consumer` comes second.
  KernelPlan planTogether(const KernelPlan &producer,
                          const KernelPlan &consumer);

private:
  struct Read {
    mlir::Value tensor;
    /// The most rows for which the read stays in its own row, if a stage makes
    /// the tensor.
    int64_t rows;
  };
  struct Facts {
    int64_t numOutputs;
    double work;
    bool wantsTiles;
    llvm::SmallVector<Read> reads;
  };

  const Facts &getFacts(StageOp stage);
  bool canScatterIn(const KernelPlan &plan);
  /// Sets the rows and the time of a plan.
  void complete(KernelPlan &plan);

  Target target;
  llvm::DenseMap<mlir::Operation *, std::unique_ptr<Facts>> facts;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_FUSION_KERNELCOST_H
