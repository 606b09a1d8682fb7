//===- ResidentEmitter.cpp - A whole graph in one block -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every thread follows the control flow for itself, with handles and trip
// counts in registers. Threads must agree on it, or a barrier would hang. So
// they read a predicate only between two barriers, and the status, which the
// host may change at any time, is read by one thread for all. Where there are
// several blocks, that thread is in the first, and the others learn of a fault
// only from its verdict.
//
//===----------------------------------------------------------------------===//

#include "FunctionEmitter.h"
#include "LoadHoisting.h"
#include "Mailbox.h"
#include "RunEmitter.h"
#include "monograph/Program/KernelABI.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace monograph;
using monograph::abi::Status;
using Predicate = arith::CmpIPredicate;

/// The trips, of all loops together, between two looks at the status.
constexpr int64_t pollPeriod = 256;

namespace {
class ResidentEmitter : FunctionEmitter {
public:
  ResidentEmitter(KernelGenerator &generator, ResidentOp node)
      : FunctionEmitter(generator), node(node), whole(getWholeBuffers(node)),
        isShared(node.getBlocks() > 1) {}

  KernelFunction emit();

private:
  /// Returns the address of a variable that each thread has for itself.
  Value createVariable(Type type);
  Value read(Value variable) {
    return emitLoad(builder,
                    variable.getDefiningOp<LLVM::AllocaOp>().getElemType(),
                    variable);
  }
  /// Runs `body` in the first thread, while the others wait.
  void emitInFirstThread(function_ref<void()> body);
  Value emitIsClear() {
    return emitCompare(builder, Predicate::eq,
                       emitLoad(builder, builder.getI32Type(), stoppedFlag), 0);
  }
  void emitLoopSetUp();
  void emitExchange() {
    machine->emitExchange(node.getScope(), node.getBlocks(),
                          faults->getField(offsetof(Status, arrivals)));
  }
  /// Sets every block's `stoppedFlag` to the one i32 that `decide` gives.
  void emitVerdict(function_ref<Value()> decide);
  /// Copies the block's part of a held buffer from its `home`, or back.
  void emitCopy(const Window &window, Value home, bool isBack);
  void emitHold(HoldOp hold);
  SmallVector<Storage> getHeldStorage(ValueRange buffers) const;

  void emitGraph(Region &body);
  void emitLaunch(LaunchOp launch);
  void emitRun(RunOp run);
  void emitMail(LaunchOp launch, bool isExchange);
  void hoistLoads(Operation *beforeGraph);
  void emitLoopSignal(LoopSignalOp signal, Value wantsTrip);
  void emitLoop(WhileNodeOp loop);
  void emitBranch(Operation *branch);

  ResidentOp node;
  DenseSet<Value> whole;
  bool isShared;
  DenseSet<Value> written;
  DenseMap<Value, Window> windows;
  DenseMap<Value, std::unique_ptr<Mailbox>> mailboxes;
  /// The addresses in device memory of the held buffers that are copied back.
  llvm::MapVector<Value, Value> homes;
  /// The loads of one run, and where it starts.
  struct Loads {
    SmallVector<GlobalLoad> loads;
    Operation *start;
    int64_t freeBytes;
  };
  SmallVector<Loads, 0> runLoads;
  DenseMap<Operation *, KernelOp> kernels;
  /// The address of the block's copy of Status::stopped.
  Value stoppedFlag;
  Value tripLimit, tripsToPoll;
};
} // namespace

Value ResidentEmitter::createVariable(Type type) {
  // Only those in the entry block become registers.
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(&machine->function.getBody().front());
  return LLVM::AllocaOp::create(builder,
                                builder.getType<LLVM::LLVMPointerType>(), type,
                                emitInteger(builder, builder.getI32Type(), 1));
}

void ResidentEmitter::emitInFirstThread(function_ref<void()> body) {
  emitIf(builder, emitCompare(builder, Predicate::eq, machine->thread, 0),
         body);
  machine->emitBarrier();
}

void ResidentEmitter::emitVerdict(function_ref<Value()> decide) {
  if (!isShared)
    return emitInFirstThread(
        [&] { emitStore(builder, decide(), stoppedFlag); });
  Value verdict = faults->getField(offsetof(Status, verdict));
  emitExchange();
  Value position =
      arith::OrIOp::create(builder, machine->block, machine->thread);
  emitIf(builder, emitCompare(builder, Predicate::eq, position, 0),
         [&] { emitStore(builder, decide(), verdict, /*isVolatile=*/true); });
  emitExchange();
  emitInFirstThread([&] {
    emitStore(
        builder,
        emitLoad(builder, builder.getI32Type(), verdict, /*isVolatile=*/true),
        stoppedFlag);
  });
}

