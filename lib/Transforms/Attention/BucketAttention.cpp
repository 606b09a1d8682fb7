//===- BucketAttention.cpp - Attention to the keys in use -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A decoder's layers share one mask, so one switch serves them all. Each arm is
// a copy of the ops from the first attention to the last, with static sizes. So
// a short sequence in a long cache runs the very kernels of a short cache.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"

#include "mlir/Transforms/RegionUtils.h"

#include <bit>

namespace monograph {
#define GEN_PASS_DEF_BUCKETATTENTION
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;

/// As many keys as one block reads without a loop.
constexpr int64_t leastKeys = 256;
constexpr size_t mostPrefixes = 5;

/// Returns the prefixes of the keys that deserve an arm, shortest first.
static SmallVector<int64_t> choosePrefixes(AttentionOp op) {
  SmallVector<int64_t> shape = getScoreShape(op), prefixes;
  auto first =
      int64_t(std::bit_ceil<uint64_t>(std::max(leastKeys, shape[QueryDim])));
  if (shape[KeyDim] < 2 * first || getNumElements(op) == 0)
    return {};
  Mask mask(op);
  if (!mask.movingBand)
    return {};
  // The library reads the length itself.
  for (int64_t keys = first;
       keys * 3 / 2 <= shape[KeyDim] && !suitsLibrary(op, mask, keys);
       keys *= 2)
    prefixes.push_back(keys);
  for (size_t next = 1; prefixes.size() > mostPrefixes; ++next) {
    next = next + 1 < prefixes.size() ? next : 1;
    prefixes.erase(prefixes.begin() + next);
  }
  return prefixes;
}

/// Returns the number of the first prefix that has all the keys in use.
static Value buildSelector(ArrayRef<AttentionOp> ops,
                           ArrayRef<int64_t> prefixes) {
  llvm::MapVector<Value, Value> lengths;
  for (AttentionOp op : ops) {
    Expander expander(op);
    if (Value &found = lengths[op.getMask()]; !found)
      found = Mask(op).buildLengths(expander);
  }
  Expander expander(ops.back());
  Type i32 = expander.builder.getI32Type();
  return expander.reduce(
      Combiner::Max, {}, getScoreShape(ops.back())[BatchDim],
      [&](StageBuilder &stage, Point point) {
        Value length = stage.integer(i32, 0), arm = length;
        for (Value each : llvm::make_second_range(lengths))
          length =
              stage.create<arith::MaxSIOp>(length, stage.load(each, point));
        for (auto [number, prefix] : llvm::enumerate(prefixes))
          arm = stage.create<arith::SelectOp>(
              stage.create<arith::CmpIOp>(arith::CmpIPredicate::sgt, length,
                                          stage.integer(i32, prefix)),
              stage.integer(i32, int64_t(number) + 1), arm);
        return arm;
      });
}

/// Returns the ops from `first` to `last` that can wait for the selector, and
/// moves any stores of state past them.
static SmallVector<Operation *> gather(Operation *first, Operation *last,
                                       Value selector) {
  SetVector<Value> needed;
  needed.insert(selector);
  SmallVector<Operation *> waiting;
  bool hasEffects = false;
  auto range = llvm::make_range(first->getIterator(), ++last->getIterator());
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(llvm::reverse(range)))) {
    bool isPure = isMemoryEffectFree(op);
    if (isa<ml_program::GlobalStoreOp>(op)) {
      op->moveAfter(last);
    } else if (isa<ml_program::GlobalLoadOp>(op) || (hasEffects && !isPure) ||
               llvm::any_of(op->getResults(), [&](Value result) {
                 return needed.contains(result);
               })) {
      hasEffects |= !isPure && !isa<ml_program::GlobalLoadOp>(op);
      needed.insert_range(op->getOperands());
      getUsedValuesDefinedAbove(op->getRegions(), needed);
    } else {
      waiting.push_back(op);
    }
  }
  std::ranges::reverse(waiting);
  return waiting;
}

static void keepPrefix(AttentionOp op, int64_t numKeys) {
  Expander expander(op);
  auto cut = [&](OpOperand &operand, size_t dim) {
    SmallVector<int64_t> shape(getShape(operand.get()));
    shape[dim] = std::min(shape[dim], numKeys);
    operand.set(expander.map(shape, [&](StageBuilder &stage, Point point) {
      return stage.load(operand.get(), point);
    }));
  };
  cut(op.getKeyMutable(), 2);
  cut(op.getValueMutable(), 2);
  cut(op.getMaskMutable()[0], KeyDim);
}

static void addSwitch(ArrayRef<AttentionOp> ops, ArrayRef<int64_t> prefixes) {
  Value selector = buildSelector(ops, prefixes);
  SmallVector<Operation *> body = gather(ops.front(), ops.back(), selector);
  llvm::SmallPtrSet<Operation *, 32> members(llvm::from_range, body);
  Block *block = selector.getParentBlock();
  auto isOutside = [&](Operation *user) {
    return !members.contains(block->findAncestorOpInBlock(*user));
  };
  SmallVector<Value> escaping;
  for (Operation *op : body)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(), isOutside))
        escaping.push_back(result);

  OpBuilder builder(ops.back());
  Location location = selector.getLoc();
  auto choice = SwitchOp::create(builder, location, TypeRange(escaping),
                                 selector, prefixes.size() + 1);
  for (auto [number, arm] : llvm::enumerate(choice.getArms())) {
    builder.createBlock(&arm);
    IRMapping mapping;
    for (Operation *op : body)
      builder.clone(*op, mapping);
    YieldOp::create(builder, location,
                    llvm::map_to_vector(escaping, [&](Value value) {
                      return mapping.lookup(value);
                    }));
    for (AttentionOp op : ops)
      if (number < prefixes.size() && members.contains(op))
        keepPrefix(cast<AttentionOp>(mapping.lookup(op.getOperation())),
                   prefixes[number]);
  }
  for (auto [value, result] : llvm::zip_equal(escaping, choice.getResults()))
    value.replaceAllUsesWith(result);
  for (Operation *op : llvm::reverse(body))
    op->erase();
}

/// Only the attention with the most keys gets a switch, since switches would
/// multiply each other's arms.
static void bucket(Block &block) {
  SmallVector<AttentionOp> ops;
  SmallVector<int64_t> prefixes;
  auto getSizes = [](AttentionOp op) {
    return std::pair(getScoreShape(op)[KeyDim], getShape(op)[BatchDim]);
  };
  for (AttentionOp op : block.getOps<AttentionOp>()) {
    SmallVector<int64_t> own = choosePrefixes(op);
    if (own.empty() || (!ops.empty() && getSizes(op) < getSizes(ops.front())))
      continue;
    if (ops.empty() || getSizes(op) != getSizes(ops.front())) {
      ops.clear();
      prefixes = own;
    }
    ops.push_back(op);
  }
  if (!ops.empty())
    addSwitch(ops, prefixes);
}

namespace {
struct BucketAttentionPass
    : monograph::impl::BucketAttentionBase<BucketAttentionPass> {
  void runOnOperation() override {
    SetVector<Block *> blocks;
    getOperation()->walk([&](Block *block) {
      if (!block->getOps<AttentionOp>().empty())
        blocks.insert(block);
    });
    for (Block *block : blocks)
      bucket(*block);
  }
};
} // namespace
