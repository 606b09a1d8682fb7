//===- Rewriter.h - Copies a body with static capacities --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_REWRITER_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_REWRITER_H

#include "BoundedStage.h"

#include "llvm/ADT/SetVector.h"

namespace monograph::bounded {

/// The sizes that the host works out before each call, as an argument.
class HostSizes {
public:
  explicit HostSizes(mlir::Value argument) : argument(argument) {}

  /// Returns an integer or a `#mg.size` as an `i32`.
  mlir::Value load(mlir::OpBuilder &builder, mlir::Attribute size);
  llvm::ArrayRef<mlir::Attribute> getAll() const { return sizes.getArrayRef(); }

private:
  mlir::Value argument;
  llvm::SetVector<mlir::Attribute> sizes;
};

/// Makes a copy of a function's body in which each tensor has room for the
/// sizes that an analysis allows.
class Rewriter {
public:
  Rewriter(mlir::OpBuilder &builder, SizeAnalysis &analysis,
           std::optional<Packing> packing, HostSizes &hostSizes)
      : builder(builder), analysis(analysis), packing(std::move(packing)),
        hostSizes(hostSizes) {}

  /// `dense` holds the elements of a varying `argument` from its start.
  void mapArgument(mlir::Value argument, mlir::Value dense);
  /// Copies all but the terminator.
  void rewrite(mlir::Block &block);

  /// Returns the copy of a value. A varying one is known to have this type.
  mlir::Value getStatic(mlir::Value value, mlir::Type type);
  /// Returns `destination` with the elements of `tensor` at its start.
  mlir::Value writeDensely(mlir::Value tensor, mlir::Value destination);
  mlir::Value getSize(mlir::Value tensor, unsigned dim) {
    return getSize(lookUp(tensor).layout.extents[dim]);
  }

private:
  Stored lookUp(mlir::Value tensor) const {
    return replacements.lookUp(tensor);
  }
  mlir::Value getSize(const Extent &extent);
  /// `sizes` are the original values of the `?` extents in `shape`.
  Layout getLayout(llvm::ArrayRef<int64_t> shape, mlir::ValueRange sizes,
                   size_t numReduced = 0);
  /// The sizes that the host does not know are left without a value.
  Layout getLayout(llvm::ArrayRef<Size> sizes, size_t numReduced = 0);
  void define(mlir::Value original, Stored stored);
  BoundedStage startStage(Layout domain) {
    return {builder, location, std::move(domain), replacements};
  }

  /// Returns a tensor in another layout, with `filler` at the points that are
  /// dead along `dims`.
  mlir::Value pad(const Stored &from, const Layout &to,
                  llvm::ArrayRef<unsigned> dims = {},
                  mlir::TypedAttr filler = {});
  Stored reshape(const Stored &from, Layout to);
  Stored readDensely(mlir::Value dense, Layout layout);

  void rewrite(mlir::Operation *op);
  void rewrite(MapOp op);
  void rewrite(ReduceOp op);
  void rewrite(ScatterOp op);
  void rewrite(ReshapeOp op);

  llvm::SmallVector<Layout> getLayouts(mlir::ValueRange results);
  llvm::SmallVector<mlir::Value> send(mlir::ValueRange values,
                                      llvm::ArrayRef<Layout> layouts);
  void receive(mlir::ValueRange originals, llvm::ArrayRef<Layout> layouts,
               mlir::ValueRange sent);
  void rewriteBranch(mlir::Operation *op);
  void rewrite(WhileOp op);

  void rewrite(ArgReduceOp op);
  void rewrite(SortOp op);
  void rewrite(ScanOp op);
  void rewrite(ConvolutionOp op);
  void rewrite(AttentionOp op);
  void rewrite(RandomCategoricalOp op);
  void rewriteDraw(mlir::Operation *op, mlir::ValueRange sizes);
  /// `scores` are the batch, heads, queries and keys.
  mlir::Value buildMask(AttentionOp op, const Layout &scores,
                        bool hidesDeadKeys);
  /// Copies an op with other operands, and gives its results `layout`.
  void copy(mlir::Operation *op, mlir::ValueRange operands,
            const Layout &layout);

  mlir::OpBuilder &builder;
  mlir::Location location = builder.getUnknownLoc();
  SizeAnalysis &analysis;
  std::optional<Packing> packing;
  HostSizes &hostSizes;
  Replacements replacements;
  /// Each is loaded once, at the start of the copy.
  std::map<Size, mlir::Value> hostValues;
  mlir::Block *entry = builder.getInsertionBlock();
};

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_REWRITER_H
