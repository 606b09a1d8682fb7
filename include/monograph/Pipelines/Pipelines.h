//===- Pipelines.h - From the input level to the plan -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PIPELINES_PIPELINES_H
#define MONOGRAPH_PIPELINES_PIPELINES_H

#include "monograph/Transforms/Levels.h"

namespace monograph {

inline Level getNextLevel(Level level) {
  return static_cast<Level>(llvm::to_underlying(level) + 1);
}

llvm::StringRef getLevelName(Level level);

/// Returns the spellings of Level, for command-line options.
llvm::cl::ValuesClass getLevelValues();

/// Adds the passes that refuse a module which is not at `level`.
void addChecksFor(Level level, mlir::OpPassManager &passes);

/// Adds the passes that make `level` from the one before it.
void addPassesFor(Level level, mlir::OpPassManager &passes, CondLowering cond);

/// Registers every pass, and the `monograph-lower` pipeline.
void registerPassesAndPipelines();

/// Registers mg and the dialects that it takes as input.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace monograph

#endif // MONOGRAPH_PIPELINES_PIPELINES_H