void ResidentEmitter::emitLoopSetUp() {
  Type word = builder.getI32Type();
  Value zero = emitInteger(builder, word, 0);
  stoppedFlag = machine->sharedMemory;
  Value limit = emitOffset(builder, stoppedFlag, sizeof(int64_t));
  Value firstPoll = emitOffset(builder, stoppedFlag, sizeof(int32_t));
  emitInFirstThread([&] {
    FaultEmitter::LoopStatus status = faults->loadLoopStatus();
    Value later = arith::SelectOp::create(
        builder, emitCompare(builder, Predicate::ne, status.cancelled, 0), zero,
        emitInteger(builder, word, pollPeriod));
    // Several blocks could see different things, so they start with a verdict.
    emitStore(builder, isShared ? zero : status.stopped, stoppedFlag);
    emitStore(builder, isShared ? zero : later, firstPoll);
    emitStore(builder, status.tripLimit, limit);
  });
  if (!isShared)
    faults->addFlag(stoppedFlag);
  tripLimit = emitLoad(builder, builder.getI64Type(), limit);
  emitStore(builder, emitLoad(builder, word, firstPoll), tripsToPoll);
}

void ResidentEmitter::emitCopy(const Window &window, Value home, bool isBack) {
  int64_t size = getNumElements(window.buffer);
  // A replica goes back from the first block alone, as a slice of its size
  // does.
  int64_t slice = window.isReplica() ? size : window.slice;
  int64_t width = std::gcd(std::gcd(std::gcd(slice, window.halo), size) *
                               window.getElementBytes(),
                           int64_t(sizeof(int64_t)));
  Type unit = builder.getIntegerType(8 * width);
  auto inUnits = [&](int64_t count) {
    return emitInteger(builder, builder.getI32Type(),
                       count * window.getElementBytes() / width);
  };
  auto advance = [&](Value base, Value count) -> Value {
    return LLVM::GEPOp::create(builder, base.getType(), unit, base, count);
  };
  auto add = [&](Value a, Value b) -> Value {
    return arith::AddIOp::create(builder, a, b);
  };
  Value own = arith::MulIOp::create(builder, machine->block, inUnits(slice));
  Value origin = window.isReplica() || window.isGathered()
                     ? inUnits(0)
                     : add(own, inUnits(-window.halo));
  Value begin = isBack ? own : origin;
  Value end = add(begin, inUnits(isBack ? slice : window.getLength()));
  auto loop = scf::ForOp::create(
      builder,
      add(arith::MaxSIOp::create(builder, begin, inUnits(0)), machine->thread),
      arith::MinSIOp::create(builder, end, inUnits(size)),
      emitInteger(builder, builder.getI32Type(), function.numThreads));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  Value position = loop.getInductionVar();
  Value from = advance(home, position);
  Value to = advance(places.at(window.buffer),
                     arith::SubIOp::create(builder, position, origin));
  if (isBack)
    std::swap(from, to);
  emitStore(builder, emitLoad(builder, unit, from), to);
}

void ResidentEmitter::emitHold(HoldOp hold) {
  auto claim = [&](int64_t &size, Value base, int64_t offset, int64_t bytes) {
    size = std::max(size, offset + bytes);
    return emitOffset(builder, base, offset);
  };
  Value buffer = hold.getBuffer();
  const Window &window = windows[buffer] = Window::get(hold);
  Value contents = claim(function.sharedBytes, machine->sharedMemory,
                         hold.getOffset(), window.getBytes());
  if (Value home = std::exchange(places[buffer], contents)) {
    emitCopy(window, home, /*isBack=*/false);
    if (written.contains(buffer))
      homes[buffer] = home;
  }
  if (!window.isMailed)
    return;
  bool isOnChip = node.getScope() == Scope::Cluster;
  Value packets = claim(
      isOnChip ? function.sharedBytes : function.mailBytes,
      isOnChip ? machine->sharedMemory : faults->getField(abi::mailOffset),
      *hold.getMail(), window.getMailboxBytes(node.getScope()));
  mailboxes[buffer] =
      std::make_unique<Mailbox>(*machine, node.getScope(), window, contents,
                                packets, createVariable(builder.getI32Type()));
  mailboxes[buffer]->emitClear();
}

SmallVector<Storage> ResidentEmitter::getHeldStorage(ValueRange buffers) const {
  return llvm::map_to_vector(buffers, [&](Value buffer) {
    Storage storage = getStorage(buffer);
    if (!written.contains(buffer) && !mayBeSmaller(buffer))
      storage.kind = Storage::Kind::Settled;
    Window window = windows.lookup(buffer);
    if (!window.isReplica() && !window.isGathered()) {
      storage.share = Storage::Share::Slice;
      storage.size = window.getLength();
      storage.halo = window.halo;
    } else if (whole.contains(buffer)) {
      storage.share = Storage::Share::Whole;
    }
    return storage;
  });
}

