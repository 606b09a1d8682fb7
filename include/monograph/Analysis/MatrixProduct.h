//===- MatrixProduct.h - Reductions that are matmuls ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_MATRIXPRODUCT_H
#define MONOGRAPH_ANALYSIS_MATRIXPRODUCT_H

#include "monograph/Analysis/PackedWeights.h"
#include "monograph/Analysis/Schedule.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace monograph {

/// A sum of products is a batch of matrix products if the last dimensions of
/// its result belong to one factor alone, and those before them to the other.
struct MatrixProduct {
  /// The runs of dimensions, in the order of the reduction's domain.
  enum Axis { Batch, M, N, K };

  /// Fails if either side is only a vector, unless the other must be unpacked.
  static std::optional<MatrixProduct> match(mlir::Operation *stage);

  /// Returns the point of the reduction at a position along each axis.
  llvm::SmallVector<mlir::AffineExpr>
  getPoint(llvm::ArrayRef<mlir::AffineExpr> positions) const;

  /// Returns the lowering that suits it best. It takes a library for granted
  /// from `minLibraryProducts` on, where tiles are no better.
  ProductAttr choose(const Target &target,
                     int64_t minLibraryProducts = 1 << 23) const;
  /// Returns true if it is marked for tiles, or has no mark and suits them.
  bool wantsTiles(const Target &target) const;

  /// Tiles take each row of a factor in fragments of this many values.
  int64_t getFragmentLength() const {
    return packed ? packed->getRunLength() : plainFragmentLength;
  }
  static constexpr int64_t plainFragmentLength = 8;
  bool canBeTiled() const;
  Tile getTile(int64_t height, int64_t width) const {
    return {height, width, sizes[Batch], sizes[M], sizes[N]};
  }
  bool usesTensorCores() const { return isHalf(lhs.getType()); }
  /// Returns true if tiles take the factor along M or N from a kernel's input
  /// as it lies there, so that a loop can read it a trip before it is used.
  bool isReadAsStored(Axis axis) const;
  /// Returns true if it does little but read `rhs`, so that many small blocks
  /// at once do best.
  bool streamsWeights() const;
  /// Returns how many parts to cut K into, so that one row of square tiles of
  /// `wideTile` fills the device, or 0 if such tiles do not suit it.
  /// `numColumns` also counts the products that run beside it.
  int64_t getNumWideParts(const Target &target, int64_t numColumns) const;
  /// Returns true if such tiles suit it as it is.
  bool isWideBatch(const Target &target) const;
  static constexpr int64_t wideTile = 32;
  /// On tensor cores, tiles always take the first number of rows, and mostly
  /// the second.
  static constexpr int64_t fewTiledRows = 16, mostTiledRows = 64;
  /// Returns the steps along K of a tile whose block has `numThreads`.
  int64_t getNumSteps(int64_t numThreads) const;

  ReduceOp reduce;
  /// The factors in the body, before they are widened.
  mlir::Value lhs, rhs;
  std::array<llvm::SmallVector<int64_t>, 4> shapes;
  std::array<int64_t, 4> sizes;
  /// What `rhs` is made from, if that is packed.
  std::optional<PackedFields> packed = std::nullopt;
};

/// If the stages of a kernel that are not replicated are products of one shape
/// that can be tiled, and work on their single elements, returns one of the
/// products. A block may then take any tile of the elements, and not only a run
/// of them.
std::optional<MatrixProduct>
matchTiledKernel(llvm::ArrayRef<StageOp> splitStages, int64_t rows);

/// Returns true if `stage` is a product that was chosen for tiles, and still
/// can have them.
bool isMarkedForTiles(mlir::Operation *stage);

inline mlir::Value lookThroughWidening(mlir::Value value) {
  mlir::Operation *op = value.getDefiningOp();
  return llvm::isa_and_present<mlir::arith::ExtFOp, mlir::arith::ExtSIOp>(op)
             ? op->getOperand(0)
             : value;
}

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_MATRIXPRODUCT_H
