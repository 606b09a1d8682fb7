//===- Coalescing.cpp - Which tensors share a buffer ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Greedy coalescing with the value-based interference of Boissinot et al.,
// "Revisiting out-of-SSA translation for correctness, code quality, and
// efficiency" (2009): two tensors interfere if they are live at one time,
// unless they are copies of the same tensor. An op's operands die just before
// its results are born, and a pair that its kernel cannot share is a conflict
// of its own. Each merge walks the smaller group, so all of them take O(n log²
// n).
//
//===----------------------------------------------------------------------===//

#include "Coalescing.h"

#include "../Accesses.h"

#include "monograph/Analysis/Timeline.h"

#include <map>

using namespace mlir;
using namespace monograph;
using planner::Interval;

namespace {
/// What a buffer holds at each time.
class Occupancy {
public:
  /// `contents` must agree with whatever is held during `time`.
  void add(Interval time, Value contents);
  void add(const Occupancy &other) {
    for (const auto &[lower, stay] : other.stays)
      add({lower, stay.upper}, stay.contents);
  }
  bool disagreesWith(const Occupancy &other) const;

private:
  struct Stay {
    int64_t upper;
    Value contents;
  };
  using Stays = std::map<int64_t, Stay>;

  llvm::iterator_range<Stays::const_iterator> getOverlaps(Interval time) const;

  /// Disjoint, and keyed by their start.
  Stays stays;
};

/// Tensors that share a buffer.
struct Group {
  SmallVector<Value, 1> tensors;
  Occupancy occupancy;
  /// Tensors that some op cannot have in the same buffer as one of these.
  SmallVector<Value, 0> conflicts;
  FlatSymbolRefAttr pool;
  bool isFixed = false;
  bool isReadOnly = false;
};

class Coalescer {
public:
  explicit Coalescer(KernelAliasing &aliasing) : aliasing(aliasing) {}

  FailureOr<BufferNumbers>
  run(func::FuncOp function, ArrayRef<FixedBuffer> fixed, const CopyPlan &plan);

private:
  Group &getGroup(Value tensor) { return groups[numbers.at(tensor)]; }
  void addTensor(Value tensor, bool isLiveFromStart);
  void addConflicts(Operation *op);
  void merge(Value a, Value b);
  bool tryToMerge(Value a, Value b);
  void reuseOperands(DispatchOp dispatch);

  KernelAliasing &aliasing;
  Timeline timeline;
  BufferNumbers numbers;
  std::vector<Group> groups;
};
} // namespace

auto Occupancy::getOverlaps(Interval time) const
    -> llvm::iterator_range<Stays::const_iterator> {
  auto first = stays.upper_bound(time.lower);
  if (first != stays.begin() && std::prev(first)->second.upper > time.lower)
    --first;
  return {first, stays.lower_bound(time.upper)};
}

void Occupancy::add(Interval time, Value contents) {
  if (time.lower >= time.upper)
    return;
  auto overlaps = getOverlaps(time);
  for (const auto &[lower, stay] : overlaps)
    time = {std::min(time.lower, lower), std::max(time.upper, stay.upper)};
  stays.erase(overlaps.begin(), overlaps.end());
  stays[time.lower] = {time.upper, contents};
}

bool Occupancy::disagreesWith(const Occupancy &other) const {
  for (const auto &[lower, stay] : stays)
    for (const auto &overlap : other.getOverlaps({lower, stay.upper}))
      if (overlap.second.contents != stay.contents)
        return true;
  return false;
}

Value monograph::getOriginal(Value tensor) {
  while (auto copy = tensor.getDefiningOp<CopyOp>())
    tensor = copy.getSource();
  return tensor;
}

FlatSymbolRefAttr monograph::getTensorPool(Value tensor) {
  auto result = dyn_cast<OpResult>(tensor);
  if (!result)
    return nullptr;
  auto dispatch = dyn_cast<DispatchOp>(result.getOwner());
  if (!dispatch || !dispatch.getPools())
    return getPool(result.getOwner());
  return dyn_cast<FlatSymbolRefAttr>(
      dispatch.getPoolsAttr()[result.getResultNumber()]);
}

static bool haveSameElements(Value a, Value b) {
  return getNumElements(a) == getNumElements(b) &&
         getElementTypeOrSelf(a) == getElementTypeOrSelf(b);
}

