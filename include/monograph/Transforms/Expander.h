//===- Expander.h - Builds the stages that replace an op --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_EXPANDER_H
#define MONOGRAPH_TRANSFORMS_EXPANDER_H

#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/Rewrites.h"

namespace monograph {

/// Builds stages before an op, with its location and in its pool.
class Expander {
public:
  using Point = StageBuilder::Point;
  using Shape = llvm::ArrayRef<int64_t>;
  using Body = llvm::function_ref<mlir::Value(StageBuilder &, Point)>;
  /// Returns the element, and then its place.
  using ScatterBody =
      llvm::function_ref<llvm::SmallVector<mlir::Value>(StageBuilder &, Point)>;

  explicit Expander(mlir::Operation *op) : builder(op), op(op) {}

  mlir::Value map(Shape shape, Body body);
  mlir::Value reduce(Combiner combiner, Shape shape, Shape extents, Body body);
  mlir::Value scatter(mlir::Value destination, Shape domain, ScatterBody body,
                      bool accumulate = false);
  mlir::Value splat(mlir::TypedAttr element, Shape shape);
  mlir::Value reshape(mlir::Value tensor, Shape shape) {
    return createReshape(builder, op->getLoc(), tensor, shape);
  }
  /// Extends or truncates floats.
  mlir::Value convert(mlir::Value tensor, mlir::Type element);

  /// Returns the tensor whose dimension `i` is dimension `order[i]` of this
  /// one.
  mlir::Value transpose(mlir::Value tensor, Shape order);

  using Values = llvm::SmallVector<mlir::Value>;
  /// Builds a bounded loop, and returns its last carries. `goesOn` gives the
  /// predicate for some carries, and `step` the next carries.
  Values loop(mlir::ValueRange inits,
              llvm::function_ref<mlir::Value(mlir::ValueRange)> goesOn,
              llvm::function_ref<Values(mlir::ValueRange)> step);
  mlir::Value call(Callee callee, mlir::ValueRange inputs, Shape shape);
  /// Puts an op that has one result in the pool, and returns that result.
  mlir::Value finish(mlir::Operation *made);

  mlir::OpBuilder builder;

private:
  mlir::Operation *op;
};

/// Returns whether one index is less than another.
mlir::Value buildIsLess(StageBuilder &stage, mlir::AffineExpr a,
                        mlir::AffineExpr b);

/// Returns whether 0 <= `index` < `extent`.
mlir::Value buildIsWithin(StageBuilder &stage, mlir::AffineExpr index,
                          int64_t extent);

/// Replaces each `Op` in `module` with the values that `expand` returns.
template <typename Op, typename Expand>
void expandAll(mlir::ModuleOp module, Expand expand) {
  module.walk([&](Op op) {
    op->replaceAllUsesWith(llvm::SmallVector<mlir::Value>{expand(op)});
    op->erase();
  });
}

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_EXPANDER_H
