//===- Lifetimes.cpp - Which memory is needed when ------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The timeline says when each value is live. This walks the program in order,
// into every call, and gives each value the set of storage that it may lie in.
// Storage is live whenever one of those values is.
//
// - A view lies in the storage of its source.
// - An update lies in its destination's if nothing needs that afterwards.
// - A branch's result lies wherever an arm's does, and the arms share one piece
//   of storage if they can.
// - A loop's carry has storage for the whole loop. It takes over that of its
//   first value, and shares it with its next value, if it can.
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Lifetimes.h"

#include "Aliasing.h"

#include "monograph/Analysis/Timeline.h"
#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/AddressRanges.h"

using namespace mlir;
using namespace monograph;
using planner::Interval;
using Kind = Storage::Kind;

namespace {
/// Storage whose lifetime is still growing.
struct Owner {
  Storage storage;
  /// The owner that this one was merged into, or else itself.
  unsigned leader;
  bool isWritable;
  llvm::AddressRanges live = {};
  SmallVector<std::pair<int64_t, Operation *>> uses = {};
};

/// Indices of owners. It is empty for a value that takes no memory.
using Owners = SmallVector<unsigned, 2>;

/// One call of a function.
struct Frame {
  explicit Frame(int64_t start) : start(start) {}

  int64_t start;
  DenseMap<Value, Owners> owners;
};

class LifetimeBuilder {
public:
  FailureOr<Lifetimes> build(func::FuncOp function);

private:
  Owners allocate(Value value, Kind kind = Kind::Temporary);
  Owners getResident(Value value, Attribute identity, Kind kind);
  Owners getOwners(Value value);
  void bind(Value value, const Owners &owners);
  void keepLive(const Owners &owners, Interval time);
  bool canOverwrite(const Owners &owners, Operation *op);
  void shareIfDisjoint(const Owners &owners);

  void bindArguments(func::FuncOp function);
  OperandRange visitBlock(Block &block);
  void visitBranch(Operation *branch);
  void visitLoop(Operation *loop);
  void visitCall(Operation *call);
  Owners placeLoad(ml_program::GlobalLoadOp load);
  Owners placeResult(OpResult result);
  bool readsWhileWriting(OpOperand &destination);
  Lifetimes finish(int64_t end);

  Timeline timeline;
  SymbolTableCollection symbols;
  std::vector<Owner> allOwners;
  std::vector<Step> steps;
  /// Weights and state, by their symbol or their value.
  DenseMap<Attribute, Owners> residents;
  SmallVector<Frame> frames;
  unsigned depth = 0;
  int64_t room = planner::maxTotalBytes;
  bool hasFailed = false;
};
} // namespace

int64_t Step::getWorkTime() const { return time.lower + During; }

StringRef monograph::stringifyKind(Kind kind) {
  constexpr StringLiteral names[] = {"temporary", "input", "result", "weight",
                                     "state"};
  return names[llvm::to_underlying(kind)];
}

//===----------------------------------------------------------------------===//
// Owners
//===----------------------------------------------------------------------===//

/// Returns the size of `type`, if it is known and at most `limit`.
static std::optional<int64_t> getStaticBytes(ShapedType type, int64_t limit) {
  if (!type.hasStaticShape() || !type.getElementType().isIntOrIndexOrFloat())
    return std::nullopt;
  uint64_t bytes = getByteSize(type.getElementType());
  for (uint64_t extent : type.getShape())
    bytes = llvm::SaturatingMultiply(bytes, extent);
  return bytes <= static_cast<uint64_t>(limit) ? std::optional(bytes)
                                               : std::nullopt;
}

Owners LifetimeBuilder::allocate(Value value, Kind kind) {
  if (!holdsMemory(value))
    return {};
  std::optional<int64_t> bytes =
      getStaticBytes(cast<ShapedType>(value.getType()), room);
  if (!bytes) {
    emitError(value.getLoc()) << "cannot count the bytes of " << value.getType()
                              << ": expected a static shape, integers or "
                                 "floats, and under 2^61 bytes in all";
    hasFailed = true;
    return {};
  }
  room -= *bytes;
  unsigned index = allOwners.size();
  allOwners.push_back({{kind, value, *bytes}, index, kind == Kind::Temporary});
  return {index};
}

