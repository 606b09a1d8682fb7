//===- PackedWeights.h - Weights that are stored small ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_PACKEDWEIGHTS_H
#define MONOGRAPH_ANALYSIS_PACKEDWEIGHTS_H

#include "monograph/Dialect/Ops.h"

namespace monograph {

/// Returns true if `map` makes floats of a weight that is stored in at most
/// 8 bits an element, with little more than a zero point and a scale.
bool widensWeight(MapOp map);

/// Integers of 4 or 8 bits that lie in aligned runs along the last dimension of
/// a stage, and become a 16-bit float by sums and products in that type alone.
/// Two of them can then be widened in one register.
struct PackedFields {
  /// `value` is the float, in the body of a straight-line stage.
  static std::optional<PackedFields> match(mlir::Value value);

  /// Returns how many of them one access reads.
  int64_t getRunLength() const;

  LoadOp load;
  /// The conversion of a field, and the ops that lead from it to the float.
  llvm::SmallVector<mlir::Value> path;
  /// Counts fields from the start of the tensor, over the stage's domain.
  mlir::AffineExpr position;
  int64_t bits = 0;
  bool isSigned = false;
};

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_PACKEDWEIGHTS_H
