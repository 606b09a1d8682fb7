//===- MergeLaunches.cpp - Run independent kernels together ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A node costs most of a microsecond however little it does. This walks each
// block in order and moves every run to the first launch after its last hazard.
//
// - A run that reads a copy can join the copy's launch by reading its source.
// - Moving a run makes the buffers that it starts live for longer. It goes only
//   as far as keeps the peak within an allowance, which is 0 if a pool has a
//   budget.
// - A long run joins only the latest launch or the long one before it, and only
//   if that is long too or the run has to wait for the node before it anyway.
//   Otherwise it would hold up a chain that it could have run beside.
// - Runs that only lay weights out for a library go in batches, which have an
//   allowance of their own.
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"
#include "Nodes.h"
#include "Prerequisites.h"

#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

#include <set>

namespace monograph {
#define GEN_PASS_DEF_MERGELAUNCHES
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// The points of a kernel that take longer than starting it does.
static constexpr int64_t longRunPoints = 1 << 20;

/// The most nodes that a run which starts a buffer's life moves back.
static constexpr int maxDistance = 64;

/// The laid-out weights that take a few times longer to write than a launch.
static constexpr int64_t batchBytes = 12 << 20;

namespace {
class BlockMerger {
public:
  BlockMerger(const SymbolTable &symbols, int64_t allowance)
      : symbols(symbols), allowance(allowance) {}

  void run(Block &block);

private:
  /// The place of a node in the block's new order.
  using Position = int;

  struct Slot {
    Operation *node;
    unsigned numOperands = 0;
    bool isLong = false;
    /// The bytes that die here, and that are live here only because runs moved.
    int64_t freedBytes = 0, earlyBytes = 0;
  };

  struct History {
    Position lastRead = -1, lastWrite = -1;
    /// The buffer that the last write copied, if it was a copy.
    Value copiedFrom;
    /// The ops and runs that touch the resource and have not been placed.
    unsigned numUsesLeft = 0;
  };

  bool isLong(RunOp run) const;
  int64_t getNewBytes(RunOp run);
  Position getEarliest(ArrayRef<Access> accesses);
  Position getEarliestWithinAllowance(RunOp run);
  std::optional<Position> findLaunch(RunOp run);
  bool joinBatch(RunOp run);
  void record(Operation *op, Position position);
  void place(RunOp run, Position position);
  void mergeLaunch(LaunchOp launch);

