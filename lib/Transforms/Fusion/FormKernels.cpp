//===- FormKernels.cpp - Group stages into kernels ------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The ops of a block form a graph of groups, at first one op each. In program
// order, each stage's group absorbs those of its producers, nearest first,
// where that makes no cycle and the cost model predicts a gain. The groups are
// then put in order and outlined, and equal kernels are shared.
//
//===----------------------------------------------------------------------===//

#include "KernelCost.h"
#include "monograph/Analysis/Fingerprint.h"
#include "monograph/Transforms/Passes.h"

#include "mlir/Transforms/RegionUtils.h"

#include <deque>
#include <queue>

namespace monograph {
#define GEN_PASS_DEF_FORMKERNELS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// Past this many groups the search for a cycle assumes one, to stay linear.
constexpr size_t maxSearch = 128;

namespace {
struct Group {
  /// The last op, which is the only one unless the plan has stages.
  Operation *last = nullptr;
  KernelPlan plan;
  llvm::SmallSetVector<Group *, 4> predecessors, successors;
  /// Greater than that of every predecessor.
  unsigned depth = 0;
};

class GroupGraph {
public:
  explicit GroupGraph(Block &block);

  /// Returns the groups, each after those that it depends on.
  SmallVector<Group *> sort();

private:
  void add(Operation &op);
  void addEdge(Operation *from, Group &to);
  void absorbProducers(Group &group, ArrayRef<Operation *> producers);
  void absorb(Group &group, Group &producer, KernelPlan plan);

  KernelCostModel model;
  std::deque<Group> groups;
  DenseMap<Operation *, Group *> groupOf;
  DenseMap<Value, SmallVector<Operation *>> readers;
  Operation *lastEffect = nullptr;
};

class Outliner {
public:
  explicit Outliner(ModuleOp module) : symbols(module) {}

  /// Replaces the stages of `plan` with a dispatch at `builder`.
  void outline(const KernelPlan &plan, OpBuilder &builder);

private:
  SymbolTable symbols;
  DenseMap<Fingerprint, KernelOp> kernels;
};
} // namespace

GroupGraph::GroupGraph(Block &block) : model(getTarget(block.getParentOp())) {
  for (Operation &op : block.without_terminator())
    add(op);
}

void GroupGraph::addEdge(Operation *from, Group &to) {
  Group *source = groupOf.lookup(from);
  if (!source || source == &to)
    return;
  source->successors.insert(&to);
  to.predecessors.insert(source);
  to.depth = std::max(to.depth, source->depth + 1);
}

void GroupGraph::add(Operation &op) {
  Group &group = groups.emplace_back();
  group.last = &op;
  groupOf[&op] = &group;

  // What an op overwrites is first read by all the ops before it, or it would
  // have to be copied.
  if (isa<ScatterOp, WhileOp, OutsideOp>(op))
    for (Value tensor : op.getOperands())
      for (Operation *reader :
           std::exchange(readers[lookThroughReshapes(tensor)], {}))
        addEdge(reader, group);

  SetVector<Value> operands(op.operand_begin(), op.operand_end());
  getUsedValuesDefinedAbove(op.getRegions(), operands);
  SmallVector<Operation *> producers;
  for (Value operand : operands) {
    readers[lookThroughReshapes(operand)].push_back(&op);
    if (Operation *producer = operand.getDefiningOp();
        groupOf.contains(producer)) {
      addEdge(producer, group);
      producers.push_back(producer);
    }
  }
  if (!isMemoryEffectFree(&op))
    addEdge(std::exchange(lastEffect, &op), group);

  if (auto stage = dyn_cast<StageOp>(op)) {
    group.plan = model.planAlone(stage);
    llvm::sort(producers, [&](Operation *a, Operation *b) {
      unsigned depthA = groupOf[a]->depth, depthB = groupOf[b]->depth;
      return depthA != depthB ? depthA > depthB : b->isBeforeInBlock(a);
    });
    absorbProducers(group, producers);
  }
}

/// Returns true if a path may lead from `from` through another group to `to`.
static bool mayHaveDetour(Group &from, Group &to) {
  llvm::SmallSetVector<Group *, 16> reached;
  reached.insert(&from);
  size_t steps = 0;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (Group *successor : reached[next]->successors) {
      if ((successor == &to && next > 0) || ++steps > maxSearch)
        return true;
      if (successor->depth < to.depth)
        reached.insert(successor);
    }
  }
  return false;
}

void GroupGraph::absorbProducers(Group &group,
                                 ArrayRef<Operation *> producers) {
  for (Operation *op : producers) {
    Group &producer = *groupOf[op];
    // A tensor that leaves the region of a pool is really in that pool.
    if (&producer == &group || producer.plan.stages.empty() ||
        getPool(op) != getPool(group.last) || mayHaveDetour(producer, group))
      continue;
    KernelPlan plan = model.planTogether(producer.plan, group.plan);
    if (plan.time < producer.plan.time + group.plan.time)
      absorb(group, producer, std::move(plan));
  }
}

