//===- IndexMath.h - Algebra on indices -------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Index expressions are affine expressions over a stage's domain: dimension i
// runs from 0 to domain[i] - 1, and symbols may have any value. Knowing the
// extents lets most of the divisions that reshapes bring cancel.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_INDEXMATH_H
#define MONOGRAPH_ANALYSIS_INDEXMATH_H

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace monograph {

/// Inclusive bounds. The limits of int64_t stand for no bound.
struct IndexRange {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  bool isBounded() const { return min != INT64_MIN && max != INT64_MAX; }
  bool isWithin(int64_t extent) const { return min >= 0 && max < extent; }
};

/// A constant plus multiples of dimensions, symbols, quotients and remainders.
struct LinearForm {
  struct Term {
    mlir::AffineExpr atom;
    int64_t factor;
  };

  /// No atom repeats, no factor is 0, and the order is canonical.
  llvm::SmallVector<Term, 4> terms;
  int64_t constant = 0;

  /// Adds `factor` times `other`.
  LinearForm &add(const LinearForm &other, int64_t factor = 1);
  int64_t getFactor(mlir::AffineExpr atom) const;
  mlir::AffineExpr getExpr(mlir::MLIRContext *context) const;
};

/// Returns the simplest form of `expr` that is equal to it on `domain`.
LinearForm getLinearForm(mlir::AffineExpr expr, llvm::ArrayRef<int64_t> domain);

inline mlir::AffineExpr simplifyIndex(mlir::AffineExpr expr,
                                      llvm::ArrayRef<int64_t> domain) {
  return getLinearForm(expr, domain).getExpr(expr.getContext());
}

/// Returns true if the two are sure to be equal everywhere on `domain`.
bool areEqualIndices(mlir::AffineExpr a, mlir::AffineExpr b,
                     llvm::ArrayRef<int64_t> domain);

IndexRange getIndexRange(mlir::AffineExpr expr, llvm::ArrayRef<int64_t> domain);

/// Returns the first `count` dimensions.
llvm::SmallVector<mlir::AffineExpr> getDims(unsigned count,
                                            mlir::MLIRContext *context);

/// Returns the row-major position of `indices` in `shape`.
mlir::AffineExpr linearizeIndex(llvm::ArrayRef<mlir::AffineExpr> indices,
                                llvm::ArrayRef<int64_t> shape,
                                mlir::MLIRContext *context);

/// Returns the indices at a row-major position of `shape`.
llvm::SmallVector<mlir::AffineExpr>
delinearizeIndex(mlir::AffineExpr position, llvm::ArrayRef<int64_t> shape);

/// Returns the row-major position of a point in the shape that it ranges over.
inline mlir::AffineExpr getIdentityPosition(llvm::ArrayRef<int64_t> shape,
                                            mlir::MLIRContext *context) {
  return linearizeIndex(getDims(shape.size(), context), shape, context);
}

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_INDEXMATH_H
