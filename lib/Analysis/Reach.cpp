//===- Reach.cpp - Which blocks touch which elements ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Reach.h"

#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

bool SharedRun::isRepeated(const DenseSet<Value> &whole) const {
  return grid.numBlocks == 1 &&
         llvm::all_of(run.getOutputs(),
                      [&](Value output) { return whole.contains(output); });
}

/// Returns how far outside its block's slice `load` may go, if not far.
std::optional<int64_t> SharedRun::findHalo(LoadOp load, int64_t slice) const {
  auto stage = load->getParentOfType<StageOp>();
  SmallVector<int64_t> shape = getOutputShape(stage),
                       domain = {grid.numBlocks, grid.getShare(stage)};
  llvm::append_range(domain, llvm::drop_begin(stage.getDomain(), shape.size()));
  if (llvm::is_contained(domain, 0))
    return 0;
  SmallVector<AffineExpr> dims = getDims(domain.size(), load.getContext()),
                          point = delinearizeIndex(
                              dims[0] * domain[1] + dims[1], shape);
  llvm::append_range(point, llvm::drop_begin(dims, 2));
  IndexRange range = getIndexRange(
      simplifyIndex(getPosition(load).replaceDims(point) - dims[0] * slice,
                    domain),
      domain);
  if (range.min < -slice || range.max >= 2 * slice)
    return std::nullopt;
  return std::max<int64_t>({-range.min, range.max - (slice - 1), 0});
}

Reach SharedRun::getReadReach(Value buffer, Value argument) const {
  int64_t size = getNumElements(argument);
  // A row may read its neighbours, if they are in its block.
  bool isEven = grid.rows % grid.rowsPerBlock == 0;
  int64_t parts = isEven ? grid.numBlocks : grid.rows;
  if (size % parts != 0)
    return {buffer};
  Reach reach = {buffer, size / parts * (isEven ? 1 : grid.rowsPerBlock)};
  for (Operation *user : argument.getUsers()) {
    auto load = dyn_cast<LoadOp>(user);
    auto stage = user->getParentOfType<StageOp>();
    if (!load || grid.isReplicated(stage))
      return {buffer};
    if (isInOwnRow(stage, getPosition(load), size, parts))
      continue;
    std::optional<int64_t> halo = findHalo(load, reach.slice);
    if (!halo)
      return {buffer};
    reach.halo = std::max(reach.halo, *halo);
  }
  return reach;
}

/// Blocks could differ in which of a scatter's updates wins, and in when a loop
/// sees a fault.
bool SharedRun::isRepeatable(StageOp writer) const {
  bool isInEveryBlock = grid.numBlocks == 1 || (grid.numBlocks == numBlocks &&
                                                grid.isReplicated(writer));
  return isInEveryBlock &&
         (!isa<ScatterOp>(*writer) ||
          hasDistinctPlaces(cast<ScatterOp>(*writer))) &&
         !kernel.walk([](scf::WhileOp) { return WalkResult::interrupt(); })
              .wasInterrupted();
}

SmallVector<Reach> SharedRun::getReaches(bool isRepeated) const {
  bool isInFirst = grid.numBlocks == 1 && !isRepeated;
  bool isCut = grid.numBlocks > 1 && grid.numBlocks <= numBlocks && !grid.tile;
  SmallVector<Reach> reaches;
  for (auto [input, argument] :
       llvm::zip_equal(run.getInputs(), kernel.getArguments()))
    reaches.push_back(isInFirst ? Reach{input, getNumElements(input)}
                      : isCut   ? getReadReach(input, argument)
                                : Reach{input});
  for (auto [output, result] :
       llvm::zip_equal(run.getOutputs(), kernel.getYieldedValues())) {
    auto writer = result.getDefiningOp<StageOp>();
    int64_t slice = Reach::anywhere;
    if (grid.numBlocks == 1 || grid.isReplicated(writer))
      slice = getNumElements(output);
    else if (isCut && !isa<ScatterOp>(*writer))
      slice = grid.getShare(writer);
    reaches.push_back({output, slice, /*isWrite=*/true, isRepeatable(writer)});
  }
  llvm::erase_if(reaches, [](const Reach &reach) {
    return getNumElements(reach.buffer) == 0;
  });
  return reaches;
}

DenseSet<Value> monograph::getWholeBuffers(ResidentOp node) {
  DenseSet<Value> whole;
  node.walk([&](HoldOp hold) {
    if (!hold.getSlice())
      whole.insert(hold.getBuffer());
  });
  return whole;
}
