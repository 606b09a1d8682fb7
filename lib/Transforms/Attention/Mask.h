//===- Mask.h - What the mask of an attention means -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_ATTENTION_MASK_H
#define MONOGRAPH_LIB_TRANSFORMS_ATTENTION_MASK_H

#include "monograph/Transforms/Expander.h"

namespace monograph {

/// The dimensions of scores.
enum ScoreDim : uint8_t { BatchDim, HeadDim, QueryDim, KeyDim };

/// Returns the batch, the heads, the queries and the keys.
llvm::SmallVector<int64_t> getScoreShape(AttentionOp op);

/// Returns true if adding `number` to a score leaves it no weight beside a
/// score that has nothing added.
bool hidesScore(double number, mlir::Type type);

/// It absorbs any score, and scaling it is exact and does not overflow.
constexpr double farBelowScores = -0x1p100;

/// Takes a mask apart, by inlining the maps that make it into one draft. While
/// it lives, the IR holds that draft.
class Mask {
public:
  using Point = Expander::Point;

  explicit Mask(AttentionOp op);

  /// Query `i` sees no keys outside `i - behind` to `i + ahead`. A bound that
  /// is -1 is absent.
  struct Band {
    int64_t behind = -1, ahead = -1;
    explicit operator bool() const { return behind != -1 || ahead != -1; }
  };

  /// Whether the band is all that it consists of.
  bool isBand() const { return conditions.empty() && addends.empty(); }
  bool hasConditions() const { return !conditions.empty(); }
  bool hasAddends() const { return !addends.empty(); }
  /// Whether a bias of `type` can stand for it.
  bool fitsIn(mlir::Type type) const;
  /// Returns the extents that it varies along, and 1 for the others.
  llvm::SmallVector<int64_t> getShape(bool withBand = true) const;

  /// Returns the number that a mask of floats adds to a score.
  mlir::Value buildBias(StageBuilder &stage, Point point) const;
  /// Returns whether a key passes the conditions, and also the band.
  mlir::Value buildIsVisible(StageBuilder &stage, Point point,
                             bool withBand = true) const;
  /// Returns an i32 for each batch, past which no key has any weight.
  mlir::Value buildLengths(Expander &expander) const;
  /// Returns the element as the op takes it, with the op's `causal` in it.
  mlir::Value buildElement(StageBuilder &stage, Point point) const {
    return stage.evaluateValue(element, point);
  }

  Band band;
  /// Set if the keys end at a position that is known only on the device. Its
  /// bounds are from that diagonal.
  std::optional<Band> movingBand;
  /// Whether keys are hidden by a finite number, so that a query that sees none
  /// gives weight to all.
  bool isFinite = false;
  /// Whether any are hidden by an infinite one.
  bool hasInfinity = false;

private:
  struct Condition {
    mlir::Value value;
    bool wanted;
  };
  /// Says that `key * keyFactor + query * queryFactor + constant`, plus some
  /// multiples of values that are the same for all of a batch, is at least 0.
  struct Bound {
    int64_t keyFactor = 0, queryFactor = 0, constant = 0;
    llvm::SmallDenseMap<mlir::Value, int64_t> invariants;
  };

  void addFloat(mlir::Value value);
  void addCondition(mlir::Value value, bool wanted);
  bool addBounds(mlir::arith::CmpIOp comparison, bool wanted);
  void findMovingBand();
  /// Adds `sign` times an integer to `bound`, and fails if it is not linear.
  bool addTerm(Bound &bound, mlir::Value value, int64_t sign) const;

  llvm::SmallVector<int64_t> shape;
  mlir::OwningOpRef<MapOp> draft;
  mlir::Value element;
  llvm::SmallVector<Condition> conditions;
  llvm::SmallVector<mlir::Value> addends;
  double leastFinite = 0;
  bool hasWideAddend = false;
  llvm::SmallVector<Bound, 2> movingBounds;
};

/// Returns whether a key lies in `band`, given how far past the diagonal it is.
mlir::Value buildIsInBand(StageBuilder &stage, Mask::Band band,
                          mlir::AffineExpr distance);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_ATTENTION_MASK_H
