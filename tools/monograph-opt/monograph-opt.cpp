//===- monograph-opt.cpp - Runs passes on MLIR ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Pipelines/Optimizer.h"

int main(int argc, char **argv) { return monograph::runOptimizer(argc, argv); }
