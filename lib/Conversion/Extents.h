//===- Extents.h - Extents that may vary ------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_EXTENTS_H
#define MONOGRAPH_LIB_CONVERSION_EXTENTS_H

#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace monograph::conversion {

/// An extent is an attribute where a type has a number, and else a value.
using Extents = llvm::SmallVector<mlir::OpFoldResult>;

/// Computes and checks extents. Those that are static take no ops.
class ExtentBuilder {
public:
  ExtentBuilder(mlir::OpBuilder &builder, mlir::Location location)
      : builder(builder), location(location) {}

  Extents get(mlir::Value tensor);
  mlir::Value getValue(mlir::OpFoldResult extent);
  mlir::OpFoldResult add(mlir::OpFoldResult a, mlir::OpFoldResult b);
  mlir::OpFoldResult multiply(llvm::ArrayRef<mlir::OpFoldResult> factors);
  mlir::Value compare(mlir::arith::CmpIPredicate predicate,
                      mlir::OpFoldResult a, mlir::OpFoldResult b);

  /// Inserts a check whose message has `shown` in place of `{}`.
  void check(mlir::Value holds, const llvm::Twine &message,
             mlir::OpFoldResult shown);
  /// `what` names `actual` in the message.
  void checkEqual(mlir::OpFoldResult actual, mlir::OpFoldResult expected,
                  const llvm::Twine &what);

  mlir::Value reshape(mlir::Value tensor,
                      llvm::ArrayRef<mlir::OpFoldResult> extents);
  /// Returns `tensor` as a compatible type, whose static extents it checks.
  mlir::Value cast(mlir::Value tensor, mlir::Type type);
  /// Returns any value of `type`.
  mlir::Value createPlaceholder(mlir::Type type);

private:
  mlir::OpBuilder &builder;
  mlir::Location location;
};

/// Returns an extent as an expression of `stage`.
mlir::AffineExpr asIndex(StageBuilder &stage, mlir::OpFoldResult extent);

} // namespace monograph::conversion

#endif // MONOGRAPH_LIB_CONVERSION_EXTENTS_H
