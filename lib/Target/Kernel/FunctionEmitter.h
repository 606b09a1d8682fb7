//===- FunctionEmitter.h - The function of a kernel node --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_FUNCTIONEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_FUNCTIONEMITTER_H

#include "Indexer.h"
#include "KernelGenerator.h"
#include "Machine.h"

namespace monograph {

KernelFunction emitLaunch(KernelGenerator &generator, LaunchOp launch,
                          const KernelCall &call);
KernelFunction emitResident(KernelGenerator &generator, ResidentOp node);

/// What the emitters of launches and of resident nodes have in common.
class FunctionEmitter {
protected:
  explicit FunctionEmitter(KernelGenerator &generator);

  /// Returns the kernel of `run`, and notes in `function` what it needs.
  KernelOp include(RunOp run);
  /// Starts the function, which is named after `location`.
  void start(mlir::Location location, mlir::ValueRange buffers,
             mlir::ValueRange handles);
  Storage getStorage(mlir::Value buffer) const;
  llvm::SmallVector<Storage> getStorage(mlir::ValueRange buffers) const;
  /// Returns the i32 that `signal` sends if its source holds `value`.
  mlir::Value emitSignalValue(SignalOp signal, mlir::Value value);

  KernelBuilder builder;
  KernelFunction function;
  std::unique_ptr<Machine> machine;
  std::unique_ptr<FaultEmitter> faults;
  /// The address of each buffer, and each handle.
  llvm::DenseMap<mlir::Value, mlir::Value> places;

private:
  KernelGenerator &generator;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_FUNCTIONEMITTER_H
