//===- StageBuilder.h - Builds the body of a stage --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_STAGEBUILDER_H
#define MONOGRAPH_TRANSFORMS_STAGEBUILDER_H

#include "monograph/Analysis/Fingerprint.h"
#include "monograph/Analysis/IndexMath.h"
#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

namespace monograph {

/// Builds one stage. It folds ops, merges equal ones and simplifies indices as
/// it goes, so that a body needs no cleaning up.
///
///   StageBuilder stage(rewriter, loc, {4});
///   Value x = stage.load(tensor, stage.getDims());
///   stage.buildMap(stage.create<arith::MulFOp>(x, x));
///
/// The symbols of the expressions that it takes are those from `asIndex`.
class StageBuilder {
public:
  using Point = llvm::ArrayRef<mlir::AffineExpr>;
  /// Returns the element of a tensor at a point, or null to have it loaded.
  using LoadHook = std::function<mlir::Value(mlir::Value tensor, Point)>;

  /// The stage goes to where `outer` inserts when it is built.
  StageBuilder(mlir::OpBuilder &outer, mlir::Location location,
               llvm::ArrayRef<int64_t> domain);
  /// Makes a builder whose domain has `?` for the extents that are values.
  static StageBuilder withExtents(mlir::OpBuilder &outer,
                                  mlir::Location location,
                                  llvm::ArrayRef<mlir::OpFoldResult> extents) {
    return {mlir::decomposeMixedValues(extents), outer, location};
  }
  virtual ~StageBuilder() { body.dropAllReferences(); }

  /// A `?` counts as the largest extent that there can be.
  llvm::ArrayRef<int64_t> getDomain() const { return domain; }
  llvm::SmallVector<mlir::OpFoldResult> getExtents() {
    return mlir::getMixedValues(shape, sizes, builder);
  }
  llvm::SmallVector<mlir::AffineExpr> getDims() {
    return monograph::getDims(domain.size(), builder.getContext());
  }
  /// Returns the builder of the body, for types, attributes and ops that have
  /// regions or effects.
  mlir::OpBuilder &getBuilder() { return builder; }
  /// Returns the location of the ops that are created, which may be changed.
  mlir::Location &getLoc() { return location; }
  void setLoadHook(LoadHook hook) { loadHook = std::move(hook); }

  /// Creates a pure op with one result, or finds a value that equals it.
  template <typename Op, typename... Args>
  mlir::Value create(Args &&...args) {
    return intern(Op::create(builder, location, std::forward<Args>(args)...));
  }
  mlir::Value constant(mlir::TypedAttr value);
  mlir::Value integer(mlir::Type type, int64_t value);
  mlir::Value real(mlir::Type type, double value);
  /// Extends or truncates a float.
  mlir::Value convertFloat(mlir::Value value, mlir::Type type);

  /// Returns a signed integer or an index as an expression.
  mlir::AffineExpr asIndex(mlir::Value value);
  /// Returns an expression as a value of type index.
  mlir::Value index(mlir::AffineExpr expr);
  /// Reads an element of `tensor`, or of the tensor that it is a reshape of.
  mlir::Value load(mlir::Value tensor, Point point);

  /// Copies a scalar op, with its regions, and maps its results. The dimensions
  /// of the loads and indices in it take the values in `point`.
  virtual void clone(mlir::Operation &op, mlir::IRMapping &mapping,
                     Point point = {});
  /// Evaluates the body of `stage` at `point`, and returns what it yields.
  llvm::SmallVector<mlir::Value> evaluate(StageOp stage, Point point);
  /// Evaluates one value of the body of a straight-line stage at `point`.
  mlir::Value evaluateValue(mlir::Value value, Point point);
  /// Runs `fill` with ops going to the end of a nested block.
  void buildIn(mlir::Block *block, llvm::function_ref<void()> fill);

  /// Each of these ends the builder's use.
  MapOp buildMap(mlir::ValueRange elements);
  /// Reduces the last `numReduced` dimensions.
  ReduceOp buildReduce(Combiner combiner, unsigned numReduced,
                       mlir::Value element);
  ScatterOp buildScatter(mlir::Value destination, mlir::Value element,
                         mlir::ValueRange place, bool accumulate = false);
  /// Makes the body that of `stage`, which has the same domain.
  void replaceBody(StageOp stage, mlir::ValueRange yielded);

protected:
  /// Returns what the map of a load or an index gives in a copy of that op.
  llvm::SmallVector<mlir::AffineExpr> substitute(mlir::AffineMap map,
                                                 mlir::ValueRange operands,
                                                 mlir::IRMapping &mapping,
                                                 Point point);

private:
  using ShapeAndSizes =
      std::pair<llvm::SmallVector<int64_t>, llvm::SmallVector<mlir::Value>>;
  StageBuilder(ShapeAndSizes extents, mlir::OpBuilder &outer,
               mlir::Location location);

  mlir::Value intern(mlir::Operation *op);
  /// Returns the result of a comparison that the ranges of indices decide.
  mlir::Value foldComparison(mlir::Operation *op);
  /// Returns `value` as an expression, if it is one without a new symbol.
  mlir::AffineExpr matchIndex(mlir::Value value);
  /// Returns a map of `exprs`, with only the symbols that it uses.
  mlir::AffineMap getMap(Point exprs, llvm::SmallVectorImpl<mlir::Value> &used);
  void remember(Fingerprint key, mlir::Value value);

  mlir::OpBuilder &outer;
  mlir::OpBuilder builder;
  mlir::Location stageLocation, location;
  llvm::SmallVector<int64_t> domain, shape;
  llvm::SmallVector<mlir::Value> sizes;
  mlir::Region body;
  LoadHook loadHook;
  llvm::SmallVector<mlir::Value> symbols;
  llvm::DenseMap<mlir::Value, mlir::AffineExpr> indices;
  /// The values that are in scope, and their keys from first to last.
  llvm::DenseMap<Fingerprint, mlir::Value> known;
  std::vector<Fingerprint> history;
};

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_STAGEBUILDER_H
