//===- monograph-opt.cpp - Runs passes on MLIR ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Pipelines/Pipelines.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  monograph::registerDialects(registry);
  monograph::registerPassesAndPipelines();
  mlir::registerCanonicalizer();
  mlir::registerCSE();
  mlir::registerSymbolDCE();
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv, "Runs Monograph's passes on MLIR\n", registry));
}
