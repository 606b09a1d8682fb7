//===- Attention.h - What the passes on attention share ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_ATTENTION_ATTENTION_H
#define MONOGRAPH_LIB_TRANSFORMS_ATTENTION_ATTENTION_H

#include "Mask.h"

namespace monograph {

/// Returns true if the library would be given `op`, had it `numKeys` keys.
bool suitsLibrary(AttentionOp op, const Mask &mask, int64_t numKeys,
                  int64_t minProducts = FuseAttentionOptions().minProducts);

/// Replaces `op` with a loop over tiles of its queries, if it has more than
/// `maxScores`, of which each query has `scoresEach`. Returns the attention of
/// a tile, or else `op`.
AttentionOp tileQueries(AttentionOp op, int64_t scoresEach,
                        int64_t maxScores = TileAttentionOptions().maxScores);

inline llvm::SmallVector<AttentionOp> collectAttention(mlir::Operation *root) {
  llvm::SmallVector<AttentionOp> ops;
  root->walk([&](AttentionOp op) { ops.push_back(op); });
  return ops;
}

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_ATTENTION_ATTENTION_H
