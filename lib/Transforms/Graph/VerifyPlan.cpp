//===- VerifyPlan.cpp - Check a planned graph -----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This checker shares no code with the passes that make a plan, and believes
// neither their lifetimes nor the places of `mg.alloc` and `mg.dealloc`.
//
// 1. No two nodes race: if edges do not order them, then neither writes what
//    the other touches. The same goes for the parts of one launch.
// 2. So every execution does what program order does, and one walk in that
//    order can check the memory rule. Touching a buffer evicts all that overlap
//    it, and an evicted buffer may not be touched again. Each arm starts from
//    the state before its branch, and IF nodes that test one number for
//    different values count as arms. A buffer that a loop uses but does not
//    allocate crosses the back edge, so it counts as touched before the loop
//    and after it.
// 3. If the module is scheduled, the threads of a block do not race either.
//
//===----------------------------------------------------------------------===//

#include "VerifyPlan/Checks.h"
#include "monograph/Analysis/Schedule.h"
#include "monograph/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

namespace monograph {
#define GEN_PASS_DEF_VERIFYPLAN
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

namespace {
/// What the walk knows of the buffers in arenas.
class Residents {
public:
  LogicalResult touch(const Touch &touch);

  /// Calls `visit` on each arm, and keeps the worst that any of them leaves.
  LogicalResult visitArms(ArrayRef<Region *> arms,
                          function_ref<LogicalResult(Block &)> visit);

private:
  struct State {
    /// In order of severity.
    enum Kind { Unwritten, Resident, Evicted } kind = Unwritten;
    Place place = {};
    /// The touch that evicted the buffer.
    Touch evictor = {};
  };

  void setState(Value buffer, const State &state);

  DenseMap<Value, State> states;
  /// The resident buffers of each arena, by their ends. After a branch, those
  /// from different arms may overlap.
  DenseMap<const void *, std::multimap<int64_t, Value>> byEnd;
  /// The most bytes that any resident buffer has had.
  int64_t largest = 0;
  /// The earlier states that changes have replaced.
  std::vector<std::pair<Value, State>> trail;
};

class PlanVerifier {
public:
  LogicalResult verify(func::FuncOp function);

private:
  LogicalResult verifyAllocation(AllocOp alloc);
  LogicalResult verifyBlock(Block &block);
  LogicalResult touchAll(ArrayRef<Touch> touches);
  LogicalResult verifyWork(ArrayRef<Touch> touches);
  LogicalResult verifyLoop(WhileNodeOp loop, ArrayRef<Touch> touches);
  LogicalResult verifyBranch(ArrayRef<NodeOp> alternatives);

