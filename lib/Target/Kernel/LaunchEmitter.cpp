//===- LaunchEmitter.cpp - The functions of kernel nodes ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each mg.run of a launch gets a range of blocks, whose code has this shape:
//
//   load what is settled; wait for the producers; load the guard and the rest
//   if (guard) { the stages; the first thread sends the signals }
//   else       { the first thread sends zeros }
//
//===----------------------------------------------------------------------===//

#include "FunctionEmitter.h"
#include "LoadHoisting.h"
#include "RunEmitter.h"
#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;
using Predicate = arith::CmpIPredicate;

static Value getSignalTarget(Operation *signal) {
  return signal->getOperands().back();
}

namespace {
class LaunchEmitter : FunctionEmitter {
public:
  LaunchEmitter(KernelGenerator &generator, LaunchOp launch);

  KernelFunction emit(const KernelCall &call);

private:
  struct Part {
    /// Null if the launch has only signals.
    RunOp run;
    KernelOp kernel;
    std::optional<Grid> grid;
    double work = 0;
    SmallVector<Operation *> signals;

    int64_t getNumBlocks() const { return grid ? grid->numBlocks : 1; }
  };

  /// Emits the parts, given the block's number among theirs.
  void emitParts(ArrayRef<Part> some, Value block);
  void emitPart(const Part &part, Value block);
  /// Loads what a signal needs that the launch does not compute.
  SmallVector<Value> loadSignalInputs(Operation *signal, const Part &part);
  Value computeSignal(Operation *signal, ValueRange inputs, Value source);
  void send(Operation *signal, Value value);

  LaunchOp launch;
  SmallVector<Part> parts;
};
} // namespace

LaunchEmitter::LaunchEmitter(KernelGenerator &generator, LaunchOp launch)
    : FunctionEmitter(generator), launch(launch) {
  for (RunOp run : launch.getOps<RunOp>()) {
    KernelOp kernel = include(run);
    parts.push_back({run, kernel, Grid(kernel), estimateWork(kernel), {}});
  }
  if (parts.empty())
    parts.emplace_back();

  for (Operation &op : launch.getOps()) {
    if (!isa<SignalOp, LoopSignalOp>(op))
      continue;
    function.hasLoop |= isa<LoopSignalOp>(op);
    Part *sender = llvm::find_if(parts, [&](Part &part) {
      return part.run &&
             llvm::is_contained(part.run.getOutputs(), op.getOperand(0));
    });
    (sender == parts.end() ? parts.front() : *sender).signals.push_back(&op);
  }
}

KernelFunction LaunchEmitter::emit(const KernelCall &call) {
  const Part &heaviest = *llvm::max_element(
      parts, [](const Part &a, const Part &b) { return a.work < b.work; });
  function.numThreads = heaviest.grid ? heaviest.grid->numThreads : 1;
  int64_t blocksTogether = 0;
  for (const Part &part : parts) {
    function.numBlocks += part.getNumBlocks();
    if (part.run)
      blocksTogether = std::max(
          blocksTogether,
          getAnnotation<GridAttr>(part.kernel).getBlocksPerMultiprocessor());
  }
  start(heaviest.run ? heaviest.run->getLoc() : launch.getLoc(), call.buffers,
        call.handles);
  if (blocksTogether != 0)
    machine->shareMultiprocessor(blocksTogether);
  emitParts(parts, machine->block);
  LLVM::ReturnOp::create(builder, ValueRange());
  return function;
}

