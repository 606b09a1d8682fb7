//===- KernelCost.cpp - Whether stages can share a kernel -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A kernel saves a launch for each stage that joins it, but it can use only as
// many multiprocessors as it has rows, and each of them repeats the replicated
// stages. The figures are those of an H100.
//
//===----------------------------------------------------------------------===//

#include "KernelCost.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

#include <numeric>

using namespace mlir;
using namespace monograph;

/// From the end of one kernel until the next has its first operands.
constexpr double launchTime = 2.0;
/// What one multiprocessor does in a microsecond. See estimateWork.
constexpr double workRate = 85e3;
/// This little is best left to one block, which can update anything in place.
constexpr double singleBlockWork = 8 << 10;
constexpr double tilingGain = 8;
/// The time to compile a kernel grows faster than the number of its loads.
constexpr size_t maxStages = 32, maxLoads = 256;

/// Returns the most rows for which `load` reads only the row that it is in.
static int64_t findCommonRows(LoadOp load, StageOp reader) {
  int64_t numRead = getNumElements(load.getTensor());
  int64_t numOutputs = getNumOutputs(reader);
  if (numRead == 0 || numOutputs == 0)
    return 0;
  SmallVector<int64_t> domain = reader.getDomain();
  AffineExpr source = getPosition(load);
  AffineExpr own =
      getIdentityPosition(getOutputShape(reader), load.getContext());
  auto staysInRow = [&](int64_t rows) {
    return areEqualIndices(source.floorDiv(numRead / rows),
                           own.floorDiv(numOutputs / rows), domain);
  };

  // If a number of rows works then so do its divisors, so grow it by primes.
  int64_t candidates = std::gcd(numRead, numOutputs), rows = 1;
  if (staysInRow(candidates))
    return candidates;
  for (int64_t prime = 2; candidates > 1; ++prime) {
    if (prime * prime > candidates)
      prime = candidates;
    for (; candidates % prime == 0; candidates /= prime)
      if (staysInRow(rows * prime))
        rows *= prime;
  }
  return rows;
}

const KernelCostModel::Facts &KernelCostModel::getFacts(StageOp stage) {
  std::unique_ptr<Facts> &entry = facts[stage];
  if (entry)
    return *entry;
  entry =
      std::make_unique<Facts>(getNumOutputs(stage), estimateWork(stage),
                              target.hasThreads() && isMarkedForTiles(stage));
  for (LoadOp load : getLoads(stage)) {
    bool isFromStage = load.getTensor().getDefiningOp<StageOp>() != nullptr;
    entry->reads.push_back(
        {load.getTensor(), isFromStage ? findCommonRows(load, stage) : 1});
  }
  return *entry;
}

/// A scatter works in place, and other blocks would see it half done. So no
/// other stage of its kernel may touch its tensor.
bool KernelCostModel::canScatterIn(const KernelPlan &plan) {
  for (StageOp stage : plan.stages) {
    auto scatter = dyn_cast<ScatterOp>(*stage);
    if (!scatter)
      continue;
    Value destination = lookThroughReshapes(scatter.getDestination());
    auto isTarget = [&](Value tensor) {
      tensor = lookThroughReshapes(tensor);
      return tensor == destination || tensor == scatter.getResult();
    };
    for (StageOp other : plan.stages)
      if (other != stage &&
          (llvm::any_of(other->getOperands(), isTarget) ||
           llvm::any_of(other->getResults(), isTarget) ||
           llvm::any_of(getFacts(other).reads, [&](const Read &read) {
             return isTarget(read.tensor);
           })))
        return false;
  }
  return true;
}