  DictionaryAttr arenas;
  Residents residents;
};

struct VerifyPlanPass : monograph::impl::VerifyPlanBase<VerifyPlanPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(PlanVerifier().verify(function)))
        return signalPassFailure();
    if (isScheduled(getOperation()) && failed(verifyKernels(getOperation())))
      signalPassFailure();
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// The memory rule
//===----------------------------------------------------------------------===//

void Residents::setState(Value buffer, const State &state) {
  State &current = states[buffer];
  trail.emplace_back(buffer, current);
  if (current.kind == State::Resident) {
    std::multimap<int64_t, Value> &arena = byEnd[current.place.space];
    auto it = arena.lower_bound(current.place.end);
    while (it->second != buffer)
      ++it;
    arena.erase(it);
  }
  current = state;
  if (state.kind == State::Resident)
    byEnd[state.place.space].emplace(state.place.end, buffer);
}

LogicalResult Residents::touch(const Touch &touch) {
  if (!touch.value.getDefiningOp<AllocOp>() ||
      touch.place.begin == touch.place.end)
    return success();
  State state = states.lookup(touch.value);
  if (state.kind == State::Evicted) {
    InFlightDiagnostic error =
        touch.op->emitOpError("needs a buffer whose bytes another has taken");
    error.attachNote(touch.value.getLoc())
        << "the buffer has bytes " << touch.place.begin << " to "
        << touch.place.end;
    error.attachNote(state.evictor.value.getLoc())
        << "the other has bytes " << state.evictor.place.begin << " to "
        << state.evictor.place.end;
    error.attachNote(state.evictor.op->getLoc()) << "and is used here";
    return error;
  }
  if (state.kind == State::Unwritten && touch.reads) {
    InFlightDiagnostic error =
        touch.op->emitOpError("reads a buffer that nothing has written");
    error.attachNote(touch.value.getLoc()) << "the buffer is allocated here";
    return error;
  }

  SmallVector<Value> evicted;
  const std::multimap<int64_t, Value> &arena = byEnd[touch.place.space];
  int64_t reach = touch.place.end + largest;
  for (auto it = arena.upper_bound(touch.place.begin);
       it != arena.end() && it->first < reach; ++it)
    if (it->second != touch.value &&
        states.at(it->second).place.overlaps(touch.place))
      evicted.push_back(it->second);
  for (Value buffer : evicted)
    setState(buffer, {State::Evicted, {}, touch});
  if (state.kind == State::Unwritten) {
    setState(touch.value, {State::Resident, touch.place});
    largest = std::max(largest, touch.place.end - touch.place.begin);
  }
  return success();
}

LogicalResult Residents::visitArms(ArrayRef<Region *> arms,
                                   function_ref<LogicalResult(Block &)> visit) {
  llvm::MapVector<Value, State> worst;
  for (Region *arm : arms) {
    size_t start = trail.size();
    if (failed(visit(arm->front())))
      return failure();
    while (trail.size() > start) {
      auto [buffer, earlier] = trail.back();
      if (State state = states.at(buffer); state.kind > worst[buffer].kind)
        worst[buffer] = state;
      setState(buffer, earlier);
      trail.resize(trail.size() - 2);
    }
  }
  for (const auto &[buffer, state] : worst)
    setState(buffer, state);
  return success();
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

static bool isWritable(Value value) {
  if (auto global = value.getDefiningOp<GlobalBufferOp>())
    return !global.getConstant();
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return true;
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  unsigned number = argument.getArgNumber();
  return function.getArgAttr(number, MonographDialect::resultAttrName) ||
         function.getArgAttr(number, MonographDialect::mutatedAttrName);
}

/// Verifies that a launch in `block` sets the handle of `node`, before it if
/// that is in the same block.
static LogicalResult verifySignalled(Operation *node, Block *block) {
  for (Operation *user : node->getOperand(0).getUsers()) {
    Operation *launch = user->getParentOp();
    if (user != node && launch->getBlock() == block &&
        (block != node->getBlock() || launch->isBeforeInBlock(node)))
      return success();
  }
  return node->emitOpError()
         << "expected a launch "
         << (block == node->getBlock() ? "before it" : "in its body")
         << " to set its handle";
}

/// Returns the only signal that steers `node`, if that is an IF node and the
/// signal tests for one value.
static SignalOp getTest(Operation *node) {
  if (!isa<IfNodeOp>(node) || !node->getOperand(0).hasNUses(2))
    return nullptr;
  for (Operation *user : node->getOperand(0).getUsers())
    if (auto signal = dyn_cast<SignalOp>(user); signal && signal.getEquals())
      return signal;
  return nullptr;
}

/// Returns the first of `nodes`, and those after it of which at most one runs.
static ArrayRef<NodeOp> takeAlternatives(ArrayRef<NodeOp> nodes) {
  SignalOp first = getTest(nodes.front());
  if (!first)
    return nodes.take_front();
  DenseSet<Attribute> values;
  return nodes.take_while([&](NodeOp node) {
    SignalOp test = getTest(node);
    return test && test->getBlock() == first->getBlock() &&
           test.getSource() == first.getSource() &&
           test.getLast() == first.getLast() &&
           values.insert(test.getEqualsAttr()).second;
  });
}

LogicalResult PlanVerifier::touchAll(ArrayRef<Touch> touches) {
  return success(llvm::all_of(touches, [&](const Touch &touch) {
    return succeeded(residents.touch(touch));
  }));
}

/// `touches` are those of one launch or library call.
LogicalResult PlanVerifier::verifyWork(ArrayRef<Touch> touches) {
  for (const Touch &touch : touches)
    if (touch.writes && !isWritable(touch.value))
      return touch.op->emitOpError("writes to an input or a constant");
  return failure(failed(verifyParts(touches)) || failed(touchAll(touches)));
}

LogicalResult PlanVerifier::verifyBranch(ArrayRef<NodeOp> alternatives) {
  SmallVector<Region *> arms;
  for (NodeOp node : alternatives) {
    if (failed(verifySignalled(node, node->getBlock())))
      return failure();
    llvm::append_range(arms, llvm::make_pointer_range(node->getRegions()));
  }
  return residents.visitArms(arms,
                             [&](Block &arm) { return verifyBlock(arm); });
}

LogicalResult PlanVerifier::verifyLoop(WhileNodeOp loop,
                                       ArrayRef<Touch> touches) {
  Touches crossing;
  for (Touch touch : touches) {
    touch.reads = false;
    if (!loop.getRegion().isAncestor(touch.value.getParentRegion()))
      crossing.push_back(touch);
  }
  return failure(failed(verifySignalled(loop, loop->getBlock())) ||
                 failed(verifySignalled(loop, loop.getBody())) ||
                 failed(touchAll(crossing)) ||
                 failed(verifyBlock(*loop.getBody())) ||
                 failed(touchAll(crossing)));
}

LogicalResult PlanVerifier::verifyBlock(Block &block) {
  auto nodes = llvm::to_vector(block.getOps<NodeOp>());
  auto touches = llvm::map_to_vector(nodes, getTouches);
  if (failed(verifyEdges(nodes, touches)))
    return failure();
  for (size_t index = 0; index < nodes.size();) {
    ArrayRef<NodeOp> next = takeAlternatives(ArrayRef(nodes).drop_front(index));
    LogicalResult result =
        TypeSwitch<Operation *, LogicalResult>(next.front())
            .Case<LaunchOp, CallNode>(
                [&](auto) { return verifyWork(touches[index]); })
            .Case([&](WhileNodeOp loop) {
              return verifyLoop(loop, touches[index]);
            })
            .Case([&](ResidentOp node) {
              return failure(failed(verifyCopiesBack(node, touches[index])) ||
                             failed(verifyBlock(*node.getBody())));
            })
            .Case<IfNodeOp, IfElseNodeOp, SwitchNodeOp>(
                [&](auto) { return verifyBranch(next); })
            .Default([](Operation *op) -> LogicalResult {
              return op->emitOpError(
                  "is a kind of node that the checker does not know");
            });
    if (failed(result))
      return failure();
    index += next.size();
  }
  return success();
}

LogicalResult PlanVerifier::verifyAllocation(AllocOp alloc) {
  auto arena =
      arenas ? arenas.getAs<DenseI64ArrayAttr>(alloc.getPoolName()) : nullptr;
  if (!alloc.getOffset() || !arena || arena.empty())
    return alloc.emitOpError("has no place in an arena; first run "
                             "'mg-plan-memory'");
  int64_t offset = *alloc.getOffset(), bytes = getByteSize(alloc.getType());
  if (bytes > arena[0] || offset > arena[0] - bytes)
    return alloc.emitOpError() << "has " << bytes << " bytes at " << offset
                               << ", but its arena has only " << arena[0];
  int64_t alignment = alloc.getType().getNumElements() == 1 ? bytes : 16;
  if (llvm::any_of(alloc->getUsers(), llvm::IsaPred<CallNode>))
    alignment = 256;
  if (offset % alignment != 0)
    return alloc.emitOpError() << "expected an offset that is a multiple of "
                               << alignment << ", but got " << offset;
  return success();
}

LogicalResult PlanVerifier::verify(func::FuncOp function) {
  arenas =
      getMonographDialect(function)->getArenasAttrHelper().getAttr(function);
  WalkResult result = function.getBody().walk<WalkOrder::PreOrder>(
      [&](Operation *op) -> WalkResult {
        if (auto alloc = dyn_cast<AllocOp>(op))
          return verifyAllocation(alloc);
        if (isa<NodeOp, RunOp, SignalOp, LoopSignalOp, HandleOp, HoldOp,
                DeallocOp, GlobalBufferOp, YieldOp, func::ReturnOp>(op))
          return WalkResult::advance();
        return op->emitOpError("cannot be in a planned graph");
      });
  if (result.wasInterrupted())
    return failure();
  return function.isExternal() ? success() : verifyBlock(function.front());
}
