//===- PlanMemory.cpp - Place buffers in arenas ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The lifetimes come from Analysis/Lifetimes.h, which lays branches and loops
// out on one line of time, and the offsets from the planner, a pool at a time.
// The plan is safe in program order. `mg-order-nodes` then adds an edge
// wherever two nodes touch the same bytes, which makes it safe in every order.
//
//===----------------------------------------------------------------------===//

#include "Prerequisites.h"

#include "monograph/Analysis/MemoryProfile.h"
#include "monograph/Planner/Planner.h"
#include "monograph/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace monograph {
#define GEN_PASS_DEF_PLANMEMORY
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
struct Pool {
  /// Null if the pool is the default and is not declared.
  MemPoolOp declaration;
  SmallVector<const Storage *> buffers;
};

struct PlanMemoryPass : monograph::impl::PlanMemoryBase<PlanMemoryPass> {
  void runOnOperation() override;
};
} // namespace

/// Libraries assume 256 bytes, and generated kernels the 16 of their widest
/// access. Any sizable buffer gets the first, so that it starts on a cache
/// line.
static int64_t getAlignment(const Storage &buffer) {
  if (buffer.bytes >= 1024 ||
      llvm::any_of(buffer.uses, llvm::IsaPred<CallNode>))
    return 256;
  return getNumElements(buffer.value) == 1 ? buffer.bytes : 16;
}

/// Returns the buffers that are live when the most bytes are, largest first.
static SmallVector<const Storage *> getLiveAtPeak(const Pool &pool) {
  std::map<int64_t, int64_t> changes;
  for (const Storage *buffer : pool.buffers) {
    for (planner::Interval time : buffer->lifetime) {
      changes[time.lower] += buffer->bytes;
      changes[time.upper] -= buffer->bytes;
    }
  }
  int64_t bytes = 0, peakBytes = 0, peakTime = 0;
  for (auto [time, change] : changes) {
    bytes += change;
    if (bytes > peakBytes)
      std::tie(peakBytes, peakTime) = std::pair(bytes, time);
  }
  SmallVector<const Storage *> live = llvm::filter_to_vector(
      pool.buffers, [&](const Storage *s) { return isLiveAt(*s, peakTime); });
  llvm::stable_sort(live, [](const Storage *a, const Storage *b) {
    return a->bytes > b->bytes;
  });
  return live;
}

static LogicalResult reportOverBudget(func::FuncOp function, Pool &pool,
                                      const planner::Plan &plan) {
  InFlightDiagnostic error =
      emitError(pool.declaration.getLoc())
      << "pool '" << pool.declaration.getSymName() << "' has a budget of "
      << *pool.declaration.getBudget() << " bytes, but its arena in '"
      << function.getSymName() << "' needs " << plan.size << ", and "
      << plan.lowerBound << " are live at the peak";
  constexpr size_t maxListed = 20;
  SmallVector<const Storage *> live = getLiveAtPeak(pool);
  for (const Storage *buffer : ArrayRef(live).take_front(maxListed))
    error.attachNote(buffer->value.getLoc())
        << buffer->bytes << " bytes are live at the peak, as "
        << buffer->value.getType();
  if (live.size() > maxListed)
    error.attachNote() << "and so are " << live.size() - maxListed
                       << " more buffers, none of them larger";
  return error;
}

static FailureOr<planner::Plan> planPool(func::FuncOp function, Pool &pool) {
  std::vector<planner::Buffer> buffers;
  for (const Storage *buffer : pool.buffers)
    buffers.push_back({buffer->lifetime, buffer->bytes, getAlignment(*buffer)});
  planner::Plan plan = planner::plan(buffers);
  if (!pool.declaration || !pool.declaration.getBudget())
    return plan;

  auto budget = static_cast<int64_t>(*pool.declaration.getBudget());
  if (plan.size > budget && plan.provenBound <= budget) {
    planner::Options options;
    options.capacity = budget;
    if (planner::Plan tight = planner::plan(buffers, options);
        tight.size < plan.size)
      plan = std::move(tight);
  }
  if (plan.size > budget)
    return reportOverBudget(function, pool, plan);
  return plan;
}

/// Puts the `mg.alloc` and an `mg.dealloc` tightly around the uses of `buffer`.
static void markLifetime(const Storage &buffer) {
  auto alloc = buffer.value.getDefiningOp<AllocOp>();
  Block *block = alloc->getBlock();
  alloc->moveBefore(block->findAncestorOpInBlock(*buffer.uses.front()));
  OpBuilder builder(alloc.getContext());
  builder.setInsertionPointAfter(
      block->findAncestorOpInBlock(*buffer.uses.back()));
  DeallocOp::create(builder, alloc.getLoc(), alloc);
}

static LogicalResult planFunction(func::FuncOp function,
                                  llvm::MapVector<StringRef, Pool> pools) {
  function.walk([](DeallocOp dealloc) { dealloc.erase(); });
  WalkResult checked = function.walk([&](AllocOp alloc) -> WalkResult {
    if (!pools.contains(alloc.getPoolName()))
      return alloc.emitOpError()
             << "names an unknown pool; declare it in the module with "
                "'mg.mempool "
             << alloc.getPoolAttr() << "'";
    for (Operation *user : alloc->getUsers())
      if (!isa<RunOp, SignalOp, LoopSignalOp, NodeOp>(user))
        return user->emitOpError("cannot take a buffer in an arena, as only "
                                 "nodes, runs and signals can");
    if (alloc->use_empty())
      alloc.erase();
    return WalkResult::advance();
  });
  if (checked.wasInterrupted())
    return failure();

  FailureOr<Lifetimes> lifetimes = computeLifetimes(function);
  if (failed(lifetimes))
    return failure();
  for (const Storage &buffer : lifetimes->storage)
    if (auto alloc = buffer.value.getDefiningOp<AllocOp>())
      pools[alloc.getPoolName()].buffers.push_back(&buffer);

  Builder builder(function.getContext());
  NamedAttrList arenas;
  for (auto &[name, pool] : pools) {
    FailureOr<planner::Plan> plan = planPool(function, pool);
    if (failed(plan))
      return failure();
    arenas.append(name,
                  builder.getDenseI64ArrayAttr({plan->size, plan->lowerBound}));
    for (auto [buffer, offset] : llvm::zip_equal(pool.buffers, plan->offsets)) {
      buffer->value.getDefiningOp<AllocOp>().setOffset(offset);
      markLifetime(*buffer);
    }
  }
  getMonographDialect(function)->getArenasAttrHelper().setAttr(
      function, arenas.getDictionary(builder.getContext()));
  return success();
}

void PlanMemoryPass::runOnOperation() {
  OpPassManager earlier = getPassesForTensors(getOperation(), Level::Graph);
  if (failed(runPipeline(earlier, getOperation())))
    return signalPassFailure();
  llvm::MapVector<StringRef, Pool> pools;
  pools.try_emplace(MemPoolOp::defaultName);
  for (auto declaration : getOperation().getOps<MemPoolOp>())
    pools[declaration.getSymName()].declaration = declaration;
  for (auto function : getOperation().getOps<func::FuncOp>())
    if (failed(expectNodes(function)) || failed(planFunction(function, pools)))
      return signalPassFailure();
}
