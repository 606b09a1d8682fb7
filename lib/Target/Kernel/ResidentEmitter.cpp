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
// host may change at any time, is read by one thread for all.
//
//===----------------------------------------------------------------------===//

#include "FunctionEmitter.h"
#include "RunEmitter.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace monograph;
using Predicate = arith::CmpIPredicate;

/// The trips, of all loops together, between two looks at the status.
constexpr int64_t pollPeriod = 64;

namespace {
class ResidentEmitter : FunctionEmitter {
public:
  ResidentEmitter(KernelGenerator &generator, ResidentOp node)
      : FunctionEmitter(generator), node(node) {}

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
  void emitCopy(Value source, Value destination, int64_t bytes);

  void emitGraph(Region &body);
  void emitLaunch(LaunchOp launch);
  void emitRun(RunOp run);
  void emitLoopSignal(LoopSignalOp signal, Value wantsTrip);
  void emitLoop(WhileNodeOp loop);
  void emitBranch(Operation *branch);

  ResidentOp node;
  DenseMap<Operation *, KernelOp> kernels;
  /// The address of the block's copy of Status::stopped.
  Value stoppedFlag;
  Value tripLimit, tripsToPoll;
};
} // namespace

Value ResidentEmitter::createVariable(Type type) {
  return LLVM::AllocaOp::create(builder,
                                builder.getType<LLVM::LLVMPointerType>(), type,
                                emitInteger(builder, builder.getI32Type(), 1));
}

void ResidentEmitter::emitInFirstThread(function_ref<void()> body) {
  emitIf(builder, emitCompare(builder, Predicate::eq, machine->thread, 0),
         body);
  machine->emitBarrier();
}

void ResidentEmitter::emitLoopSetUp() {
  stoppedFlag = machine->sharedMemory;
  Value limit = emitOffset(builder, stoppedFlag, sizeof(int64_t));
  Value cancelled = emitOffset(builder, stoppedFlag, sizeof(int32_t));
  emitInFirstThread([&] {
    FaultEmitter::LoopStatus status = faults->loadLoopStatus();
    emitStore(builder, status.stopped, stoppedFlag);
    emitStore(builder, status.cancelled, cancelled);
    emitStore(builder, status.tripLimit, limit);
  });
  faults->addFlag(stoppedFlag);
  tripLimit = emitLoad(builder, builder.getI64Type(), limit);
  Type word = builder.getI32Type();
  Value isCancelled = emitCompare(builder, Predicate::ne,
                                  emitLoad(builder, word, cancelled), 0);
  Value now = emitInteger(builder, word, 0);
  emitStore(builder,
            arith::SelectOp::create(builder, isCancelled, now,
                                    emitInteger(builder, word, pollPeriod)),
            tripsToPoll);
}

void ResidentEmitter::emitCopy(Value source, Value destination, int64_t bytes) {
  int64_t width = std::gcd(bytes, int64_t(sizeof(int64_t)));
  Type unit = builder.getIntegerType(8 * width), word = builder.getI32Type();
  auto loop = scf::ForOp::create(
      builder, machine->thread, emitInteger(builder, word, bytes / width),
      emitInteger(builder, word, function.numThreads));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  auto getAddress = [&](Value base) {
    return LLVM::GEPOp::create(builder, base.getType(), unit, base,
                               loop.getInductionVar());
  };
  Value value = emitLoad(builder, unit, getAddress(source));
  emitStore(builder, value, getAddress(destination));
}

KernelFunction ResidentEmitter::emit() {
  node.walk([&](RunOp run) { kernels[run] = include(run); });
  node.walk([&](LoopSignalOp) { function.hasLoop = true; });
  function.numBlocks = 1;
  function.numThreads = *node.getThreads();
  function.sharedBytes += residentHeaderBytes;
  start(node.getLoc(), getArguments(node), {});

  Type word = builder.getI32Type(), count = builder.getI64Type();
  tripsToPoll = createVariable(word);
  node.walk([&](HandleOp handle) { places[handle] = createVariable(word); });
  node.walk([&](LoopSignalOp signal) {
    if (!places.contains(signal.getCounter()))
      places[signal.getCounter()] = createVariable(count);
  });

  machine->emitWait();
  SmallVector<std::pair<Value, Value>> homes;
  node.walk([&](HoldOp hold) {
    Value buffer = hold.getBuffer();
    Value onChip = emitOffset(builder, machine->sharedMemory, hold.getOffset());
    int64_t bytes = getByteSize(buffer.getType());
    function.sharedBytes =
        std::max<int64_t>(function.sharedBytes, hold.getOffset() + bytes);
    if (!node.owns(buffer)) {
      homes.emplace_back(buffer, places.at(buffer));
      emitCopy(places.at(buffer), onChip, bytes);
    }
    places[buffer] = onChip;
  });
  if (function.hasLoop)
    emitLoopSetUp();
  machine->sharedMemory =
      emitOffset(builder, machine->sharedMemory, residentHeaderBytes);
  machine->emitBarrier();
  emitGraph(node.getRegion());

  for (auto [buffer, home] : homes)
    emitCopy(places.at(buffer), home, getByteSize(buffer.getType()));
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
    RunEmitter(*machine, *faults, kernel, grid, block)
        .emit(getStorage(run.getInputs()), getStorage(run.getOutputs()));
    if (getSharedBytes(kernel) != 0)
      machine->emitBarrier();
  };
  auto number = [&](int64_t value) {
    return emitInteger(builder, builder.getI32Type(), value);
  };
  Value zero = number(0);
  if (grid.numBlocks == 1)
    return emitBlock(zero);
  Value end = number(grid.numBlocks);
  auto loop = scf::ForOp::create(builder, zero, end, number(1));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  emitBlock(loop.getInductionVar());
}

void ResidentEmitter::emitLaunch(LaunchOp launch) {
  bool hasMet = true;
  for (RunOp run : launch.getOps<RunOp>()) {
    emitRun(run);
    hasMet = getSharedBytes(kernels.at(run)) != 0;
  }
  if (!hasMet)
    machine->emitBarrier();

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
      emitInFirstThread([&] {
        Value goesOn = faults->emitMayGoOnNow(trips, limit, signal.getLoc());
        emitStore(builder,
                  emitResize(builder,
                             emitCompare(builder, Predicate::eq, goesOn, 0),
                             word, /*isSigned=*/false),
                  stoppedFlag);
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
