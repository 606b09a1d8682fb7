//===- SizeAnalysis.h - The sizes of tensors --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_SIZEANALYSIS_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_SIZEANALYSIS_H

#include "Size.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph::bounded {

using Sizes = llvm::SmallVector<Size, 4>;

/// Finds the extents of each tensor of a function that is made of stages, and
/// the values of its integers.
class SizeAnalysis {
public:
  /// `arguments` are the extents of the function's arguments, in `context`.
  SizeAnalysis(mlir::func::FuncOp function, SizeContext context,
               llvm::ArrayRef<Sizes> arguments);

  Sizes getExtents(mlir::Value tensor) const;
  /// Returns `shape` with the first of `sizes` for its `?` extents.
  Sizes resolve(llvm::ArrayRef<int64_t> shape, mlir::ValueRange sizes) const;
  Sizes getDomain(StageOp stage) const;
  /// Returns the value of an integer, or of a tensor that holds only one.
  std::optional<Size> getValue(mlir::Value value) const;

  /// Returns what holds whether or not the checks on the device pass.
  SizeContext &getProved() { return proved; }
  /// Returns what holds as long as there is no fault.
  const SizeContext &getAssumed() const { return assumed; }
  Interval getRange(const Size &size) const { return assumed.getRange(size); }

  /// Returns the checks that run whenever `block` does.
  static llvm::SmallVector<CheckOp> getChecks(mlir::Block &block);

private:
  void defineUnknown(mlir::Value value, unsigned depth);
  void visit(mlir::Block &block, unsigned depth);
  void visitScalar(mlir::Operation *op, unsigned depth);
  void visitBranch(mlir::Operation *op, unsigned depth);
  void visitLoop(WhileOp loop, unsigned depth);
  Sizes inferExtents(mlir::Operation *op) const;

  void narrowIn(mlir::Block &block, unsigned depth);
  void narrowBranch(mlir::Operation *op, unsigned depth);
  void narrowLoop(WhileOp loop, unsigned depth);

  SizeContext proved, assumed;
  llvm::DenseMap<mlir::Value, Sizes> extents;
  llvm::DenseMap<mlir::Value, Size> values;
  /// The dimensions of carries that may change from trip to trip.
  llvm::DenseSet<std::pair<mlir::Value, unsigned>> changing;
};

/// Returns what an arith op on integers gives, if a size can say that.
std::optional<Size> evaluateArithmetic(mlir::Operation *op,
                                       llvm::ArrayRef<Size> operands,
                                       SizeContext &context);

/// Returns what can be said of the result of any other arith op on integers.
Interval inferRange(mlir::Operation *op, llvm::ArrayRef<Size> operands,
                    const SizeContext &context);

/// Returns the values that a type of integer can hold. An `i1` is 0 or 1.
Interval getRangeOfType(mlir::Type type);

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_SIZEANALYSIS_H