Owners LifetimeBuilder::getResident(Value value, Attribute identity,
                                    Kind kind) {
  auto [it, isNew] = residents.try_emplace(identity);
  if (isNew)
    it->second = allocate(value, kind);
  return it->second;
}

Owners LifetimeBuilder::getOwners(Value value) {
  Owners leaders;
  for (unsigned index : frames.back().owners.lookup(value)) {
    while (allOwners[index].leader != index)
      index = allOwners[index].leader;
    if (!llvm::is_contained(leaders, index))
      leaders.push_back(index);
  }
  return leaders;
}

/// `time` is counted from the start of the current call.
void LifetimeBuilder::keepLive(const Owners &owners, Interval time) {
  uint64_t start = frames.back().start;
  for (unsigned index : owners)
    allOwners[index].live.insert({start + time.lower, start + time.upper});
}

/// Records that `value` lies in one of `owners`.
void LifetimeBuilder::bind(Value value, const Owners &owners) {
  if (owners.empty())
    return;
  frames.back().owners[value] = owners;
  Owners leaders = getOwners(value);
  for (Interval time : timeline.getLiveTimes(value))
    keepLive(leaders, time);
  for (Operation *user : timeline.getUsers(value))
    for (unsigned index : leaders)
      allOwners[index].uses.emplace_back(
          frames.back().start + timeline.getTime(user)->lower, user);
}

/// Returns true if `owners` hold nothing that is needed once `op` has started.
bool LifetimeBuilder::canOverwrite(const Owners &owners, Operation *op) {
  int64_t after = frames.back().start + timeline.getTime(op)->lower + After;
  return !owners.empty() && llvm::all_of(owners, [&](unsigned index) {
    return allOwners[index].isWritable &&
           !allOwners[index].live.contains(after);
  });
}

static bool canShare(const Owner &lhs, const Owner &rhs) {
  if (lhs.storage.kind != Kind::Temporary ||
      rhs.storage.kind != Kind::Temporary ||
      lhs.storage.bytes != rhs.storage.bytes)
    return false;
  return llvm::none_of(rhs.live, [&](const llvm::AddressRange &time) {
    return llvm::any_of(lhs.live, [&](const llvm::AddressRange &other) {
      return time.intersects(other);
    });
  });
}

