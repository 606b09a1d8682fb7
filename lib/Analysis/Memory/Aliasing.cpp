//===- Aliasing.cpp - Results that can share an operand's bytes -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Aliasing.h"

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/IndexingMapOpInterface.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;
using namespace monograph;

Value monograph::getViewSource(OpResult result) {
  Operation *op = result.getOwner();
  if (auto view = dyn_cast<ViewLikeOpInterface>(op))
    return view.getViewSource();
  bool isView =
      isa<ReshapeOp, tensor::BitcastOp, tensor::CastOp, tensor::CollapseShapeOp,
          tensor::ExpandShapeOp, tensor::ExtractSliceOp, tensor::ReshapeOp>(op);
  return isView ? op->getOperand(0) : Value();
}

OpOperand *monograph::getDestination(OpResult result,
                                     SymbolTableCollection &symbols) {
  Operation *op = result.getOwner();
  if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
    return update.getTiedOpOperand(result);
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return &scatter.getDestinationMutable();
  auto dispatch = dyn_cast<DispatchOp>(op);
  if (!dispatch)
    return nullptr;

  auto kernel =
      symbols.lookupNearestSymbolFrom<KernelOp>(op, dispatch.getKernelAttr());
  Value updated = kernel.getYieldedValues()[result.getResultNumber()];
  while (auto scatter = updated.getDefiningOp<ScatterOp>())
    updated = scatter.getDestination();
  auto argument = dyn_cast<BlockArgument>(updated);
  return argument ? &op->getOpOperand(argument.getArgNumber()) : nullptr;
}

bool monograph::isReadInStep(OpOperand &source, OpOperand &destination) {
  auto indexed = dyn_cast<IndexingMapOpInterface>(destination.getOwner());
  if (!indexed || source.getOwner() != destination.getOwner() ||
      source.get() != destination.get())
    return false;
  AffineMap map = indexed.getMatchingIndexingMap(&destination);
  return map.isPermutation() && map == indexed.getMatchingIndexingMap(&source);
}
