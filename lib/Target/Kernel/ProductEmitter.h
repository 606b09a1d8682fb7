//===- ProductEmitter.h - A matrix product on tensor cores ------*- C++ -*-===//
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
/// registers: a sum does not care in which order K is taken, so a thread's 16
/// bytes can stand for whichever eight columns its fragments are meant to hold.
class ProductEmitter {
public:
  ProductEmitter(RunEmitter &run, const MatrixProduct &product);

  void emit();

private:
  using Values = RunEmitter::Values;

  /// Returns eight values of a factor, from `k` on, in four words.
  Values loadFragment(MatrixProduct::Axis axis, int64_t group,
                      mlir::AffineExpr k);
  void accumulate(mlir::AffineExpr step, Values &sums);
  void combineInBlock(mlir::ValueRange sums);

  RunEmitter &run;
  KernelBuilder &builder;
  Indexer &indexer;
  const MatrixProduct &product;
  Tile tile;
  int64_t numWarps;
  /// The thread's warp, its quad in the warp, and its place in the quad.
  mlir::AffineExpr warp, quad, member;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_PRODUCTEMITTER_H