void LaunchEmitter::emitParts(ArrayRef<Part> some, Value block) {
  if (some.size() == 1)
    return emitPart(some.front(), block);
  ArrayRef<Part> first = some.take_front(some.size() / 2);
  int64_t numFirst = 0;
  for (const Part &part : first)
    numFirst += part.getNumBlocks();
  auto branch = scf::IfOp::create(
      builder, emitCompare(builder, Predicate::ult, block, numFirst),
      /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  emitParts(first, block);
  builder.setInsertionPointToStart(branch.elseBlock());
  emitParts(
      some.drop_front(first.size()),
      arith::SubIOp::create(builder, block,
                            emitInteger(builder, block.getType(), numFirst)));
}

/// Returns which result of `run` a signal sends, if any.
static std::optional<unsigned> findSource(Operation *signal, RunOp run) {
  if (run)
    for (auto [number, output] : llvm::enumerate(run.getOutputs()))
      if (output == signal->getOperand(0))
        return number;
  return std::nullopt;
}

SmallVector<Value> LaunchEmitter::loadSignalInputs(Operation *signal,
                                                   const Part &part) {
  // The values stay as they are in memory, as any use would wait for them.
  auto load = [&](Value buffer) {
    Storage storage = getStorage(buffer);
    return emitLoad(builder, getMemoryType(storage.element), storage.pointer);
  };
  SmallVector<Value> inputs;
  if (auto loop = dyn_cast<LoopSignalOp>(signal)) {
    auto [stopped, cancelled, tripLimit] = faults->loadLoopStatus();
    if (loop.getBounded())
      tripLimit = emitInteger(builder, tripLimit.getType(), INT64_MAX);
    inputs = {stopped, cancelled, tripLimit,
              loop.getFirst() ? emitInteger(builder, builder.getI64Type(), 0)
                              : load(loop.getCounter())};
  }
  if (!findSource(signal, part.run))
    inputs.push_back(load(signal->getOperand(0)));
  return inputs;
}

Value LaunchEmitter::computeSignal(Operation *signal, ValueRange inputs,
                                   Value source) {
  if (!source)
    source = fromMemoryType(builder, inputs.back(),
                            getElementTypeOrSelf(signal->getOperand(0)));
  if (auto loop = dyn_cast<LoopSignalOp>(signal)) {
    Value trips = inputs[3];
    emitStore(builder,
              arith::AddIOp::create(builder, trips,
                                    emitInteger(builder, trips.getType(), 1)),
              places.at(loop.getCounter()));
    return faults->emitMayGoOn(source, trips, {inputs[0], inputs[1], inputs[2]},
                               loop.getLoc());
  }
  return emitSignalValue(cast<SignalOp>(signal), source);
}

void LaunchEmitter::send(Operation *signal, Value value) {
  value = emitResize(builder, value, builder.getI32Type(), /*isSigned=*/false);
  Value target = getSignalTarget(signal);
  if (isa<HandleType>(target.getType()))
    machine->emitSetHandle(places.at(target), value);
  else
    emitStore(builder, value, places.at(target));
}

void LaunchEmitter::emitPart(const Part &part, Value block) {
  auto emitMarker = [&] {
    return emitInteger(builder, builder.getI32Type(), 0).getDefiningOp();
  };
  Value isFirst =
      emitCompare(builder, Predicate::eq,
                  arith::OrIOp::create(builder, block, machine->thread), 0);
  Operation *beforeWait = emitMarker();
  machine->emitWait();
  Value guard = launch.getGuard();
  if (guard)
    guard = emitLoad(builder, builder.getI32Type(), places.at(guard));
  auto signalInputs = llvm::map_to_vector(part.signals, [&](Operation *signal) {
    return emitIfOrZeros(builder, isFirst,
                         [&] { return loadSignalInputs(signal, part); });
  });
  Operation *afterWait = emitMarker();
  machine->emitSchedulingFence();

  if (guard) {
    emitIf(builder,
           emitAnd(builder, isFirst,
                   emitCompare(builder, Predicate::eq, guard, 0)),
           [&] {
             for (Operation *signal : part.signals)
               send(signal, guard);
           });
    guard = emitCompare(builder, Predicate::ne, guard, 0);
  }
  emitIf(builder, guard, [&] {
    SmallVector<Value> sources(part.signals.size());
    if (RunOp run = part.run) {
      SmallVector<Storage> inputs = getStorage(run.getInputs());
      MonographDialect *dialect = getMonographDialect(run);
      if (auto early = dialect->getEarlyAttrHelper().getAttr(run))
        for (int32_t number : early.asArrayRef())
          inputs[number].kind = Storage::Kind::Settled;
      RunEmitter emitter(*machine, *faults, part.kernel, *part.grid, block);
      emitter.emit(inputs, getStorage(run.getOutputs()));
      for (auto [source, signal] : llvm::zip_equal(sources, part.signals))
        if (std::optional<unsigned> number = findSource(signal, run))
          source = emitter.getScalarResult(*number);
      if (part.grid->hoistedBytes >= 0)
        hoistLoads(*machine, emitter.getIndexer(), part.grid->hoistedBytes,
                   beforeWait, afterWait,
                   dialect->getPrefetchAttrHelper().isAttrPresent(run));
    }
    emitIf(builder, isFirst, [&] {
      for (auto [signal, inputs, source] :
           llvm::zip_equal(part.signals, signalInputs, sources))
        send(signal, computeSignal(signal, inputs, source));
    });
  });
}

KernelFunction monograph::emitLaunch(KernelGenerator &generator,
                                     LaunchOp launch, const KernelCall &call) {
  return LaunchEmitter(generator, launch).emit(call);
}
