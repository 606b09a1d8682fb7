//===- Lowering.h - The steps of mg-convert-to-stages -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A function named `lower...` inserts simpler ops before the op that it is
// given and returns what replaces its results. The new ops are converted in
// their turn, so a stage among them may use outside scalars and unchecked
// scalar ops.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_LOWERING_H
#define MONOGRAPH_LIB_CONVERSION_LOWERING_H

#include "Extents.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Conversion/Checks.h"
#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace monograph::conversion {

using Values = llvm::SmallVector<mlir::Value>;

/// Reports everything in `module` that the other steps cannot handle.
mlir::LogicalResult checkInput(mlir::ModuleOp module,
                               bool allowsVarying = false);

/// In a body that computes one element, replaces with scalars the tensors of
/// rank 0 that only pass them on.
void unboxScalars(mlir::Operation *owner);

/// Returns true if a stage can hold `op` and all that is in it.
bool isScalarOnly(mlir::Operation *op);

/// Rewrites the ops that only say in another way what other input ops can say.
mlir::LogicalResult normalize(mlir::func::FuncOp function);

/// Replaces `op` with what `lower` makes, and returns the next op to visit.
mlir::Operation *replaceOp(mlir::Operation *op,
                           llvm::function_ref<Values(mlir::OpBuilder &)> lower);

/// Returns a map of one point whose body is a copy of a scalar op.
MapOp wrapInMap(mlir::OpBuilder &builder, mlir::Operation *op);

/// Lowers an op on tensors of another dialect, by one of the functions below.
Values lowerUpstreamOp(mlir::OpBuilder &builder, mlir::Operation *op);

/// Lowers scf.if, scf.index_switch and scf.while to mg ops, and scf.for to
/// scf.while.
Values lowerControlFlow(mlir::OpBuilder &builder, mlir::Operation *op);

/// Lowers an arith or math op on tensors.
Values lowerElementwise(mlir::OpBuilder &builder, mlir::Operation *op);

/// Returns true for the ops of the tensor dialect that `lowerTensorOp` takes.
bool canLowerTensorOp(mlir::Operation *op);
mlir::Value lowerTensorOp(mlir::OpBuilder &builder, mlir::Operation *op);

/// Returns true for the ops that `lowerIndexing` takes: those that read or
/// write a part of a tensor at a place that may be out of range.
bool isIndexingOp(mlir::Operation *op);
mlir::Value lowerIndexing(mlir::OpBuilder &builder, mlir::Operation *op);

/// Returns the shape of what is gathered from, or scattered into, `whole`.
Extents getIndexedShape(mlir::OpBuilder &builder, mlir::Value whole,
                        mlir::Value indices, llvm::ArrayRef<int64_t> dims);

/// Returns true for the ops that `lowerLinalgOp` takes once `checkLinalgOp` has
/// passed them.
bool canLowerLinalgOp(mlir::Operation *op);
mlir::LogicalResult checkLinalgOp(mlir::Operation *op);
Values lowerLinalgOp(mlir::OpBuilder &builder, mlir::Operation *op);

/// Lowers a named linalg op to mg.convolution, or returns null.
mlir::Value lowerConvolution(mlir::OpBuilder &builder, mlir::Operation *op);

/// Lowers linalg.pack or linalg.unpack.
mlir::Value lowerRelayout(mlir::OpBuilder &builder, mlir::Operation *op);

mlir::Value lowerArgReduce(mlir::OpBuilder &builder, ArgReduceOp op);

/// Lowers an op that draws random numbers, given the generator's value.
mlir::Value lowerDraw(mlir::OpBuilder &builder, mlir::Operation *op,
                      mlir::Value generator);

/// Lowers an op in a stage to checks and a load.
mlir::Value lowerExtract(mlir::OpBuilder &builder, mlir::tensor::ExtractOp op);

/// Rewrites the ops in `stage` that could trap, read out of range or never end.
void guardScalarOps(StageOp stage);

/// Brings `stage` to its final form, which may erase it. The scalars that it
/// uses from outside are constants and loads from tensors of rank 0.
void finishStage(StageOp stage);

/// Leaves one load of each mutable global, at the start of `function`, and one
/// store at the end if it is written.
void threadState(mlir::func::FuncOp function);

} // namespace monograph::conversion

#endif // MONOGRAPH_LIB_CONVERSION_LOWERING_H
