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

int64_t SharedRun::getReadSlice(Value argument) const {
  int64_t size = getNumElements(argument);
  // A row may read its neighbours, if they are in its block.
  bool isEven = grid.rows % grid.rowsPerBlock == 0;
  int64_t parts = isEven ? grid.numBlocks : grid.rows;
  bool isOwn = llvm::all_of(argument.getUsers(), [&](Operation *user) {
    auto load = dyn_cast<LoadOp>(user);
    auto stage = user->getParentOfType<StageOp>();
    return load && !grid.isReplicated(stage) &&
           isInOwnRow(stage, getPosition(load), size, parts);
  });
  if (!isOwn || size % parts != 0)
    return Reach::anywhere;
  return size / parts * (isEven ? 1 : grid.rowsPerBlock);
}

/// Blocks could differ in which of a scatter's updates wins, and in when a loop
/// sees a fault.
bool SharedRun::isRepeatable(StageOp writer) const {
  bool isInEveryBlock = grid.numBlocks == 1 || (grid.numBlocks == numBlocks &&
                                                grid.isReplicated(writer));
  return isInEveryBlock &&
         (!isa<ScatterOp>(*writer) || getNumPoints(writer) == 1) &&
         !kernel.walk([](scf::WhileOp) { return WalkResult::interrupt(); })
              .wasInterrupted();
}

SmallVector<Reach> SharedRun::getReaches(bool isRepeated) const {
  bool isInFirst = grid.numBlocks == 1 && !isRepeated;
  bool isCut = grid.numBlocks > 1 && grid.numBlocks <= numBlocks && !grid.tile;
  SmallVector<Reach> reaches;
  for (auto [input, argument] :
       llvm::zip_equal(run.getInputs(), kernel.getArguments()))
    reaches.push_back({input, isInFirst ? getNumElements(input)
                              : isCut   ? getReadSlice(argument)
                                        : Reach::anywhere});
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
