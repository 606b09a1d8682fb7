//===- KernelGenerator.h - The functions of a program -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_KERNELGENERATOR_H
#define MONOGRAPH_LIB_TARGET_KERNEL_KERNELGENERATOR_H

#include "Faults.h"
#include "monograph/Analysis/Fingerprint.h"
#include "monograph/Analysis/Schedule.h"

namespace monograph {

/// A function in the generated code, and how to launch it.
struct KernelFunction {
  std::string symbol;
  int64_t numBlocks = 0, numThreads = 0, sharedBytes = 0, mailBytes = 0;
  /// Unless this is a block, its blocks wait for each other.
  Scope scope = Scope::Block;
  bool takesStatus = false;
  /// It has a loop that ends when Status::stopped is set.
  bool hasLoop = false;
};

/// A function with the arguments of one launch.
struct KernelCall {
  unsigned function;
  llvm::SmallVector<mlir::Value> buffers, handles;
};

/// Generates a function for each kernel node, and one for launches that are
/// alike.
class KernelGenerator {
public:
  KernelGenerator(mlir::ModuleOp program, const Target &target);

  KernelCall generate(LaunchOp launch);
  KernelCall generate(ResidentOp node);

  llvm::ArrayRef<KernelFunction> getFunctions() const { return functions; }
  const FaultSites &getFaultSites() const { return faultSites; }
  /// Returns the functions, in the LLVM dialect mixed with arith, math and scf.
  mlir::ModuleOp getCode() { return *code; }

private:
  friend class FunctionEmitter;

  const Target &target;
  mlir::SymbolTable kernels;
  mlir::OwningOpRef<mlir::ModuleOp> code;
  llvm::SmallVector<KernelFunction> functions;
  llvm::DenseMap<Fingerprint, unsigned> numbers;
  FaultSites faultSites;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_KERNELGENERATOR_H