void KernelCostModel::complete(KernelPlan &plan) {
  llvm::SmallDenseSet<Value, 8> made, onChip;
  double splitWork = 0, replicatedWork = 0;
  int64_t rows = 0;
  for (StageOp stage : plan.stages) {
    const Facts &stageFacts = getFacts(stage);
    bool isReplicated = plan.replicated.contains(stage);
    (isReplicated ? replicatedWork : splitWork) += stageFacts.work;
    if (!isReplicated)
      rows = std::gcd(rows, stageFacts.numOutputs);
    // A predicate must be complete when one thread signals it.
    if (isa<ScatterOp>(*stage) && getNumElements(stage->getResult(0)) == 1)
      rows = 1;
    for (const Read &read : stageFacts.reads) {
      if (!made.contains(read.tensor))
        continue;
      onChip.insert(read.tensor);
      if (!plan.replicated.contains(read.tensor.getDefiningOp()))
        rows = isReplicated ? 1 : std::gcd(rows, read.rows);
    }
    made.insert_range(stage->getResults());
  }
  auto wantsTiles = [&](StageOp stage) { return getFacts(stage).wantsTiles; };
  bool hasTiles = llvm::any_of(plan.stages, wantsTiles);
  plan.rows = splitWork <= singleBlockWork && !hasTiles
                  ? 1
                  : std::max<int64_t>(rows, 1);

  // A product keeps to its lowering, so a plan has tiles for all or for none.
  auto split = llvm::filter_to_vector(plan.stages, [&](StageOp stage) {
    return !plan.replicated.contains(stage);
  });
  bool isPossible = true;
  if (hasTiles) {
    isPossible = matchTiledKernel(split, plan.rows).has_value();
    for (StageOp stage : plan.stages) {
      bool isTiled = isa<ReduceOp>(*stage) && !plan.replicated.contains(stage);
      isPossible &= isTiled == wantsTiles(stage);
      // Tiles leave only the time to read the operands.
      if (isTiled)
        splitWork -= getFacts(stage).work * (1 - 1 / tilingGain);
    }
  }

  int64_t sharedBytes = 0;
  for (Value tensor : onChip)
    sharedBytes +=
        getByteSize(tensor.getType()) /
        (plan.replicated.contains(tensor.getDefiningOp()) ? 1 : plan.rows);

  // Few rows leave multiprocessors idle, and hide less latency on the others.
  double share =
      double(llvm::divideCeil(plan.rows, target.multiprocessors)) / plan.rows;
  if (plan.rows < 2 * target.multiprocessors)
    share *= 1.2;
  // The rest is for a block of several rows, and for its warps to meet in.
  int64_t maxSharedBytes = target.getSharedBudget() * 5 / 12;
  plan.time =
      !isPossible || sharedBytes > maxSharedBytes
          ? HUGE_VAL
          : launchTime + (splitWork * share + replicatedWork) / workRate;
}

KernelPlan KernelCostModel::planAlone(StageOp stage) {
  KernelPlan plan;
  plan.stages.push_back(stage);
  if (getFacts(stage).numOutputs == 1)
    plan.replicated.insert(stage);
  complete(plan);
  return plan;
}

KernelPlan KernelCostModel::planTogether(const KernelPlan &producer,
                                         const KernelPlan &consumer) {
  KernelPlan best;
  best.time = HUGE_VAL;
  std::ranges::merge(
      producer.stages, consumer.stages, std::back_inserter(best.stages),
      [](StageOp a, StageOp b) { return a->isBeforeInBlock(b); });
  size_t numLoads = 0;
  for (StageOp stage : best.stages)
    numLoads += getFacts(stage).reads.size();
  if (best.stages.size() > maxStages || numLoads > maxLoads ||
      !canScatterIn(best))
    return best;

  auto consider = [&](function_ref<bool(StageOp)> shouldReplicate) {
    KernelPlan plan;
    plan.stages = best.stages;
    for (StageOp stage : plan.stages)
      if (getFacts(stage).numOutputs == 1 || shouldReplicate(stage))
        plan.replicated.insert(stage);
    complete(plan);
    if (plan.time < best.time)
      best = std::move(plan);
  };
  auto wasReplicated = [&](StageOp stage) {
    return producer.replicated.contains(stage) ||
           consumer.replicated.contains(stage);
  };
  consider([](StageOp) { return false; });
  consider(wasReplicated);
  for (const KernelPlan *side : {&producer, &consumer})
    consider([&](StageOp stage) {
      return wasReplicated(stage) || llvm::is_contained(side->stages, stage);
    });

  // Only some of a side's stages may have needed it.
  for (StageOp split : llvm::to_vector(llvm::reverse(best.stages)))
    if (best.replicated.contains(split))
      consider([&](StageOp stage) {
        return stage != split && best.replicated.contains(stage);
      });
  return best;
}
