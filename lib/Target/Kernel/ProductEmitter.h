//===- ProductEmitter.h - A tile of a matrix product ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H

#include "PackedEmitter.h"
#include "RunEmitter.h"
#include "monograph/Analysis/MatrixProduct.h"

namespace monograph {

/// Every warp computes the block's whole tile over its own part of K, and the
/// parts meet in shared memory. Operands go from device memory straight to the
/// registers, a fragment of a row at a time.
class ProductEmitter {
public:
  ProductEmitter(RunEmitter &run, const MatrixProduct &product,
                 const Tiling &tiling);

  void emit();

private:
  using Values = RunEmitter::Values;

  /// Returns where along K the thread's fragments of a step start.
  mlir::AffineExpr getDepth(mlir::AffineExpr step) const;
  /// Returns the thread's rows of a factor, within the tile.
  llvm::SmallVector<mlir::AffineExpr> getRows(MatrixProduct::Axis axis) const;
  llvm::SmallVector<mlir::AffineExpr>
  getPoint(MatrixProduct::Axis axis, mlir::AffineExpr row, mlir::AffineExpr k);
  Values pairUp(Values halves);
  /// Reads a fragment, with 16-bit values in pairs and packed ones as they are.
  Values fetch(MatrixProduct::Axis axis, mlir::AffineExpr row,
               mlir::AffineExpr k);
  Values fetchTrip(mlir::AffineExpr trip);
  /// Returns the fragments of the thread's rows, which are zeros past the end.
  /// Unless `fetched` is null, it takes any that were read ahead from there.
  llvm::SmallVector<Values> loadFragments(MatrixProduct::Axis axis,
                                          mlir::AffineExpr step,
                                          mlir::ValueRange *fetched);
  /// Adds a trip's products to `sums`, given the operands that were read ahead.
  void accumulate(mlir::AffineExpr trip, mlir::ValueRange fetched,
                  Values &sums);
  void accumulateOnTensorCores(llvm::ArrayRef<Values> lhs,
                               llvm::ArrayRef<Values> rhs, Values &sums);
  void accumulateWithFMAs(llvm::ArrayRef<Values> lhs,
                          llvm::ArrayRef<Values> rhs, Values &sums);
  /// Returns the row and column in the tile of one of the thread's sums.
  std::pair<mlir::AffineExpr, mlir::AffineExpr> getPlace(int64_t sum) const;
  void combineInBlock(mlir::ValueRange sums);

  RunEmitter &run;
  KernelBuilder &builder;
  Indexer &indexer;
  const MatrixProduct &product;
  const Tiling &tiling;
  Tile tile;
  std::optional<PackedEmitter> packed;
  bool usesTensorCores;
  int64_t numWarps;
  /// The thread's warp, its quad in the warp, and its place in the quad.
  mlir::AffineExpr warp, quad, member;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H
