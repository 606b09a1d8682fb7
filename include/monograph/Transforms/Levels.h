//===- Levels.h - The forms that a program takes ----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_LEVELS_H
#define MONOGRAPH_TRANSFORMS_LEVELS_H

#include "monograph/Transforms/Passes.h"

#include "mlir/IR/DialectInterface.h"
#include "mlir/Pass/PassManager.h"

namespace monograph {

/// The forms that a program takes on its way to an artifact, in order.
enum class Level {
  Input,
  Pooled,
  Staged,
  Fused,
  Buffered,
  Graph,
  Planned,
  Scheduled
};

/// How a late pass that is run alone gets the passes that come before it. The
/// layer that owns the pipeline attaches it to the dialect.
struct PipelineInterface : mlir::DialectInterface::Base<PipelineInterface> {
  explicit PipelineInterface(mlir::Dialect *dialect) : Base(dialect) {}

  virtual void addPasses(mlir::OpPassManager &passes, Level from, Level to,
                         CondLowering cond) const = 0;
};

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_LEVELS_H
