//===- MatrixProduct.h - Reductions that are matmuls ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_MATRIXPRODUCT_H
#define MONOGRAPH_ANALYSIS_MATRIXPRODUCT_H

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace monograph {

/// A sum of products is a batch of matrix products if the last dimensions of
/// its result belong to one factor alone, and those before them to the other.
struct MatrixProduct {
  /// The runs of dimensions, in the order of the reduction's domain.
  enum Axis { Batch, M, N, K };

  /// Fails if either side is only a vector.
  static std::optional<MatrixProduct> match(mlir::Operation *stage);

  /// Returns the point of the reduction at a position along each axis.
  llvm::SmallVector<mlir::AffineExpr>
  getPoint(llvm::ArrayRef<mlir::AffineExpr> positions) const;

  /// Returns true if generated tiles do it better than a library or a plain
  /// reduction: its factors lie along K, and it is of middling size or has so
  /// few rows on one side that the time goes to reading the other.
  bool suitsTiles() const;

  ReduceOp reduce;
  /// The factors in the body, before they are widened.
  mlir::Value lhs, rhs;
  std::array<llvm::SmallVector<int64_t>, 4> shapes;
  std::array<int64_t, 4> sizes;
};

/// If the stages of a kernel that are not replicated are such products of one
/// shape, and work on their single elements, returns one of the products. A
/// block may then take any tile of the elements, and not only a run of them.
std::optional<MatrixProduct>
matchTiledKernel(llvm::ArrayRef<StageOp> splitStages, int64_t rows);

inline mlir::Value lookThroughWidening(mlir::Value value) {
  auto widening = value.getDefiningOp<mlir::arith::ExtFOp>();
  return widening ? widening.getIn() : value;
}

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_MATRIXPRODUCT_H