void GroupGraph::absorb(Group &group, Group &producer, KernelPlan plan) {
  group.plan = std::move(plan);
  for (StageOp stage : producer.plan.stages)
    groupOf[stage] = &group;
  for (Group *predecessor : producer.predecessors) {
    predecessor->successors.remove(&producer);
    addEdge(predecessor->last, group);
  }
  SmallVector<Group *> deepened;
  for (Group *successor : producer.successors) {
    successor->predecessors.remove(&producer);
    addEdge(group.last, *successor);
    deepened.push_back(successor);
  }
  producer = {};

  while (!deepened.empty()) {
    Group *from = deepened.pop_back_val();
    for (Group *successor : from->successors) {
      if (successor->depth > from->depth)
        continue;
      successor->depth = from->depth + 1;
      deepened.push_back(successor);
    }
  }
}

SmallVector<Group *> GroupGraph::sort() {
  auto isLater = [](Group *a, Group *b) {
    return b->last->isBeforeInBlock(a->last);
  };
  std::priority_queue<Group *, std::vector<Group *>, decltype(isLater)> ready;
  DenseMap<Group *, size_t> numDone;
  for (Group &group : groups)
    if (group.last && group.predecessors.empty())
      ready.push(&group);

  SmallVector<Group *> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (Group *successor : order.back()->successors)
      if (++numDone[successor] == successor->predecessors.size())
        ready.push(successor);
  }
  return order;
}

/// Returns the stage whose location best stands for the kernel.
static StageOp getMainStage(const KernelPlan &plan) {
  return *llvm::max_element(plan.stages, [](StageOp a, StageOp b) {
    return ShapedType::getNumElements(a.getDomain()) <
           ShapedType::getNumElements(b.getDomain());
  });
}

void Outliner::outline(const KernelPlan &plan, OpBuilder &builder) {
  Location location = getMainStage(plan).getLoc();
  FlatSymbolRefAttr pool = getPool(plan.stages.front());
  auto replicated = llvm::map_to_vector(plan.stages, [&](StageOp stage) {
    return plan.rows > 1 && plan.replicated.contains(stage);
  });
  OpBuilder inner(builder.getContext());
  auto kernel = KernelOp::create(inner, location,
                                 ("kernel" + Twine(kernels.size())).str(),
                                 plan.rows, replicated);
  Block *body = inner.createBlock(&kernel.getRegion());
  for (StageOp stage : plan.stages) {
    stage->moveBefore(body, body->end());
    stage->removeDiscardableAttr(MonographDialect::poolAttrName);
  }

  // A scatter's destination gets an argument of its own, as it is written.
  SmallVector<Value> inputs, outputs;
  DenseMap<Value, Value> arguments;
  auto addArgument = [&](Value input) {
    inputs.push_back(input);
    return body->addArgument(input.getType(), input.getLoc());
  };
  body->walk([&](Operation *op) {
    if (auto scatter = dyn_cast<ScatterOp>(op))
      scatter.getDestinationMutable().set(
          addArgument(scatter.getDestination()));
    auto load = dyn_cast<LoadOp>(op);
    if (!load || load.getTensor().getParentBlock() == body)
      return;
    Value &argument = arguments[load.getTensor()];
    if (!argument)
      argument = addArgument(load.getTensor());
    load.getTensorMutable().set(argument);
  });
  auto isOutside = [&](Operation *user) { return !kernel->isAncestor(user); };
  for (StageOp stage : plan.stages)
    for (Value result : stage->getResults())
      if (isa<ScatterOp>(*stage) || llvm::any_of(result.getUsers(), isOutside))
        outputs.push_back(result);
  YieldOp::create(inner, location, outputs);

  auto [entry, isNew] = kernels.try_emplace(Fingerprint(kernel), kernel);
  if (isNew)
    symbols.insert(kernel);
  ArrayAttr pools;
  if (pool)
    pools = builder.getArrayAttr(SmallVector<Attribute>(outputs.size(), pool));
  auto dispatch = DispatchOp::create(builder, location, TypeRange(outputs),
                                     entry->second.getSymName(), inputs,
                                     kernel.canFault(), pools);
  for (auto [output, result] : llvm::zip_equal(outputs, dispatch.getResults()))
    output.replaceUsesWithIf(
        result, [&](OpOperand &use) { return isOutside(use.getOwner()); });
  if (!isNew)
    kernel.erase();
}

static void formKernels(Block &block, Outliner &outliner) {
  GroupGraph graph(block);
  auto builder = OpBuilder::atBlockTerminator(&block);
  for (Group *group : graph.sort()) {
    if (!group->plan.stages.empty()) {
      outliner.outline(group->plan, builder);
      continue;
    }
    group->last->moveBefore(block.getTerminator());
    for (Region &region : group->last->getRegions())
      for (Block &nested : region)
        formKernels(nested, outliner);
  }
}

namespace {
struct FormKernelsPass : monograph::impl::FormKernelsBase<FormKernelsPass> {
  void runOnOperation() override {
    Outliner outliner(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Block &block : function.getBody())
        formKernels(block, outliner);
  }
};
} // namespace
