//===- Machine.h - What differs between targets -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_MACHINE_H
#define MONOGRAPH_LIB_TARGET_KERNEL_MACHINE_H

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

namespace monograph {

/// Emits one kernel function: its shell, and the few operations in it that are
/// not the same on every target. KernelABI.h gives the calling convention.
class Machine {
public:
  enum class Argument { Address, Handle };

  /// Starts a function at `builder`, which is left in its body.
  static std::unique_ptr<Machine>
  createForCUDA(mlir::ImplicitLocOpBuilder &builder, const Target &target,
                llvm::StringRef name, llvm::ArrayRef<Argument> arguments,
                int64_t numThreads);
  static std::unique_ptr<Machine>
  createForHost(mlir::ImplicitLocOpBuilder &builder, const Target &target,
                llvm::StringRef name, size_t numArguments, int64_t numThreads);

  virtual ~Machine() = default;

  /// Says among how many blocks a multiprocessor's registers are shared.
  virtual void shareMultiprocessor(int64_t numBlocks) {}
  /// Synchronizes the threads of the block, and their memory accesses.
  virtual void emitBarrier() = 0;
  /// Does the same for all `numBlocks` of the function. A grid counts them in
  /// Status::arrivals, which is at the address `arrivals`.
  virtual void emitExchange(Scope scope, int64_t numBlocks,
                            mlir::Value arrivals) = 0;
  /// Returns what `address` in shared memory is in another block of a cluster.
  virtual mlir::Value emitPeerAddress(mlir::Value address,
                                      mlir::Value peer) = 0;
  /// Goes in a loop that waits for another block's store.
  virtual void emitPause() {}
  /// Returns the i32 `value` of the thread whose lane is ours xor `mask`.
  virtual mlir::Value emitShuffle(mlir::Value value, int64_t mask) = 0;
  /// Adds the product of a 16 by 16 and a 16 by 8 matrix of a 16-bit float
  /// `type` to f32 `sums`, in a warp. Each is laid out as for PTX's mma.sync,
  /// with two elements in an i32.
  virtual void emitMatrixProduct(mlir::Type type, mlir::ValueRange a,
                                 mlir::ValueRange b,
                                 llvm::MutableArrayRef<mlir::Value> sums) = 0;
  /// Starts to bring an address into the cache that the whole device shares.
  virtual void emitPrefetch(mlir::Value address) {}
  /// Waits for the kernels that this one depends on. Until then it may read
  /// only what they do not write.
  virtual void emitWait() = 0;
  /// Keeps the compiler from moving memory accesses past this point.
  virtual void emitSchedulingFence() {}
  virtual void emitSetHandle(mlir::Value handle, mlir::Value value) = 0;
  /// Convert between f32 and a narrow float `type`, held in an integer.
  virtual mlir::Value emitWiden(mlir::Value bits, mlir::Type type);
  virtual mlir::Value emitNarrow(mlir::Value value, mlir::Type type);
  enum class PairOp { Add, Subtract, Multiply };
  /// Computes on the two 16-bit floats of `type` in each of two i32 values.
  virtual mlir::Value emitPairOp(PairOp op, mlir::Type type, mlir::Value a,
                                 mlir::Value b);

  mlir::ImplicitLocOpBuilder &builder;
  mlir::LLVM::LLVMFuncOp function;
  int64_t numThreads;
  llvm::SmallVector<mlir::Value> arguments;
  /// Two i32 values, and a pointer.
  mlir::Value block, thread, sharedMemory;

protected:
  Machine(mlir::ImplicitLocOpBuilder &builder, int64_t numThreads)
      : builder(builder), numThreads(numThreads) {}

  mlir::Value emitFloatOp(PairOp op, mlir::Value a, mlir::Value b);
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_MACHINE_H
