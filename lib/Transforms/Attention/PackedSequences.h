//===- PackedSequences.h - Sequences that lie end to end --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_ATTENTION_PACKEDSEQUENCES_H
#define MONOGRAPH_LIB_TRANSFORMS_ATTENTION_PACKEDSEQUENCES_H

#include "monograph/Transforms/Expander.h"

namespace monograph {

/// Builds the stages that find the sequences of an `mg.packed_attention`.
class PackedSequences : Expander {
public:
  explicit PackedSequences(PackedAttentionOp op) : Expander(op), op(op) {}

  /// Returns an attention with the op's mask, whose operands hold a sequence in
  /// each batch, padded with zeros.
  AttentionOp buildPadded();
  /// Makes `padded` hide its padding, and returns its result packed.
  mlir::Value finishPadded(AttentionOp padded);

  /// Returns the result from an attention with a batch for each query. That
  /// has no matrix products, but a small one needs no more than one kernel.
  mlir::Value buildByQuery();

  /// Returns an `i32` for each sequence that there may be.
  mlir::Value buildLengths();
  /// Returns `stride` times the start of each, and the end of the last.
  mlir::Value buildOffsets(int64_t stride);

private:
  mlir::Value getLength(StageBuilder &stage);
  /// Returns the sequence of a position, and its place in that.
  std::pair<mlir::AffineExpr, mlir::AffineExpr>
  locate(StageBuilder &stage, mlir::AffineExpr position);
  /// Returns the mask's element, or one that hides the key unless `isLive`.
  mlir::Value loadMask(StageBuilder &stage, Point point, mlir::Value isLive);
  mlir::Value getStart(StageBuilder &stage, mlir::AffineExpr sequence);

  PackedAttentionOp op;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_ATTENTION_PACKEDSEQUENCES_H