  const SymbolTable &symbols;
  int64_t allowance;
  std::vector<Slot> slots;
  /// The launches that have room for more runs.
  std::set<Position> open;
  DenseMap<ResourceId, History> histories;
  /// The latest launch that lays weights out, and the bytes that it may add.
  Position batch = -1;
  int64_t batchRoom = 0;
};

struct MergeLaunchesPass
    : monograph::impl::MergeLaunchesBase<MergeLaunchesPass> {
  void runOnOperation() override;
};
} // namespace

static int64_t getArenaBytes(Value buffer) {
  return buffer && buffer.getDefiningOp<AllocOp>()
             ? getByteSize(buffer.getType())
             : 0;
}

static bool isWeight(Value buffer) {
  auto global = buffer.getDefiningOp<GlobalBufferOp>();
  return global && global.getConstant();
}

bool BlockMerger::isLong(RunOp run) const {
  int64_t points = 0;
  for (StageOp stage : symbols.lookup<KernelOp>(run.getKernelAttr().getAttr())
                           .getOps<StageOp>())
    points += getNumPoints(stage);
  return points > longRunPoints;
}

auto BlockMerger::getEarliest(ArrayRef<Access> accesses) -> Position {
  Position earliest = 0;
  for (const Access &access : accesses) {
    const History &history = histories[access.resource];
    Position hazard = access.isWrite
                          ? std::max(history.lastRead, history.lastWrite)
                          : history.lastWrite;
    // Faults in one launch may come in any order.
    bool canJoin = access.resource == getFaultRecord() ||
                   (!access.isWrite && history.copiedFrom);
    earliest = std::max(earliest, canJoin ? hazard : hazard + 1);
  }
  return earliest;
}

int64_t BlockMerger::getNewBytes(RunOp run) {
  int64_t bytes = 0;
  for (Value buffer : run.getOutputs())
    if (buffer.getParentBlock() == run->getParentOp()->getBlock() &&
        histories[getResourceId(buffer)].lastWrite < 0)
      bytes += getArenaBytes(buffer);
  return bytes;
}

/// A slot passes the old peak by no more than the bytes that moved across it,
/// and no more than those that die between it and where the run was.
auto BlockMerger::getEarliestWithinAllowance(RunOp run) -> Position {
  int64_t newBytes = getNewBytes(run), limit = allowance;
  if (newBytes == 0)
    return 0;
  // The device holds the run's weights anyway, and a part of those is little.
  constexpr int64_t smallFraction = 4;
  for (Value weight : llvm::make_filter_range(run.getInputs(), isWeight))
    if (allowance != 0)
      limit = std::max(limit, getByteSize(weight.getType()) / smallFraction);
  Position earliest = slots.size();
  int64_t freedBytes = 0;
  for (const Slot &slot :
       llvm::reverse(ArrayRef(slots).take_back(maxDistance))) {
    freedBytes += slot.freedBytes;
    if (std::min(slot.earlyBytes + newBytes, freedBytes) > limit)
      break;
    --earliest;
  }
  return earliest;
}

auto BlockMerger::findLaunch(RunOp run) -> std::optional<Position> {
  if (slots.empty())
    return std::nullopt;
  Position earliest = getEarliest(getAccesses(run));
  Position latest = slots.size() - 1;
  if (isLong(run)) {
    if (earliest < latest && !slots.back().isLong && open.contains(latest) &&
        slots[latest - 1].isLong)
      --latest;
    if (earliest < latest && !slots[latest].isLong)
      return std::nullopt;
    earliest = std::max(earliest, latest);
  }
  earliest = std::max(earliest, getEarliestWithinAllowance(run));

  for (auto it = open.lower_bound(earliest); it != open.end();
       it = open.erase(it))
    if (slots[*it].numOperands + run->getNumOperands() <= maxRunOperands)
      return *it;
  return std::nullopt;
}

void BlockMerger::record(Operation *op, Position position) {
  for (const Access &access : getAccesses(op)) {
    History &history = histories[access.resource];
    if (access.isWrite) {
      history.lastWrite = position;
      history.copiedFrom = nullptr;
    } else {
      history.lastRead = std::max(history.lastRead, position);
    }
    if (--history.numUsesLeft == 0)
      slots[position].freedBytes += getArenaBytes(access.value);
  }
}

void BlockMerger::place(RunOp run, Position position) {
  Slot &slot = slots[position];
  SmallVector<std::pair<OpOperand *, Value>> bypasses;
  for (OpOperand &input : run.getInputsMutable())
    if (const History &history = histories[getResourceId(input.get())];
        history.lastWrite == position)
      bypasses.emplace_back(&input, history.copiedFrom);
  record(run, position);
  for (auto [input, source] : bypasses)
    input->set(source);

  if (isCopy(run))
    histories[getResourceId(run.getOutputs()[0])].copiedFrom =
        run.getInputs()[0];
  slot.numOperands += std::max(run->getNumOperands(), 1U);
  slot.isLong |= isLong(run);
  run->moveBefore(cast<LaunchOp>(slot.node).getBody()->getTerminator());
}

static bool laysWeightsOut(RunOp run) {
  auto goesToLibrary = [](Value buffer) {
    return llvm::any_of(buffer.getUsers(), llvm::IsaPred<CallNode>);
  };
  return !run.getInputs().empty() && llvm::all_of(run.getInputs(), isWeight) &&
         llvm::all_of(run.getOutputs(), goesToLibrary);
}

bool BlockMerger::joinBatch(RunOp run) {
  int64_t bytes = getNewBytes(run);
  if (allowance == 0 || bytes > batchRoom ||
      batch < getEarliest(getAccesses(run)) ||
      slots[batch].numOperands + run->getNumOperands() > maxRunOperands)
    return false;
  batchRoom -= bytes;
  place(run, batch);
  return true;
}

void BlockMerger::mergeLaunch(LaunchOp launch) {
  std::optional<Position> own;
  for (RunOp run : llvm::to_vector(launch.getOps<RunOp>())) {
    if (laysWeightsOut(run) && joinBatch(run))
      continue;
    std::optional<Position> found = own ? own : findLaunch(run);
    if (found) {
      if (int64_t newBytes = getNewBytes(run))
        for (Slot &slot : llvm::drop_begin(slots, *found))
          slot.earlyBytes += newBytes;
    } else {
      found = own = slots.size();
      slots.push_back({launch});
      open.insert(*own);
    }
    if (laysWeightsOut(run))
      std::tie(batch, batchRoom) =
          std::pair(*found, batchBytes - getNewBytes(run));
    place(run, *found);
  }
  if (!own)
    launch.erase();
}

/// Erases the copies into `alloc` if all its readers now read their sources.
static void eraseIfOnlyCopiedTo(AllocOp alloc) {
  if (!llvm::all_of(alloc->getUsers(), [&](Operation *user) {
        auto run = dyn_cast<RunOp>(user);
        return run && run.getCopy() &&
               !llvm::is_contained(run.getInputs(), alloc.getBuffer());
      }))
    return;
  for (Operation *copy : llvm::to_vector(alloc->getUsers())) {
    auto launch = cast<LaunchOp>(copy->getParentOp());
    copy->erase();
    if (getPlainLaunch(*launch) && launch.getOps<RunOp>().empty())
      launch.erase();
  }
  alloc.erase();
}

void BlockMerger::run(Block &block) {
  SmallVector<Operation *> work, declarations;
  for (Operation &op : block.without_terminator())
    (isa<AllocOp, GlobalBufferOp>(op) ? declarations : work).push_back(&op);
  for (Operation *op : llvm::reverse(declarations))
    op->moveBefore(&block, block.begin());

  auto countUses = [&](Operation *op) {
    for (const Access &access : getAccesses(op))
      ++histories[access.resource].numUsesLeft;
  };
  for (Operation *op : work) {
    if (LaunchOp launch = getPlainLaunch(*op))
      llvm::for_each(launch.getOps<RunOp>(), countUses);
    else
      countUses(op);
  }

  for (Operation *op : work) {
    if (LaunchOp launch = getPlainLaunch(*op)) {
      mergeLaunch(launch);
    } else if (!isa<DeallocOp>(op)) {
      slots.push_back({op});
      record(op, slots.size() - 1);
    }
  }
  for (Operation *op : declarations)
    if (auto alloc = dyn_cast<AllocOp>(op))
      eraseIfOnlyCopiedTo(alloc);
}

void MergeLaunchesPass::runOnOperation() {
  for (auto function : getOperation().getOps<func::FuncOp>())
    if (failed(expectBuffers(function)))
      return signalPassFailure();
  SymbolTable symbols(getOperation());
  int64_t allowance = getAllowance(getOperation());
  for (auto function : getOperation().getOps<func::FuncOp>())
    function.walk([&](Block *block) {
      if (!isa<LaunchOp>(block->getParentOp()))
        BlockMerger(symbols, allowance).run(*block);
    });
}
