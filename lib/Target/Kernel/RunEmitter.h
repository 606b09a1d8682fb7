//===- RunEmitter.h - The stages of a kernel in one block -------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_RUNEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_RUNEMITTER_H

#include "BodyEmitter.h"
#include "monograph/Analysis/Schedule.h"

namespace monograph {

/// Emits what one block does for an mg.run. Stages hand their results on in
/// shared memory, or in a register of every thread if a block has one element.
class RunEmitter {
public:
  /// `block` counts from the run's first block.
  RunEmitter(Machine &machine, FaultEmitter &faults, KernelOp kernel,
             const Grid &grid, mlir::Value block);

  /// Emits the stages, given the memory of the kernel's arguments and results.
  void emit(llvm::ArrayRef<Storage> inputs, llvm::ArrayRef<Storage> outputs);

  /// Returns the value of a one-element result, for the first thread.
  mlir::Value getScalarResult(unsigned number);
  const Indexer &getIndexer() const { return indexer; }

private:
  friend class ProductEmitter;
  friend class ReductionEmitter;
  using Values = llvm::SmallVector<mlir::Value>;
  /// Takes the trip's number and the carries, and returns the next carries.
  using LoopBody =
      llvm::function_ref<Values(mlir::AffineExpr, mlir::ValueRange)>;

  void emitStage(StageOp stage);
  void emitMap(MapOp map, const Tiling &tiling);
  void emitScatter(ScatterOp scatter, const Tiling &tiling);

  Values emitLoop(int64_t trips, mlir::ValueRange inits, LoopBody body);
  /// Like emitLoop for carries that are sums from zero. None is added to on
  /// more than `maxChain` trips: partial sums are themselves summed, level by
  /// level, so the rounding error grows with the logarithm of the trips.
  Values emitSummingLoop(int64_t trips, int64_t maxChain,
                         mlir::ValueRange zeros, LoopBody body);
  /// Calls `body` with the first of this thread's outputs in each of some
  /// passes, until all passes are covered.
  void
  emitPasses(const Tiling &tiling, mlir::AffineExpr first,
             llvm::function_ref<void(llvm::ArrayRef<mlir::AffineExpr>)> body);
  /// Returns the position in the whole of `stage` of one of the block's
  /// outputs.
  mlir::AffineExpr getPosition(StageOp stage, mlir::AffineExpr output);
  /// Returns whether the block has such an output, or null if it surely has.
  mlir::Value emitHasOutput(StageOp stage, mlir::AffineExpr output);
  /// Returns whether the block writes `buffer` for `stage`, or null if all do.
  mlir::Value emitIsWritingBlock(StageOp stage, const Storage &buffer);
  /// Stores a run of elements of `result` wherever they are needed.
  void deliver(mlir::OpResult result, mlir::AffineExpr output,
               mlir::ValueRange elements, mlir::Value isWriter);

  /// Returns where later stages read `result`, whose place is at `offset`.
  Storage placeResult(mlir::OpResult result, int64_t offset);
  mlir::Value getFreshPointer(mlir::Value base, int64_t offset);
  Storage getShared(int64_t offset, mlir::Type element, int64_t size);
  /// Returns the scratch memory of `stage`, which is about to be written.
  Storage startScratch(StageOp stage, mlir::Type element, int64_t size);

  Machine &machine;
  KernelBuilder &builder;
  KernelOp kernel;
  const Grid &grid;
  Indexer indexer;
  BodyEmitter body;
  mlir::AffineExpr block, thread;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Storage, 1>> destinations;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_RUNEMITTER_H
