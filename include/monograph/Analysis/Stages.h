//===- Stages.h - What a stage reads and costs ------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_STAGES_H
#define MONOGRAPH_ANALYSIS_STAGES_H

#include "monograph/Analysis/IndexMath.h"
#include "monograph/Dialect/Ops.h"

#include "llvm/ADT/SmallBitVector.h"

namespace monograph {

/// Returns the dimensions of the domain that are not reduced.
llvm::SmallVector<int64_t> getOutputShape(StageOp stage);

/// Returns the number of elements that a stage computes or scatters.
inline int64_t getNumOutputs(StageOp stage) {
  return mlir::ShapedType::getNumElements(getOutputShape(stage));
}

inline int64_t getNumPoints(StageOp stage) {
  return mlir::ShapedType::getNumElements(stage.getDomain());
}

/// Returns the row-major position that `load` reads, over its stage's domain.
mlir::AffineExpr getPosition(LoadOp load);

/// Returns true if `load` reads neighbouring elements at neighbouring points of
/// the dimensions from `begin` up to `end`.
bool isContiguous(LoadOp load, size_t begin, size_t end);

/// Returns true if, with the outputs of `stage` and a tensor of `size` each cut
/// into `rows` equal runs, `position` is in the same run as the output.
bool isInOwnRow(StageOp stage, mlir::AffineExpr position, int64_t size,
                int64_t rows);

/// Returns the loads in a stage, nested ones too.
llvm::SmallVector<LoadOp> getLoads(StageOp stage);

/// The least that a GPU reads from memory at once.
constexpr int64_t sectorBytes = 32;

/// Returns true if neighbouring outputs of a reduction read neighbouring
/// elements, as the sums of a matrix's columns do.
bool isColumnWise(StageOp stage);

/// Returns the size of the elements that a stage mostly moves.
int64_t getElementBytes(StageOp stage);

/// Returns the ops of its block that compute a scalar, each after its operands.
llvm::SmallVector<mlir::Operation *> getOpsBehind(mlir::Value value);

/// Returns which dimensions of its stage a scalar value depends on.
llvm::SmallBitVector getUsedDims(mlir::Value value, StageOp stage);

/// Returns true if the body has no checks and no control flow, so that it is
/// harmless to evaluate at any point, also outside the domain.
bool isStraightLine(StageOp stage);

/// Returns the dimension that `index` tells apart, if any: two points that
/// differ along it have different values.
std::optional<unsigned> findDistinguishedDim(mlir::Value index, StageOp stage);
/// Returns true if no two points of `scatter` can have the same place.
bool hasDistinctPlaces(ScatterOp scatter);

/// Estimates the time that a stage takes, as the number of bytes that one
/// multiprocessor could read from the L2 cache meanwhile. `isOnChip` says that
/// its operands and results are in shared memory or the nearest cache.
double estimateWork(StageOp stage, bool isOnChip = false);
double estimateWork(KernelOp kernel);

/// Returns the float that `value` is an extension or a rounding of, if any.
mlir::Value lookThroughFloatCasts(mlir::Value value);

/// Returns the value of a constant float.
std::optional<double> getConstantFloat(mlir::Value value);

/// Returns the type in which elements of `type` are combined.
inline mlir::Type getAccumulatorType(mlir::Type type) {
  return isHalf(type) || isFloat8(type)
             ? mlir::Float32Type::get(type.getContext())
             : type;
}

/// Returns the value that leaves any other unchanged.
mlir::TypedAttr getIdentity(Combiner combiner, mlir::Type type);

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_STAGES_H
