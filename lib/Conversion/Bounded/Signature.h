//===- Signature.h - What a function asks of its shapes ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_SIGNATURE_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_SIGNATURE_H

#include "SizeAnalysis.h"

namespace monograph::bounded {

/// The shapes that a function takes.
struct Signature {
  /// Reads the bounds of the arguments, and takes out of the function the
  /// checks that the host can make before a call. Reports an extent without a
  /// bound.
  static llvm::FailureOr<Signature> extract(mlir::func::FuncOp function);

  /// What holds once the host has accepted a call.
  SizeContext context;
  /// Extents that must be equal are the same size.
  llvm::SmallVector<Sizes> arguments;
  llvm::SmallVector<mlir::Attribute> requirements;
};

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_SIGNATURE_H
