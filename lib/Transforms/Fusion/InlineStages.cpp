//===- InlineStages.cpp - Compute elements where they are read ------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Maps are visited from last to first. The readers of a map are then in their
// final form, so that the paths of a diamond have already met in one load and
// the number of times that each element would be computed can be counted.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"
#include "monograph/Analysis/PackedWeights.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

#include "mlir/IR/Dominance.h"

namespace monograph {
#define GEN_PASS_DEF_INLINESTAGES
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// Larger bodies would run out of registers, and take quadratic time to build.
constexpr size_t maxBodySize = 256;
constexpr size_t maxViewSize = 24;
/// A body does not grow with views, so a chain of them needs its own limit.
constexpr unsigned maxViewsInlined = 64;
/// Reshapes that do not cancel multiply the size of an index at each step.
constexpr size_t maxIndexDivisions = 256;
/// How often a map with one reader may be evaluated for each element. Each part
/// of a concatenation is evaluated, and dropped, at the other parts' places.
constexpr int64_t maxRepeats = 4;

static size_t countOps(Operation *root) {
  size_t count = 0;
  root->walk([&](Operation *) { ++count; });
  return count;
}

/// Returns one more than the most quotients and remainders in any load's place.
static size_t getIndexSize(ArrayRef<LoadOp> loads) {
  size_t most = 0;
  for (LoadOp load : loads) {
    size_t count = 0;
    load.getMap().walkExprs([&](AffineExpr expr) {
      count += expr.getKind() == AffineExprKind::FloorDiv ||
               expr.getKind() == AffineExprKind::Mod;
    });
    most = std::max(most, count);
  }
  return most + 1;
}

/// Returns true if computing an element costs about as much as loading it.
static bool isView(MapOp map) {
  auto isNarrowing = [](Operation &op) {
    return isa<arith::CmpIOp>(op) && op.getOperand(0).getDefiningOp<LoadOp>() &&
           getNumElements(
               op.getOperand(0).getDefiningOp<LoadOp>().getTensor()) > 1;
  };
  auto isWideningByte = [](Operation &op) {
    Operation *cast =
        isa<arith::TruncFOp>(op) ? op.getOperand(0).getDefiningOp() : &op;
    return isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(cast) &&
           cast->getOperand(0).getType().isInteger(8);
  };
  // A quantized weight is best widened where it is read.
  if (widensWeight(map))
    return true;
  unsigned numTensorLoads = 0;
  for (Operation &op : map.getBody()->without_terminator()) {
    if (auto load = dyn_cast<LoadOp>(op))
      numTensorLoads += getNumElements(load.getTensor()) > 1;
    else if (isWideningByte(op))
      continue;
    else if (isNarrowing(op) ||
             !isa<IndexOp, arith::ConstantOp, arith::IndexCastOp, arith::ExtFOp,
                  arith::ExtSIOp, arith::ExtUIOp, arith::BitcastOp,
                  arith::SelectOp, arith::CmpIOp, arith::AndIOp, arith::OrIOp,
                  arith::AddIOp, arith::SubIOp>(op))
      return false;
  }
  // Arithmetic on a scalar is no view: inlining it would keep the old value of
  // a counter alive beside the new one.
  if (getNumOutputs(map) == 1 && !map.getBody()->getOps<LoadOp>().empty() &&
      llvm::any_of(*map.getBody(), llvm::IsaPred<arith::AddIOp, arith::SubIOp>))
    return false;
  return numTensorLoads <= 1 && countOps(map) <= maxViewSize;
}

/// Returns true if `reader` runs more often than the ops in `block` do.
static bool isInLoopWithin(Operation *reader, Block *block) {
  for (Operation *op = reader; op->getBlock() != block; op = op->getParentOp())
    if (isa<WhileOp, scf::ForOp, scf::WhileOp>(op->getParentOp()))
      return true;
  return false;
}

/// Appends the ops that would update the memory of `tensor` in place.
static void findOverwriters(Value tensor, SmallVectorImpl<Operation *> &found) {
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    if (isa<ReshapeOp>(user))
      findOverwriters(user->getResult(0), found);
    else if (isa<ScatterOp>(user) ||
             (isa<WhileOp>(user) && use.getOperandNumber() > 0))
      found.push_back(user);
  }
}

namespace {
class InlineStagesPass
    : public monograph::impl::InlineStagesBase<InlineStagesPass> {
public:
  using Base::Base;

  void runOnOperation() override;

private:
  void inlineMap(MapOp map);
  /// Returns true if reading the sources of `map` as late as `reader` would
  /// force a copy of a tensor that is larger than the map.
  bool wouldForceCopy(MapOp map, Operation *reader);

  DenseMap<Value, SmallVector<Operation *, 1>> overwriters;
  DenseMap<Operation *, unsigned> numViewsInlined;
};
} // namespace

