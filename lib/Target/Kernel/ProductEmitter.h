//===- ProductEmitter.h - A tile of a matrix product ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H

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

  Values pairUp(Values halves);
  /// Returns a fragment of a factor from `k` on, in one row of the tile. They
  /// are zeros past the end, and 16-bit values are packed in pairs.
  Values loadFragment(MatrixProduct::Axis axis, mlir::AffineExpr row,
                      mlir::AffineExpr k);
  /// Loads the fragments of a thread's rows, which are `stride` apart.
  llvm::SmallVector<Values> loadFragments(MatrixProduct::Axis axis,
                                          mlir::AffineExpr first,
                                          int64_t stride, mlir::AffineExpr k);
  void accumulateOnTensorCores(mlir::AffineExpr step, Values &sums);
  void accumulateWithFMAs(mlir::AffineExpr step, Values &sums);
  /// Returns the row and column in the tile of one of the thread's sums.
  std::pair<mlir::AffineExpr, mlir::AffineExpr> getPlace(int64_t sum) const;
  void combineInBlock(mlir::ValueRange sums);

  RunEmitter &run;
  KernelBuilder &builder;
  Indexer &indexer;
  const MatrixProduct &product;
  const Tiling &tiling;
  Tile tile;
  bool usesTensorCores;
  int64_t numWarps;
  /// The thread's warp, its quad in the warp, and its place in the quad.
  mlir::AffineExpr warp, quad, member;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H
