//===- Scheduling.cpp - The order of tensor ops ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// List scheduling. An op that would like to overwrite a tensor waits, if it
// can, until all the other readers have run. Two orders are tried: the
// program's own, and a thrifty one, which computes each tensor only when it is
// needed and runs at once any op that frees as much as it takes. The thrifty
// order is kept only if its peak is lower.
//
//===----------------------------------------------------------------------===//

#include "Scheduling.h"

#include "llvm/ADT/SetVector.h"

#include <set>

using namespace mlir;
using namespace monograph;

/// Calls `visit` with each use in `op` of a value from outside it.
static void forEachOutsideUse(Operation *op,
                              function_ref<void(OpOperand &)> visit) {
  DenseSet<Block *> inside;
  op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    if (nested != op)
      inside.insert(nested->getBlock());
    for (OpOperand &use : nested->getOpOperands())
      if (!inside.contains(use.get().getParentBlock()))
        visit(use);
  });
}

static bool canFault(Operation *op) {
  return op
      ->walk([](Operation *nested) {
        auto dispatch = dyn_cast<DispatchOp>(nested);
        return isa<WhileOp>(nested) || (dispatch && dispatch.getCanFault()) ||
                       (isa<OutsideOp>(nested) && !isMemoryEffectFree(nested))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

Dependences::Dependences(Block &block) {
  std::optional<unsigned> lastFault;
  for (Operation &op : block.without_terminator()) {
    llvm::SetVector<Value, SmallVector<Value>> reads;
    forEachOutsideUse(&op, [&](OpOperand &use) { reads.insert(use.get()); });
    Node node{&op, reads.takeVector()};
    for (Value value : node.reads)
      if (std::optional<unsigned> producer = findProducer(value))
        node.predecessors.push_back(*producer);
    if (canFault(&op)) {
      if (lastFault)
        node.predecessors.push_back(*lastFault);
      lastFault = nodes.size();
    }
    positions[&op] = nodes.size();
    nodes.push_back(std::move(node));
  }
}

std::optional<unsigned> Dependences::findProducer(Value value) const {
  auto it = positions.find(value.getDefiningOp());
  return it == positions.end() ? std::nullopt : std::optional(it->second);
}

namespace {
struct Order {
  SmallVector<unsigned> nodes;
  int64_t peakBytes = 0;
};

class BlockScheduler {
public:
  BlockScheduler(Block &block, ArrayRef<Update> updates,
                 const KernelAliasing &aliasing);

  /// Reorders the block and returns its peak.
  int64_t run();

private:
  /// What the schedule needs to know of a node besides its dependences.
  struct Task {
    SmallVector<unsigned> successors;
    /// The tensors that it would like to overwrite, which it also `reads`.
    SmallVector<Value> overwrites;
    int64_t resultBytes = 0;
    int64_t nestedPeak = 0;
  };

  void addOverwrite(unsigned node, Value value);
  /// Returns the bytes that are freed once `value` has no more readers.
  int64_t getOwnedBytes(Value value) const;
  SmallVector<unsigned> rankByDemand() const;
  Order getOrder(ArrayRef<unsigned> ranks, bool isThrifty) const;

  Block &block;
  Dependences graph;
  std::vector<Task> tasks;
  DenseMap<Value, SmallVector<unsigned>> readers;
  DenseSet<Value> yielded;
};
} // namespace

static int64_t scheduleRegions(Operation *op, const KernelAliasing &aliasing) {
  SmallVector<Update> updates;
  if (auto loop = dyn_cast<WhileOp>(op))
    for (auto [next, carry] :
         llvm::zip_equal(loop.getNextCarries(), loop.getBody()->getArguments()))
      updates.emplace_back(next, carry);
  int64_t peak = 0;
  for (Region &region : op->getRegions())
    for (Block &block : region)
      peak = std::max(peak, schedule(block, updates, aliasing));
  return peak;
}

BlockScheduler::BlockScheduler(Block &block, ArrayRef<Update> updates,
                               const KernelAliasing &aliasing)
    : block(block), graph(block), tasks(graph.nodes.size()),
      yielded(llvm::from_range, block.getTerminator()->getOperands()) {
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    tasks[index].nestedPeak = scheduleRegions(node.op, aliasing);
    for (Value result : node.op->getResults())
      tasks[index].resultBytes += getOwnedBytes(result);
    for (unsigned predecessor : node.predecessors)
      tasks[predecessor].successors.push_back(index);
    forEachOutsideUse(node.op, [&](OpOperand &use) {
      Operation *user = use.getOwner();
      bool isInit = isa<WhileOp>(user) && use.getOperandNumber() > 0;
      if (isInit || llvm::any_of(user->getResults(), [&](Value result) {
            return aliasing.getDestination(result) == &use;
          }))
        addOverwrite(index, use.get());
    });
  }
  for (auto [next, old] : updates)
    if (std::optional<unsigned> producer = graph.findProducer(next))
      addOverwrite(*producer, old);
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    for (Value value : node.reads)
      readers[value].push_back(index);
}

void BlockScheduler::addOverwrite(unsigned node, Value value) {
  // Copying a scalar costs less than waiting for its readers.
  if (yielded.contains(value) || getNumElements(value) <= 1)
    return;
  tasks[node].overwrites.push_back(value);
  if (!llvm::is_contained(graph.nodes[node].reads, value))
    graph.nodes[node].reads.push_back(value);
}

int64_t BlockScheduler::getOwnedBytes(Value value) const {
  return graph.findProducer(value) &&
                 isa<DispatchOp, LibraryOp, CondOp, SwitchOp, WhileOp>(
                     value.getDefiningOp())
             ? getByteSize(value.getType())
             : 0;
}

/// Numbers the nodes in post-order, from those that have no successors.
SmallVector<unsigned> BlockScheduler::rankByDemand() const {
  SmallVector<unsigned> ranks(tasks.size()), numVisited(tasks.size());
  BitVector isSeen(tasks.size());
  unsigned nextRank = 0;
  for (unsigned root : llvm::seq<unsigned>(tasks.size())) {
    if (!tasks[root].successors.empty())
      continue;
    for (SmallVector<unsigned> path = {root}; !path.empty();) {
      unsigned node = path.back();
      isSeen.set(node);
      ArrayRef<unsigned> predecessors = graph.nodes[node].predecessors;
      if (numVisited[node] == predecessors.size())
        ranks[path.pop_back_val()] = nextRank++;
      else if (unsigned next = predecessors[numVisited[node]++]; !isSeen[next])
        path.push_back(next);
    }
  }
  return ranks;
}

Order BlockScheduler::getOrder(ArrayRef<unsigned> ranks, bool isThrifty) const {
  DenseMap<Value, unsigned> numReadersLeft;
  for (const auto &[value, nodes] : readers)
    numReadersLeft[value] = nodes.size();
  auto getFreedBytes = [&](unsigned node) {
    int64_t bytes = 0;
    for (Value value : graph.nodes[node].reads)
      if (numReadersLeft[value] == 1 && !yielded.contains(value))
        bytes += getOwnedBytes(value);
    return bytes;
  };

  using Priority = std::tuple<bool, bool, unsigned, unsigned>;
  std::set<Priority> ready;
  std::vector<std::optional<Priority>> priorities(tasks.size());
  auto enqueue = [&](unsigned node) {
    if (priorities[node])
      ready.erase(*priorities[node]);
    bool shouldWait = llvm::any_of(tasks[node].overwrites, [&](Value value) {
      return numReadersLeft[value] > 1;
    });
    bool grows = isThrifty && getFreedBytes(node) < tasks[node].resultBytes;
    priorities[node] = {shouldWait, grows, ranks[node], node};
    ready.insert(*priorities[node]);
  };

  SmallVector<unsigned> numWaitedFor;
  for (auto [index, node] : llvm::enumerate(graph.nodes)) {
    numWaitedFor.push_back(node.predecessors.size());
    if (node.predecessors.empty())
      enqueue(index);
  }

  Order order;
  int64_t liveBytes = 0;
  while (!ready.empty()) {
    unsigned node = std::get<3>(ready.extract(ready.begin()).value());
    priorities[node].reset();
    order.nodes.push_back(node);
    const Task &task = tasks[node];
    order.peakBytes =
        std::max(order.peakBytes,
                 liveBytes + std::max(task.resultBytes, task.nestedPeak));
    liveBytes += task.resultBytes - getFreedBytes(node);

    for (Value value : graph.nodes[node].reads)
      if (--numReadersLeft[value] == 1)
        for (unsigned reader : readers.at(value))
          if (priorities[reader])
            enqueue(reader);
    for (unsigned successor : task.successors)
      if (--numWaitedFor[successor] == 0)
        enqueue(successor);
  }
  return order;
}

int64_t BlockScheduler::run() {
  Order plain = getOrder(llvm::to_vector(llvm::seq<unsigned>(tasks.size())),
                         /*isThrifty=*/false);
  Order thrifty = getOrder(rankByDemand(), /*isThrifty=*/true);
  const Order &best = thrifty.peakBytes < plain.peakBytes ? thrifty : plain;
  for (unsigned node : best.nodes)
    graph.nodes[node].op->moveBefore(block.getTerminator());
  return best.peakBytes;
}

int64_t monograph::schedule(Block &block, ArrayRef<Update> updates,
                            const KernelAliasing &aliasing) {
  return BlockScheduler(block, updates, aliasing).run();
}
