//===- Simplify.cpp - Simplify stages and control flow --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A round is one sweep in program order and then the removal of dead code. The
// sweep merges each op with an equal one that dominates it, and simplifies a
// branch or loop after its regions, so that what it learns travels outwards.
// Only what it learns about a loop's carries needs another round.
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_SIMPLIFY
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using namespace monograph::simplify;

/// Keeps the time linear. Stopping early leaves a correct program.
static constexpr int maxRounds = 4;

namespace {
class Sweep {
public:
  void visit(Block &block);
  bool needsAnotherRound() const { return changedLoops; }

private:
  void visitBranch(Operation *branch);
  void visitLoop(WhileOp loop);
  void visitPlainOp(Operation *op);
  void visitOps(Block &block);

  /// The ops that dominate the one being visited, and their keys in order.
  DenseMap<Fingerprint, Operation *> known;
  std::vector<Fingerprint> history;
  bool changedLoops = false;
};

struct SimplifyPass : monograph::impl::SimplifyBase<SimplifyPass> {
  void runOnOperation() override;
};
} // namespace

/// Returns true if `stage` reads a tensor that it could see through.
static bool readsThroughOps(StageOp stage) {
  return stage
      ->walk([](LoadOp load) {
        bool folds = load.getTensor().getDefiningOp<ReshapeOp>() ||
                     getSplatElement(load.getTensor());
        return folds ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Redirects the uses of each result that copies a tensor, unless the copy is
/// there to move it to a pool.
static void forwardCopies(MapOp map) {
  OpBuilder builder(map);
  for (auto [result, element] :
       llvm::zip_equal(map.getResults(), map.getBody()->back().getOperands())) {
    auto load = element.getDefiningOp<LoadOp>();
    if (!load || !load.getSymbols().empty() || result.use_empty() ||
        getNumElements(load.getTensor()) != getNumElements(result))
      continue;
    Operation *producer = load.getTensor().getDefiningOp();
    if (getPool(map) && (!producer || getPool(producer) != getPool(map)))
      continue;
    if (areEqualIndices(getPosition(load),
                        getIdentityPosition(map.getShape(), map.getContext()),
                        map.getShape()))
      result.replaceAllUsesWith(createReshape(
          builder, map.getLoc(), load.getTensor(), map.getShape()));
  }
}

void Sweep::visitPlainOp(Operation *op) {
  if (auto reshape = dyn_cast<ReshapeOp>(op)) {
    Value source = lookThroughReshapes(reshape);
    reshape.getSourceMutable().set(source);
    if (source.getType() == reshape.getType())
      return reshape.replaceAllUsesWith(source);
  }
  if (auto stage = dyn_cast<StageOp>(op); stage && readsThroughOps(stage))
    rebuildBody(stage);
  if (auto scatter = dyn_cast<ScatterOp>(op))
    op = mergeNestedUpdate(scatter);
  if (auto map = dyn_cast<MapOp>(op)) {
    // To fill a tensor again is cheaper than to keep it and then copy it.
    if (map.getNumResults() == 1 && getSplatElement(map.getResult(0)))
      return;
    forwardCopies(map);
  }
  if (!isa<StageOp, ReshapeOp, CompositeOp, ml_program::GlobalLoadConstOp>(op))
    return;

  // A stage that repeats another's checks cannot be the first to fault.
  Fingerprint key(op, Fingerprint::FaultLocations::Ignore);
  auto [equal, isNew] = known.try_emplace(key, op);
  if (isNew)
    return history.push_back(std::move(key));
  op->replaceAllUsesWith(equal->second);
  op->erase();
  if (auto map = dyn_cast<MapOp>(equal->second))
    forwardCopies(map);
}

void Sweep::visitBranch(Operation *branch) {
  if (Region *arm = getConstantArm(branch)) {
    if (!arm->empty()) {
      Block &block = arm->front();
      visitOps(block);
      branch->replaceAllUsesWith(block.back().getOperands());
      block.back().erase();
      branch->getBlock()->getOperations().splice(branch->getIterator(),
                                                 block.getOperations());
    }
    return branch->erase();
  }
  for (Region &arm : branch->getRegions())
    for (Block &block : arm)
      visit(block);
  forwardResults(branch);
  if (auto twoWay = dyn_cast<CondOp>(branch))
    convertToSelects(twoWay);
}

void Sweep::visitLoop(WhileOp loop) {
  auto starts =
      dyn_cast_if_present<BoolAttr>(getSplatElement(loop.getPredicate()));
  if (starts && !starts.getValue()) {
    loop.replaceAllUsesWith(loop.getInits());
    return loop.erase();
  }
  visit(*loop.getBody());
  changedLoops |= forwardCarries(loop);
  changedLoops |= hoistInvariants(loop);
}

void Sweep::visitOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (auto loop = dyn_cast<WhileOp>(op))
      visitLoop(loop);
    else if (isBranchOrLoop(&op))
      visitBranch(&op);
    else
      visitPlainOp(&op);
  }
}

void Sweep::visit(Block &block) {
  size_t numOutside = history.size();
  visitOps(block);
  for (; history.size() > numOutside; history.pop_back())
    known.erase(history.back());
}

/// Erases each global's only store if that stores what was loaded from it.
static void removeIdleStores(func::FuncOp function) {
  DenseMap<SymbolRefAttr, unsigned> numStores;
  function.walk(
      [&](ml_program::GlobalStoreOp store) { ++numStores[store.getGlobal()]; });
  function.walk([&](ml_program::GlobalStoreOp store) {
    auto load = store.getValue().getDefiningOp<ml_program::GlobalLoadOp>();
    if (load && load.getGlobal() == store.getGlobal() &&
        numStores[store.getGlobal()] == 1)
      store.erase();
  });
}

void SimplifyPass::runOnOperation() {
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    if (!function.getBody().hasOneBlock())
      continue;
    for (int round = 0; round < maxRounds; ++round) {
      Sweep sweep;
      sweep.visit(function.front());
      removeIdleStores(function);
      if (!removeDeadCode(function) && !sweep.needsAnotherRound())
        break;
    }
  }
}