/// Merges those temporaries of one size that are never live at once.
void LifetimeBuilder::shareIfDisjoint(const Owners &owners) {
  for (auto [position, index] : llvm::enumerate(owners)) {
    for (unsigned earlier : ArrayRef(owners).take_front(position)) {
      Owner &kept = allOwners[earlier];
      Owner &merged = allOwners[index];
      if (earlier == index || kept.leader != earlier ||
          merged.leader != index || !canShare(kept, merged))
        continue;
      for (llvm::AddressRange time : merged.live)
        kept.live.insert(time);
      llvm::append_range(kept.uses, merged.uses);
      merged.leader = earlier;
    }
  }
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

/// Returns true if the op needs the old elements of `destination` through some
/// other operand, which writing in place could spoil.
bool LifetimeBuilder::readsWhileWriting(OpOperand &destination) {
  Owners written = getOwners(destination.get());
  auto isWritten = [&](unsigned index) {
    return llvm::is_contained(written, index);
  };
  return destination.getOwner()
      ->walk([&](Operation *op) {
        for (OpOperand &operand : op->getOpOperands())
          if (&operand != &destination &&
              llvm::any_of(getOwners(operand.get()), isWritten) &&
              !isReadInStep(operand, destination))
            return WalkResult::interrupt();
        return WalkResult::advance();
      })
      .wasInterrupted();
}

Owners LifetimeBuilder::placeLoad(ml_program::GlobalLoadOp load) {
  bool isMutable = load.getGlobalOp(symbols).getIsMutable();
  Owners owners = getResident(load, load.getGlobal(),
                              isMutable ? Kind::State : Kind::Weight);
  // State may be updated in place if it is about to be replaced anyway.
  bool isReplaced = llvm::any_of(
      load->getBlock()->getOps<ml_program::GlobalStoreOp>(), [&](auto store) {
        return store.getGlobal() == load.getGlobal() &&
               load->isBeforeInBlock(store);
      });
  for (unsigned index : owners)
    allOwners[index].isWritable = isReplaced;
  return owners;
}

Owners LifetimeBuilder::placeResult(OpResult result) {
  Operation *op = result.getOwner();
  if (!holdsMemory(result) || isa<tensor::EmptyOp>(op))
    return {};
  if (auto global = dyn_cast<GlobalBufferOp>(op))
    return getResident(result, global.getGlobalAttr(),
                       global.getConstant() ? Kind::Weight : Kind::State);
  if (auto load = dyn_cast<ml_program::GlobalLoadConstOp>(op))
    return getResident(result, load.getGlobal(), Kind::Weight);
  if (auto load = dyn_cast<ml_program::GlobalLoadOp>(op))
    return placeLoad(load);
  if (Attribute value; matchPattern(op, m_Constant(&value)))
    return isa<SplatElementsAttr>(value)
               ? Owners()
               : getResident(result, value, Kind::Weight);
  if (Value source = getViewSource(result))
    return getOwners(source);
  if (OpOperand *destination = getDestination(result, symbols)) {
    Owners owners = getOwners(destination->get());
    if (canOverwrite(owners, op) && !readsWhileWriting(*destination))
      return owners;
  }
  return allocate(result);
}

/// Returns what the block yields.
OperandRange LifetimeBuilder::visitBlock(Block &block) {
  for (Operation &op : block) {
    std::optional<Interval> time = timeline.getTime(&op);
    if (time &&
        (&op != &block.back() || llvm::any_of(op.getOperands(), holdsMemory))) {
      int64_t start = frames.back().start;
      steps.push_back({&op, depth, {start + time->lower, start + time->upper}});
    }
    ++depth;
    switch (getFlow(&op)) {
    case Flow::Branch:
      visitBranch(&op);
      break;
    case Flow::Loop:
      visitLoop(&op);
      break;
    case Flow::Call:
      visitCall(&op);
      break;
    case Flow::None:
      for (OpResult result : op.getResults())
        bind(result, placeResult(result));
    }
    --depth;
  }
  return block.back().getOperands();
}

void LifetimeBuilder::visitBranch(Operation *branch) {
  SmallVector<OperandRange> yields;
  for (Region &arm : branch->getRegions())
    if (!arm.empty())
      yields.push_back(visitBlock(arm.front()));
  for (OpResult result :
       llvm::make_filter_range(branch->getResults(), holdsMemory)) {
    Owners owners;
    for (OperandRange yielded : yields)
      owners.append(getOwners(yielded[result.getResultNumber()]));
    shareIfDisjoint(owners);
    bind(result, owners);
  }
}

/// Returns true if `next`, the next value of a loop's `carry`, is that carry.
static bool isUnchanged(BlockArgument carry, Value next) {
  auto loop = dyn_cast<scf::WhileOp>(carry.getOwner()->getParentOp());
  auto forwarded = dyn_cast<BlockArgument>(next);
  if (loop && forwarded && forwarded.getOwner() == loop.getAfterBody())
    next = loop.getConditionOp().getArgs()[forwarded.getArgNumber()];
  return next == carry;
}

void LifetimeBuilder::visitLoop(Operation *loop) {
  // Every kind of loop has its carries last among the operands, the arguments
  // and the yielded values, after any bounds, index or predicate.
  Block &head = loop->getRegion(0).front();
  Block &tail = loop->getRegions().back().front();
  size_t numCarries = head.getNumArguments() - isa<scf::ForOp>(loop);
  auto carries = head.getArguments().take_back(numCarries);
  auto nextValues = tail.back().getOperands().take_back(numCarries);
  Interval time = *timeline.getTime(loop);

  auto inits = loop->getOperands().take_back(numCarries);
  Interval entry{time.lower + During, time.lower + NumMoments};

  for (auto [carry, init, next] : llvm::zip_equal(carries, inits, nextValues))
    if (isUnchanged(carry, next))
      keepLive(getOwners(init), entry);
  for (auto [carry, init, next] : llvm::zip_equal(carries, inits, nextValues)) {
    Owners owners = getOwners(init);
    if (!isUnchanged(carry, next) && !canOverwrite(owners, loop))
      owners = allocate(carry);
    keepLive(owners, entry);
    bind(carry, owners);
  }

  OperandRange yielded = visitBlock(head);
  ValueRange lastValues = carries;
  if (&tail != &head) {
    lastValues = yielded.drop_front();
    for (auto [argument, value] :
         llvm::zip_equal(tail.getArguments(), lastValues))
      bind(argument, getOwners(value));
    visitBlock(tail);
  }

  for (auto [carry, next] : llvm::zip_equal(carries, nextValues)) {
    Owners owners = getOwners(carry);
    owners.append(getOwners(next));
    shareIfDisjoint(owners);
    keepLive(getOwners(carry), {time.lower + During, time.upper - NumMoments});
  }
  for (auto [result, value] : llvm::zip(loop->getResults(), lastValues))
    bind(result, getOwners(value));
}

void LifetimeBuilder::visitCall(Operation *call) {
  func::FuncOp callee = timeline.getCallee(call);

  auto getAllOwners = [&](ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return getOwners(value); });
  };
  SmallVector<Owners> passed = getAllOwners(call->getOperands());
  frames.emplace_back(frames.back().start + timeline.getTime(call)->lower +
                      NumMoments);
  for (auto [argument, owners] : llvm::zip_equal(callee.getArguments(), passed))
    bind(argument, owners);
  SmallVector<Owners> returned = getAllOwners(visitBlock(callee.front()));
  frames.pop_back();
  for (auto [result, owners] : llvm::zip_equal(call->getResults(), returned))
    bind(result, owners);
}