bool InlineStagesPass::wouldForceCopy(MapOp map, Operation *reader) {
  auto &dominance = getAnalysis<DominanceInfo>();
  for (LoadOp load : map.getBody()->getOps<LoadOp>()) {
    if (getNumElements(load.getTensor()) <= getNumOutputs(map))
      continue;
    auto [entry, isNew] = overwriters.try_emplace(load.getTensor());
    if (isNew)
      findOverwriters(load.getTensor(), entry->second);
    for (Operation *writer : entry->second) {
      Operation *outer = map->getBlock()->findAncestorOpInBlock(*writer);
      if (outer && map->isBeforeInBlock(outer) &&
          (dominance.dominates(writer, reader) ||
           (!outer->isAncestor(reader) && dominance.dominates(outer, reader))))
        return true;
    }
  }
  return false;
}

/// Returns true if `map` is large, and a reduction reads it in such a way that
/// no block could keep it, as a softmax does over columns or long rows. Then it
/// is cheaper to read its one source twice than to write it out.
static bool wouldSpill(MapOp map, const Readers &readers) {
  constexpr int64_t largeBytes = 1 << 20;
  SmallVector<LoadOp> sources =
      llvm::filter_to_vector(getLoads(map), [&](LoadOp load) {
        return getNumElements(load.getTensor()) >= getNumOutputs(map);
      });
  int64_t bytes = getByteSize(map.getResult(0).getType());
  if (bytes < largeBytes || sources.size() != 1 ||
      getByteSize(sources[0].getTensor().getType()) > bytes)
    return false;
  int64_t rowBytes = getTarget(map).getSharedBudget() / 3;
  return llvm::any_of(readers.keys(), [&](Operation *reader) {
    auto reduce = dyn_cast<ReduceOp>(reader);
    return reduce &&
           (isColumnWise(reduce) || bytes / getNumOutputs(reduce) > rowBytes);
  });
}

/// Returns true if inlining `map` into all its readers repeats little work.
static bool isWorthInlining(MapOp map, const Readers &readers) {
  if (!isOnlyLoaded(map))
    return false;
  double evaluations = 0;
  for (const auto &[reader, loads] : readers) {
    if (getPool(reader) != getPool(map))
      return false;
    for (LoadOp load : loads) {
      if (isInLoopWithin(load, map->getBlock()))
        return false;
      // A scalar is computed once by each thread.
      evaluations +=
          getNumOutputs(map) == 1 ? 1 : getNumPoints(cast<StageOp>(reader));
    }
  }
  double repeats = evaluations / getNumOutputs(map);
  if (readers.size() == 1)
    return repeats <= maxRepeats;
  return repeats <= 1 || (repeats <= 2 && wouldSpill(map, readers));
}

void InlineStagesPass::inlineMap(MapOp map) {
  Readers readers = getReaders(map);
  size_t size = countOps(map), indexSize = getIndexSize(getLoads(map));
  auto isBlocked = [&](const Readers::value_type &entry) {
    return countOps(entry.first) + size * entry.second.size() > maxBodySize ||
           indexSize * getIndexSize(entry.second) > maxIndexDivisions ||
           wouldForceCopy(map, entry.first);
  };
  if (isView(map))
    readers.remove_if([&](const Readers::value_type &entry) {
      return isBlocked(entry) ||
             ++numViewsInlined[entry.first] > maxViewsInlined;
    });
  else if (viewsOnly || !isWorthInlining(map, readers) ||
           llvm::any_of(readers, isBlocked))
    return;

  for (Operation *reader : readers.keys())
    rebuildStage(cast<StageOp>(reader), [&](StageBuilder &body, Value tensor,
                                            StageBuilder::Point point) {
      if (tensor.getDefiningOp() != map)
        return Value();
      return body.evaluate(map,
                           point)[cast<OpResult>(tensor).getResultNumber()];
    });
}

void InlineStagesPass::runOnOperation() {
  SmallVector<StageOp> stages = collectStages(getOperation());
  for (StageOp stage : stages)
    if (llvm::any_of(getLoads(stage), [](LoadOp load) {
          return load.getTensor().getDefiningOp<ReshapeOp>();
        }))
      rebuildStage(stage);

  overwriters.clear();
  numViewsInlined.clear();
  for (StageOp stage : llvm::reverse(stages)) {
    auto map = dyn_cast<MapOp>(*stage);
    if (!map || eraseIfDead(map) || !isStraightLine(map))
      continue;
    inlineMap(map);
    eraseIfDead(map);
  }
}
