//===- Optimizer.h - The body of monograph-opt ------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PIPELINES_OPTIMIZER_H
#define MONOGRAPH_PIPELINES_OPTIMIZER_H

namespace monograph {

/// Parses the command line of `monograph-opt`, runs the passes that it names
/// and returns the exit status.
int runOptimizer(int argc, char **argv);

} // namespace monograph

#endif // MONOGRAPH_PIPELINES_OPTIMIZER_H
