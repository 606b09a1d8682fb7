//===- Timeline.cpp - A line of time through a function -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A value is live at a time if one path has an access to it both no later and
// no earlier. Control flow is structured, so this needs no fixed point: a value
// is live between the ops of its block that hold an access, throughout such an
// op if that is a loop, and by the same rule in each arm if it is a branch.
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Timeline.h"

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;
using planner::Interval;

/// Nested calls multiply, so a short program can have a very long timeline.
static constexpr int64_t maxSteps = 1 << 24;

Flow monograph::getFlow(Operation *op) {
  if (isa<CondOp, SwitchOp, IfNodeOp, IfElseNodeOp, SwitchNodeOp, ResidentOp,
          scf::IfOp, scf::IndexSwitchOp, scf::ExecuteRegionOp>(op))
    return Flow::Branch;
  if (isa<WhileOp, WhileNodeOp, scf::ForOp, scf::WhileOp>(op))
    return Flow::Loop;
  return isa<func::CallOp>(op) ? Flow::Call : Flow::None;
}

static bool takesTime(Operation *op) {
  if (isa<AllocOp, DeallocOp, GlobalBufferOp, HoldOp>(op))
    return false;
  if (getFlow(op) != Flow::None || isa<NodeOp>(op) ||
      op->hasTrait<OpTrait::IsTerminator>())
    return true;
  return op
      ->walk([](Operation *nested) {
        bool touchesMemory = llvm::any_of(nested->getOperands(), holdsMemory) ||
                             llvm::any_of(nested->getResults(), holdsMemory);
        return touchesMemory ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Returns the signal that alone steers `op`, if that is an IF node.
static SignalOp getOnlySignal(Operation *op) {
  auto node = dyn_cast_if_present<IfNodeOp>(op);
  if (!node || !node.getHandle().hasNUses(2))
    return nullptr;
  return dyn_cast<SignalOp>(
      *llvm::find_if(node.getHandle().getUsers(),
                     [&](Operation *user) { return user != op; }));
}

/// Returns true if the two are IF nodes for arms of one branch, in its order.
static bool areArmsInOrder(Operation *earlier, Operation *later) {
  SignalOp a = getOnlySignal(earlier), b = getOnlySignal(later);
  if (!a || !b || !a.getEquals() || !b.getEquals() ||
      a->getBlock() != b->getBlock() || a.getSource() != b.getSource() ||
      a.getLast() != b.getLast())
    return false;
  // A switch counts up, and a cond tests for true first.
  return a.getLast() ? a.getEquals() < b.getEquals()
                     : a.getEquals() > b.getEquals();
}

LogicalResult Timeline::addFunction(func::FuncOp function) {
  if (opTimes.contains(function))
    return success();
  if (function.isExternal())
    return function.emitOpError("has no body, so its memory is not known");
  if (!unfinishedFunctions.insert(function).second)
    return function.emitOpError("calls itself, so its memory has no bound");
  int64_t now = 0;
  if (failed(addRegion(function.getBody(), now)))
    return failure();
  unfinishedFunctions.erase(function);
  opTimes[function] = {0, now};
  return success();
}

LogicalResult Timeline::addRegion(Region &region, int64_t &now) {
  if (region.empty())
    return success();
  if (!region.hasOneBlock())
    return region.getParentOp()->emitOpError(
        "has unstructured control flow; write it with scf or mg ops");
  int64_t start = now;
  Operation *previous = nullptr;
  for (Operation &op : region.front()) {
    if (!takesTime(&op))
      continue;
    if (failed(addOp(&op, now)))
      return failure();
    if (areArmsInOrder(previous, &op)) {
      if (branchOf.try_emplace(previous, pairedBranches.size()).second)
        pairedBranches.push_back({previous});
      size_t branch = branchOf.at(previous);
      pairedBranches[branch].push_back(&op);
      branchOf[&op] = branch;
    }
    previous = &op;
  }
  blockTimes[&region.front()] = {start, now};
  return success();
}

LogicalResult Timeline::addOp(Operation *op, int64_t &now) {
  int64_t start = now;
  now += NumMoments;
  Flow flow = getFlow(op);
  if (flow == Flow::Call) {
    func::FuncOp callee = getCallee(op);
    if (failed(addFunction(callee)))
      return failure();
    now += opTimes[callee].upper + NumMoments;
  } else if (flow != Flow::None) {
    for (Region &region : op->getRegions())
      if (failed(addRegion(region, now)))
        return failure();
    now += NumMoments;
  }
  if (now > maxSteps * NumMoments)
    return op->emitOpError() << "makes its function longer than " << maxSteps
                             << " ops, with calls expanded";
  opTimes[op] = {start, now};
  return success();
}

std::optional<Interval> Timeline::getTime(Operation *op) const {
  auto it = opTimes.find(op);
  return it == opTimes.end() ? std::nullopt : std::optional(it->second);
}

func::FuncOp Timeline::getCallee(Operation *call) {
  return symbols.lookupNearestSymbolFrom<func::FuncOp>(
      call, cast<func::CallOp>(call).getCalleeAttr());
}

SmallVector<Operation *> Timeline::getUsers(Value value) const {
  SmallVector<Operation *> users;
  for (Operation *user : value.getUsers()) {
    while (!blockTimes.contains(user->getBlock()))
      user = user->getParentOp();
    if (opTimes.contains(user))
      users.push_back(user);
  }
  llvm::sort(users, [&](Operation *lhs, Operation *rhs) {
    return opTimes.at(lhs) < opTimes.at(rhs);
  });
  users.erase(llvm::unique(users), users.end());
  return users;
}

SmallVector<Interval> Timeline::getLiveTimes(Value value) const {
  SmallVector<Interval> live;
  Block *block = value.getParentBlock();
  Operation *definition = value.getDefiningOp();
  // A buffer that is only declared holds nothing until its first access.
  std::optional<int64_t> liveSince;
  if (!definition)
    liveSince = blockTimes.at(block).lower;
  else if (std::optional<Interval> time = getTime(definition)) {
    // The results of control flow were made inside it.
    int64_t birth = getFlow(definition) == Flow::None ? During : Before;
    int64_t lastStep = time->upper - NumMoments;
    liveSince = lastStep + After;
    live.push_back({lastStep + birth, *liveSince});
  }
  addLiveTimes(*block, getUsers(value), liveSince, /*isLiveOut=*/false, live);
  return live;
}

/// `accesses` are in order, and all within `block`.
void Timeline::addLiveTimes(Block &block, ArrayRef<Operation *> accesses,
                            std::optional<int64_t> liveSince, bool isLiveOut,
                            SmallVectorImpl<Interval> &live) const {
  while (!accesses.empty()) {
    Operation *op = block.findAncestorOpInBlock(*accesses.front());
    auto paired = branchOf.find(op);
    ArrayRef<Operation *> arms = paired == branchOf.end()
                                     ? ArrayRef(op)
                                     : ArrayRef(pairedBranches[paired->second]);
    int64_t end = opTimes.at(arms.back()).upper;
    bool isLiveAfter = isLiveOut || opTimes.at(accesses.back()).lower >= end;
    if (liveSince)
      live.push_back({*liveSince, opTimes.at(arms.front()).lower});
    for (Operation *arm : arms) {
      ArrayRef<Operation *> inside = accesses.take_while(
          [&](Operation *access) { return arm->isAncestor(access); });
      accesses = accesses.drop_front(inside.size());
      if (!inside.empty())
        addLiveTimes(arm, inside, liveSince.has_value(), isLiveAfter, live);
      else if (liveSince && isLiveAfter)
        live.push_back(opTimes.at(arm));
    }
    liveSince = end;
  }
  if (liveSince && isLiveOut)
    live.push_back({*liveSince, blockTimes.at(&block).upper});
}

/// `accesses` are in order, and are `op` or within it.
void Timeline::addLiveTimes(Operation *op, ArrayRef<Operation *> accesses,
                            bool isLiveIn, bool isLiveOut,
                            SmallVectorImpl<Interval> &live) const {
  Interval time = opTimes.at(op);
  int64_t first = time.lower + (isLiveIn ? Before : During);
  int64_t lastStep = time.upper - NumMoments;
  if (accesses.back() == op) {
    // What a terminator hands on is not freed by it.
    bool staysLive = isLiveOut || op->hasTrait<OpTrait::IsTerminator>();
    live.push_back({first, staysLive ? time.upper : time.lower + After});
    return;
  }
  if (getFlow(op) == Flow::Loop) {
    live.push_back({first, isLiveOut ? time.upper : lastStep});
    return;
  }

  bool isPredicate = accesses.front() == op;
  accesses = accesses.drop_front(isPredicate);
  bool isLiveInArms = isLiveIn || isPredicate;
  if (isLiveInArms)
    live.push_back({first, time.lower + NumMoments});
  for (Region &arm : op->getRegions()) {
    if (arm.empty())
      continue;
    Interval armTime = blockTimes.at(&arm.front());
    ArrayRef<Operation *> inside = accesses.take_while([&](Operation *access) {
      return opTimes.at(access).lower < armTime.upper;
    });
    accesses = accesses.drop_front(inside.size());
    addLiveTimes(arm.front(), inside,
                 isLiveInArms ? std::optional(armTime.lower) : std::nullopt,
                 isLiveOut, live);
  }
  if (isLiveOut)
    live.push_back({lastStep, time.upper});
}
