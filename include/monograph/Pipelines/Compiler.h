//===- Compiler.h - From a file to an artifact ------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PIPELINES_COMPILER_H
#define MONOGRAPH_PIPELINES_COMPILER_H

#include "monograph/Pipelines/Pipelines.h"
#include "monograph/Target/Translate.h"

#include "mlir/Support/Timing.h"

namespace monograph {

struct CompileOptions {
  /// Paths, or "-" for the standard streams.
  std::string input, output;
  /// Where to write the report: as a page if the name ends in .html.
  std::vector<std::string> reports;
  /// If unset, it is the module's own target, or else the CPU.
  std::optional<SetTargetOptions> target;
  CondLowering cond = CondLowering::Auto;
  /// The level that the input is at.
  Level from = Level::Input;
  /// If set, the output is the MLIR at this level.
  std::optional<Level> to;
  OutputKind kind = OutputKind::Artifact;
  bool allowsOutsideOps = true;
  bool showsProgress = false;
  /// If set, it times each pass and phase.
  mlir::TimingManager *timing = nullptr;
  /// Called with each pass manager before it runs.
  std::function<mlir::LogicalResult(mlir::PassManager &)> configure;
};

/// Compiles a file, and prints any diagnostics to standard error. Each output
/// file is replaced as a whole or not at all. A syntax error ends the process
/// with status 1.
mlir::LogicalResult compile(const CompileOptions &options);

} // namespace monograph

#endif // MONOGRAPH_PIPELINES_COMPILER_H
