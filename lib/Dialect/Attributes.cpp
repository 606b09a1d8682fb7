//===- Attributes.cpp - Targets and schedules -----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

using namespace mlir;
using namespace monograph;

using EmitError = function_ref<InFlightDiagnostic()>;

LogicalResult TargetAttr::verify(EmitError emitError, StringRef architecture,
                                 int64_t multiprocessors, int64_t sharedBytes,
                                 int64_t clusterBlocks, bool) {
  if (llvm::Error error =
          Target::parse(architecture, multiprocessors, sharedBytes).takeError())
    return emitError() << llvm::toString(std::move(error));
  if (clusterBlocks < 1)
    return emitError() << "expected a cluster to have at least one block";
  return success();
}

Target monograph::getTarget(Operation *op) {
  Operation *module = isa<ModuleOp>(op) ? op : op->getParentOfType<ModuleOp>();
  auto attribute = getAnnotation<TargetAttr>(module);
  if (!attribute)
    return llvm::cantFail(Target::parse(Target::typicalGPU));
  Target target = llvm::cantFail(Target::parse(attribute.getArchitecture(),
                                               attribute.getMultiprocessors(),
                                               attribute.getSharedBytes()));
  target.clusterBlocks = attribute.getClusterBlocks();
  target.usesCudnn &= attribute.getCudnn();
  return target;
}

void monograph::setTarget(ModuleOp module, const Target &target) {
  annotate(module, TargetAttr::get(getMonographDialect(module)->getContext(),
                                   target.getName(), target.multiprocessors,
                                   target.sharedBytes, target.clusterBlocks,
                                   target.usesCudnn || !target.hasThreads()));
}

bool SizeAttr::isOperand(Attribute attribute) {
  auto integer = dyn_cast<IntegerAttr>(attribute);
  return integer ? integer.getType().isSignlessInteger(64)
                 : isa<SizeAttr>(attribute);
}

LogicalResult SizeAttr::verify(EmitError emitError, SizeOperation operation,
                               Attribute lhs, Attribute rhs) {
  if (!isOperand(lhs) || !isOperand(rhs))
    return emitError() << "expected integers or sizes as operands";
  if (operation == SizeOperation::Extent &&
      (isa<SizeAttr>(lhs) || isa<SizeAttr>(rhs)))
    return emitError() << "expected the numbers of an argument and a dimension";
  return success();
}

LogicalResult BoundedAttr::verify(EmitError emitError, DenseI64ArrayAttr bounds,
                                  ArrayAttr extents, int64_t result) {
  auto isExtent = [&](Attribute extent) {
    return SizeAttr::isOperand(extent) ||
           (result >= 0 && isa<UnitAttr>(extent));
  };
  if (bounds.size() != std::ssize(extents) || result < -1 ||
      result > UINT16_MAX ||
      llvm::any_of(bounds.asArrayRef(),
                   [](int64_t bound) { return bound < 0; }) ||
      !llvm::all_of(extents, isExtent))
    return emitError() << "expected a bound and an extent for each dimension";
  return success();
}

LogicalResult RequirementAttr::verify(EmitError emitError, Attribute holds,
                                      Attribute value, StringRef,
                                      LocationAttr) {
  if (!SizeAttr::isOperand(holds) || !SizeAttr::isOperand(value))
    return emitError()
           << "expected 'holds' and 'value' to be integers or sizes";
  return success();
}

LogicalResult GridAttr::verify(EmitError emitError, int64_t blocks,
                               int64_t threads, int64_t rowsPerBlock,
                               int64_t tileHeight, int64_t tileWidth,
                               int64_t hoistedBytes,
                               int64_t blocksPerMultiprocessor, StringRef) {
  if (blocks < 0 || blocks > INT32_MAX || rowsPerBlock < 0 || hoistedBytes < -1)
    return emitError() << "expected no negative size, and at most " << INT32_MAX
                       << " blocks";
  if (threads != 0 && threads != 1 &&
      (threads < warpSize || threads > maxBlockThreads ||
       !llvm::isPowerOf2_64(threads)))
    return emitError() << "expected 1 thread, or a power of two from "
                       << warpSize << " to " << maxBlockThreads << ", but got "
                       << threads;
  constexpr int64_t mostBlocksTogether = 16;
  if (blocksPerMultiprocessor < 0 ||
      blocksPerMultiprocessor > mostBlocksTogether)
    return emitError() << "expected at most " << mostBlocksTogether
                       << " blocks on a multiprocessor, but got "
                       << blocksPerMultiprocessor;
  constexpr int64_t maxSide = 128;
  if (std::pair(tileHeight, tileWidth) != std::pair<int64_t, int64_t>(0, 0) &&
      (tileHeight <= 0 || tileHeight % 8 != 0 || tileHeight > maxSide ||
       tileWidth <= 0 || tileWidth % 16 != 0 || tileWidth > maxSide))
    return emitError()
           << "expected a tile's height to be a multiple of 8 and its "
              "width of 16, up to "
           << maxSide << ", but got " << tileHeight << " by " << tileWidth;
  return success();
}

LogicalResult TilingAttr::verify(EmitError emitError, int64_t lanes, bool,
                                 int64_t team, int64_t unrolledPasses,
                                 int64_t unrolledSteps, bool) {
  constexpr int64_t maxLanes = 16, maxUnrolling = 64;
  if (!llvm::isPowerOf2_64(lanes) || lanes < 1 || lanes > maxLanes ||
      !llvm::isPowerOf2_64(team) || team < 1 || team > maxBlockThreads)
    return emitError() << "expected powers of two, up to " << maxLanes
                       << " lanes and a team of " << maxBlockThreads;
  if (std::min(unrolledPasses, unrolledSteps) < 1 ||
      std::max(unrolledPasses, unrolledSteps) > maxUnrolling)
    return emitError() << "expected loops to be unrolled from 1 to "
                       << maxUnrolling << " times";
  return success();
}
