//===- BoundedStage.h - Builds a stage over a capacity ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_BOUNDEDSTAGE_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_BOUNDEDSTAGE_H

#include "Layout.h"
#include "monograph/Transforms/StageBuilder.h"

namespace monograph::bounded {

/// What has taken the place of the values of a function with varying shapes.
struct Replacements {
  /// Returns what stands for a tensor, also for a static one.
  Stored lookUp(mlir::Value tensor) const;

  /// Scalars and static tensors.
  mlir::IRMapping mapping;
  llvm::DenseMap<mlir::Value, Stored> varying;
};

/// Builds a stage whose domain has a layout. The points and places that it adds
/// to its base are those of the varying shapes.
class BoundedStage : public StageBuilder {
public:
  using Place = llvm::SmallVector<mlir::AffineExpr>;

  BoundedStage(mlir::OpBuilder &outer, mlir::Location location, Layout domain,
               Replacements &replacements);

  Point getPoint() const { return point; }
  mlir::Value getSize(const Extent &extent);
  /// Returns whether the point is within the sizes of `dims`.
  mlir::Value isLive(llvm::ArrayRef<unsigned> dims);
  /// Returns whether the point is within the sizes from `firstDim` on.
  mlir::Value isLiveFrom(unsigned firstDim);

  /// Returns the static place of an element.
  Place locate(const Layout &layout, Point place);
  mlir::Value read(const Stored &stored, Point place) {
    return load(stored.tensor, locate(stored.layout, place));
  }
  /// Returns the place in `to` that is as far from the start as `place` is in
  /// `from`. The two have as many elements.
  Place reshape(Point place, llvm::ArrayRef<Extent> from,
                llvm::ArrayRef<Extent> to);

  /// Returns an element of an original tensor, from the maps that make it. That
  /// shows which dimensions it depends on, which a packed pair would hide.
  mlir::Value compute(mlir::Value tensor, Point place);
  /// Returns what an original stage yields. At a dead point it has no effect.
  llvm::SmallVector<mlir::Value> evaluateIfLive(StageOp stage);

  void clone(mlir::Operation &op, mlir::IRMapping &mapping, Point at) override;

private:
  using Indices = std::pair<mlir::AffineExpr, mlir::AffineExpr>;

  /// A position is `outer * inner size + inner`.
  struct Division {
    mlir::AffineExpr position;
    Size innerSize;
    Indices indices;
  };

  mlir::AffineExpr combine(Indices indices, const Extent &inner);
  Indices split(mlir::AffineExpr position, const Extent &inner);
  llvm::SmallVector<mlir::Value> evaluateAt(StageOp stage, Point at);

  Layout layout;
  Replacements &replacements;
  Place point;
  /// Those that hold at every live point, so that neither side is recomputed.
  llvm::SmallVector<Division> divisions;
  bool isComputing = false;
  int numComputed = 0;
};

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_BOUNDEDSTAGE_H