void ResidentEmitter::hoistLoads(Operation *beforeGraph) {
  int64_t keptBytes = node.getKeeps();
  for (Loads &run : runLoads) {
    hoistSettledLoads(run.loads, keptBytes, beforeGraph);
    hoistLoadsOfRun(run.loads, run.freeBytes, run.start);
  }
}

KernelFunction ResidentEmitter::emit() {
  node.walk([&](RunOp run) {
    kernels[run] = include(run);
    written.insert_range(run.getOutputs());
  });
  node.walk([&](LoopSignalOp) { function.hasLoop = true; });
  function.numBlocks = node.getBlocks();
  function.numThreads = *node.getThreads();
  function.scope = node.getScope();
  function.takesStatus |= isShared;
  function.sharedBytes += residentHeaderBytes;
  start(node.getLoc(), getArguments(node), {});
  machine->shareMultiprocessor(1);

  Type word = builder.getI32Type(), count = builder.getI64Type();
  tripsToPoll = createVariable(word);
  node.walk([&](HandleOp handle) { places[handle] = createVariable(word); });
  node.walk([&](LoopSignalOp signal) {
    if (!places.contains(signal.getCounter()))
      places[signal.getCounter()] = createVariable(count);
  });

  machine->emitWait();
  node.walk([&](HoldOp hold) { emitHold(hold); });
  if (function.hasLoop)
    emitLoopSetUp();
  machine->sharedMemory =
      emitOffset(builder, machine->sharedMemory, residentHeaderBytes);
  isShared ? emitExchange() : machine->emitBarrier();
  Operation *beforeGraph = emitMarker(builder);
  emitGraph(node.getRegion());
  hoistLoads(beforeGraph);

  for (auto [buffer, home] : homes)
    emitCopy(windows.at(buffer), home, /*isBack=*/true);
  LLVM::ReturnOp::create(builder, ValueRange());
  return function;
}

void ResidentEmitter::emitGraph(Region &body) {
  for (NodeOp inner : body.getOps<NodeOp>())
    TypeSwitch<Operation *>(inner)
        .Case([&](LaunchOp launch) { emitLaunch(launch); })
        .Case([&](WhileNodeOp loop) { emitLoop(loop); })
        .Default([&](Operation *branch) { emitBranch(branch); });
}

void ResidentEmitter::emitRun(RunOp run) {
  KernelOp kernel = kernels.at(run);
  Grid grid(kernel);
  auto emitBlock = [&](Value block) {
    Operation *start = emitMarker(builder);
    RunEmitter emitter(*machine, *faults, kernel, grid, block);
    emitter.emit(getHeldStorage(run.getInputs()),
                 getHeldStorage(run.getOutputs()));
    runLoads.push_back(
        {emitter.getIndexer().globalLoads, start, grid.hoistedBytes});
    if (getSharedBytes(kernel) != 0)
      machine->emitBarrier();
  };
  auto number = [&](int64_t value) {
    return emitInteger(builder, builder.getI32Type(), value);
  };
  int64_t numBlocks = node.getBlocks();
  Value first = isShared ? machine->block : number(0);
  if (grid.numBlocks == numBlocks ||
      SharedRun(run, kernel, grid, numBlocks).isRepeated(whole))
    return emitBlock(first);
  // Loads may move out of this branch, and must be in range in idle blocks too.
  if (grid.numBlocks < numBlocks)
    return emitIf(builder,
                  emitCompare(builder, Predicate::ult, first, grid.numBlocks),
                  [&] {
                    emitBlock(arith::MinUIOp::create(
                        builder, first, number(grid.numBlocks - 1)));
                  });
  Value end = number(grid.numBlocks);
  auto loop = scf::ForOp::create(builder, first, end, number(numBlocks));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  emitBlock(loop.getInductionVar());
}

void ResidentEmitter::emitMail(LaunchOp launch, bool isExchange) {
  SetVector<Value> due;
  for (RunOp run : launch.getOps<RunOp>())
    for (Value output : run.getOutputs())
      if (mailboxes.contains(output))
        due.insert(output);
  // One buffer that goes to all is enough to carry an exchange.
  const auto *carrier = llvm::find_if(due, [&](Value buffer) {
    return isExchange && windows.at(buffer).isGathered();
  });
  for (const Value &buffer : due)
    mailboxes.at(buffer)->emitSend(&buffer == carrier);
  for (const Value &buffer : due)
    mailboxes.at(buffer)->emitReceive(&buffer == carrier);
  if (!due.empty())
    machine->emitBarrier();
}