void Coalescer::addTensor(Value tensor, bool isLiveFromStart) {
  Value original = getOriginal(tensor);
  numbers[tensor] = groups.size();
  Group &group = groups.emplace_back();
  group.tensors.push_back(tensor);
  group.pool = getTensorPool(tensor);

  int64_t birth = 0;
  if (Operation *op = tensor.getDefiningOp()) {
    birth = timeline.getTime(op)->upper - NumMoments + After;
    // Even a result that is never read is written.
    group.occupancy.add({isLiveFromStart ? 0 : birth, birth + 1}, original);
  }
  for (Interval time : timeline.getLiveTimes(tensor))
    group.occupancy.add({std::max(time.lower, birth), time.upper}, original);
}

void Coalescer::addConflicts(Operation *op) {
  for (OpOperand &operand : op->getOpOperands()) {
    for (OpResult result : op->getResults()) {
      if (!haveSameElements(operand.get(), result) ||
          aliasing.canOverwrite(operand, result))
        continue;
      getGroup(operand.get()).conflicts.push_back(result);
      getGroup(result).conflicts.push_back(operand.get());
    }
  }
}

void Coalescer::merge(Value a, Value b) {
  if (getGroup(a).tensors.size() < getGroup(b).tensors.size())
    std::swap(a, b);
  Group &kept = getGroup(a);
  Group absorbed = std::exchange(getGroup(b), {});
  unsigned number = numbers.at(a);
  for (Value tensor : absorbed.tensors)
    numbers[tensor] = number;
  kept.tensors.append(absorbed.tensors);
  kept.conflicts.append(absorbed.conflicts);
  kept.occupancy.add(absorbed.occupancy);
  kept.isFixed |= absorbed.isFixed;
  if (!kept.pool)
    kept.pool = absorbed.pool;
}

bool Coalescer::tryToMerge(Value a, Value b) {
  const Group *small = &getGroup(a), *large = &getGroup(b);
  if (small == large)
    return true;
  if (small->tensors.size() > large->tensors.size())
    std::swap(small, large);
  if (small->isReadOnly || large->isReadOnly ||
      (small->isFixed && large->isFixed) ||
      small->occupancy.disagreesWith(large->occupancy) ||
      llvm::any_of(small->conflicts,
                   [&](Value other) { return &getGroup(other) == large; }))
    return false;
  merge(a, b);
  return true;
}

/// Writes large results over operands that nothing else reads. This saves no
/// copy, but lowers the peak.
void Coalescer::reuseOperands(DispatchOp dispatch) {
  for (Value result : dispatch.getResults()) {
    if (getByteSize(result.getType()) <= smallBytes || getGroup(result).isFixed)
      continue;
    for (Value input : dispatch.getInputs())
      if (input.hasOneUse() && haveSameElements(input, result) &&
          !getGroup(input).isFixed &&
          getGroup(input).pool == getGroup(result).pool &&
          tryToMerge(input, result))
        break;
  }
}

FailureOr<BufferNumbers> Coalescer::run(func::FuncOp function,
                                        ArrayRef<FixedBuffer> fixed,
                                        const CopyPlan &plan) {
  if (failed(timeline.addFunction(function)))
    return failure();
  DenseSet<Value> initialTensors;
  for (const FixedBuffer &buffer : fixed)
    initialTensors.insert(buffer.initial);
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value result : op->getResults())
      addTensor(result, initialTensors.contains(result));
    for (Region &region : op->getRegions())
      for (Value argument : region.getArguments())
        addTensor(argument, /*isLiveFromStart=*/false);
    if (isa<DispatchOp, LibraryOp>(op))
      addConflicts(op);
  });
  for (const FixedBuffer &buffer : fixed) {
    Group &group = getGroup(buffer.final ? buffer.final : buffer.initial);
    group.isFixed = true;
    group.isReadOnly = !buffer.final;
  }

  for (auto [a, b] : plan.ties)
    merge(a, b);
  for (CopyOp copy : plan.candidates)
    tryToMerge(copy.getSource(), copy);
  function.walk([&](DispatchOp dispatch) { reuseOperands(dispatch); });
  return std::move(numbers);
}

FailureOr<BufferNumbers> monograph::coalesce(func::FuncOp function,
                                             ArrayRef<FixedBuffer> fixed,
                                             const CopyPlan &plan,
                                             KernelAliasing &aliasing) {
  return Coalescer(aliasing).run(function, fixed, plan);
}