//===----------------------------------------------------------------------===//
// The whole function
//===----------------------------------------------------------------------===//

void LifetimeBuilder::bindArguments(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    bool isResult =
        function.getArgAttr(argument.getArgNumber(),
                            MonographDialect::resultAttrName) != nullptr;
    bind(argument, allocate(argument, isResult ? Kind::Result : Kind::Input));
  }
  for (unsigned result = 0; result < function.getNumResults(); ++result) {
    auto overwritten = function.getResultAttrOfType<IntegerAttr>(
        result, MonographDialect::overwritesAttrName);
    if (!overwritten || overwritten.getValue().uge(function.getNumArguments()))
      continue;
    for (unsigned index :
         getOwners(function.getArgument(overwritten.getValue().getZExtValue())))
      allOwners[index].isWritable = true;
  }
}

Lifetimes LifetimeBuilder::finish(int64_t end) {
  Lifetimes lifetimes{std::move(steps), {}, end};
  for (auto [index, owner] : llvm::enumerate(allOwners)) {
    if (owner.leader != index)
      continue;
    Storage &storage = lifetimes.storage.emplace_back(owner.storage);

    for (llvm::AddressRange time : owner.live)
      storage.lifetime.push_back({static_cast<int64_t>(time.start()),
                                  static_cast<int64_t>(time.end())});
    llvm::sort(owner.uses, llvm::less_first());
    owner.uses.erase(llvm::unique(owner.uses), owner.uses.end());
    llvm::append_range(storage.uses, llvm::make_second_range(owner.uses));
  }
  return lifetimes;
}

FailureOr<Lifetimes> LifetimeBuilder::build(func::FuncOp function) {

  if (failed(timeline.addFunction(function)))
    return failure();
  frames.emplace_back(0);
  bindArguments(function);
  OperandRange returned = visitBlock(function.front());

  Interval time = *timeline.getTime(function);
  for (Value argument : function.getArguments())
    keepLive(getOwners(argument), time);
  for (const Owners &owners : llvm::make_second_range(residents))
    keepLive(owners, time);
  for (Value value : returned) {
    // A splat or an empty tensor takes memory only now.
    Owners owners = getOwners(value);
    if (owners.empty())
      owners = allocate(value);
    keepLive(owners, {time.upper - NumMoments + During, time.upper});
    for (unsigned index : owners)
      if (Kind &kind = allOwners[index].storage.kind; kind == Kind::Temporary)
        kind = Kind::Result;
  }
  if (hasFailed)
    return failure();
  return finish(time.upper);
}

FailureOr<Lifetimes> monograph::computeLifetimes(func::FuncOp function) {
  return LifetimeBuilder().build(function);
}