void ResidentEmitter::emitLaunch(LaunchOp launch) {
  auto exchanges = isShared ? getAnnotation<ExchangesAttr>(launch) : nullptr;
  if (exchanges && exchanges.getStart())
    emitExchange();
  bool hasMet = true;
  for (RunOp run : launch.getOps<RunOp>()) {
    emitRun(run);
    hasMet =
        getSharedBytes(kernels.at(run)) != 0 &&
        (!isShared || Grid(kernels.at(run)).numBlocks >= function.numBlocks);
  }
  if (exchanges && exchanges.getSignals())
    emitExchange();
  else if (!hasMet)
    machine->emitBarrier();
  emitMail(launch, exchanges && exchanges.getMail());

  SmallVector<std::pair<Operation *, Value>> signals;
  for (Operation &op : launch.getOps()) {
    if (!isa<SignalOp, LoopSignalOp>(op))
      continue;
    Storage source = getStorage(op.getOperand(0));
    Value value = emitLoad(builder, source.element, source.pointer);
    signals.emplace_back(&op, isa<SignalOp>(op)
                                  ? value
                                  : emitAnd(builder, value, emitIsClear()));
  }
  // No thread may overwrite a source that another has yet to read.
  if (!signals.empty())
    machine->emitBarrier();
  for (auto [op, value] : signals) {
    if (auto signal = dyn_cast<SignalOp>(op))
      emitStore(builder, emitSignalValue(signal, value),
                places.at(signal.getTarget()));
    else
      emitLoopSignal(cast<LoopSignalOp>(op), value);
  }
}

void ResidentEmitter::emitLoopSignal(LoopSignalOp signal, Value wantsTrip) {
  Type word = builder.getI32Type(), count = builder.getI64Type();
  Value counter = places.at(signal.getCounter());
  Value trips =
      signal.getFirst() ? emitInteger(builder, count, 0) : read(counter);
  emitStore(
      builder,
      arith::AddIOp::create(builder, trips, emitInteger(builder, count, 1)),
      counter);
  Value limit =
      signal.getBounded() ? emitInteger(builder, count, INT64_MAX) : tripLimit;

  Value handle = places.at(signal.getTarget());
  emitStore(builder, emitResize(builder, wantsTrip, word, /*isSigned=*/false),
            handle);
  emitIf(builder, wantsTrip, [&] {
    Value left = read(tripsToPoll);
    emitStore(
        builder,
        arith::SubIOp::create(builder, left, emitInteger(builder, word, 1)),
        tripsToPoll);
    Value isAtLimit =
        arith::CmpIOp::create(builder, Predicate::sge, trips, limit);
    Value isDue = arith::OrIOp::create(
        builder, isAtLimit, emitCompare(builder, Predicate::eq, left, 0));
    emitIf(builder, isDue, [&] {
      emitVerdict([&] {
        Value goesOn = faults->emitMayGoOnNow(trips, limit, signal.getLoc());
        return emitResize(builder,
                          emitCompare(builder, Predicate::eq, goesOn, 0), word,
                          /*isSigned=*/false);
      });
      emitStore(builder,
                emitResize(builder, emitIsClear(), word, /*isSigned=*/false),
                handle);
      emitStore(builder, emitInteger(builder, word, pollPeriod), tripsToPoll);
      machine->emitBarrier();
    });
  });
}

void ResidentEmitter::emitLoop(WhileNodeOp loop) {
  auto emitted = scf::WhileOp::create(builder, TypeRange(), ValueRange());
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&emitted.getBefore());
  scf::ConditionOp::create(
      builder,
      emitCompare(builder, Predicate::ne, read(places.at(loop.getHandle())), 0),
      ValueRange());
  builder.createBlock(&emitted.getAfter());
  emitGraph(loop.getRegion());
  scf::YieldOp::create(builder);
}

void ResidentEmitter::emitBranch(Operation *branch) {
  Value selector = read(places.at(branch->getOperand(0)));
  bool isSwitch = isa<SwitchNodeOp>(branch);
  for (auto [number, arm] : llvm::enumerate(branch->getRegions())) {
    Value isTaken = emitCompare(
        builder, isSwitch || number != 0 ? Predicate::eq : Predicate::ne,
        selector, isSwitch ? number : 0);
    emitIf(builder, isTaken, [&] { emitGraph(arm); });
  }
}

KernelFunction monograph::emitResident(KernelGenerator &generator,
                                       ResidentOp node) {
  return ResidentEmitter(generator, node).emit();
}
