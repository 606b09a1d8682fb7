//===- RunEmitter.cpp - The stages of a kernel in one block ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Threads past the end of the work evaluate their points like any other, at
// clamped addresses, and only their stores are skipped. That leaves the loads
// in straight-line code, where they can all be started early.
//
//===----------------------------------------------------------------------===//

#include "RunEmitter.h"

#include "Atomics.h"
#include "ProductEmitter.h"
#include "ReductionEmitter.h"
#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;

RunEmitter::RunEmitter(Machine &machine, FaultEmitter &faults, KernelOp kernel,
                       const Grid &grid, Value block)
    : machine(machine), builder(machine.builder), kernel(kernel), grid(grid),
      indexer(builder), body(machine, indexer, faults),
      block(indexer.addVariable(block, grid.numBlocks)),
      thread(indexer.addVariable(machine.thread, machine.numThreads)) {}

void RunEmitter::emit(ArrayRef<Storage> inputs, ArrayRef<Storage> outputs) {
  auto locate = [&](Storage storage) {
    if (storage.share == Storage::Share::Slice)
      storage.origin = block * (storage.size - 2 * storage.halo) - storage.halo;
    return storage;
  };
  for (auto [argument, input] : llvm::zip_equal(kernel.getArguments(), inputs))
    body.storage[argument] = locate(input);
  for (auto [result, output] :
       llvm::zip_equal(kernel.getYieldedValues(), outputs))
    destinations[result].push_back(locate(output));
  for (StageOp stage : kernel.getOps<StageOp>())
    emitStage(stage);
}

Value RunEmitter::getScalarResult(unsigned number) {
  Value result = kernel.getYieldedValues()[number];
  if (Value scalar = body.scalars.lookup(result))
    return scalar;
  // It was scattered, and the kernel has one block.
  machine.emitBarrier();
  const Storage &storage = destinations[result].front();
  return emitLoad(builder, storage.element, storage.pointer);
}

/// A pointer of its own keeps the indexer from reusing earlier loads, also at
/// offset 0.
Value RunEmitter::getFreshPointer(Value base, int64_t offset) {
  return LLVM::GEPOp::create(
      builder, base.getType(), builder.getI8Type(), base,
      emitInteger(builder, builder.getI32Type(), offset));
}

Storage RunEmitter::getShared(int64_t offset, Type element, int64_t size) {
  return {Storage::Kind::Shared, getFreshPointer(machine.sharedMemory, offset),
          element, size};
}

Storage RunEmitter::startScratch(StageOp stage, Type element, int64_t size) {
  if (getAnnotation<BarriersAttr>(stage).getScratch())
    machine.emitBarrier();
  return getShared(getAnnotation<PlacesAttr>(stage).getScratch(), element,
                   size);
}

RunEmitter::Values RunEmitter::emitLoop(int64_t trips, ValueRange inits,
                                        LoopBody emitTrip) {
  if (trips <= 1)
    return trips == 1 ? emitTrip(indexer.getConstant(0), inits) : Values(inits);
  Type type = builder.getIntegerType(llvm::isInt<32>(trips) ? 32 : 64);
  auto loop = scf::ForOp::create(
      builder, emitInteger(builder, type, 0), emitInteger(builder, type, trips),
      emitInteger(builder, type, 1), inits,
      [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      builder, emitTrip(indexer.addVariable(loop.getInductionVar(), trips),
                        loop.getRegionIterArgs()));
  return loop.getResults();
}

RunEmitter::Values RunEmitter::emitSummingLoop(int64_t trips, int64_t maxChain,
                                               ValueRange zeros,
                                               LoopBody emitTrip) {
  if (trips <= maxChain)
    return emitLoop(trips, zeros, emitTrip);
  int64_t longestSpan = 1;
  while (longestSpan * maxChain < trips)
    longestSpan *= maxChain;
  Type type = builder.getIntegerType(llvm::isInt<31>(trips) ? 32 : 64);

  // Sums the trips from `begin` up to `end`, `span` of them at a time.
  auto sum = [&](auto &self, Value begin, Value end, int64_t span) -> Values {
    Value step = emitInteger(builder, type, span);
    auto loop =
        scf::ForOp::create(builder, begin, end, step, zeros,
                           [](OpBuilder &, Location, Value, ValueRange) {});
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(loop.getBody());
    Value first = loop.getInductionVar();
    Values next;
    if (span == 1) {
      next =
          emitTrip(indexer.addVariable(first, trips), loop.getRegionIterArgs());
    } else {
      Value last = arith::MinSIOp::create(
          builder, arith::AddIOp::create(builder, first, step), end);
      next = self(self, first, last, span / maxChain);
      for (auto [part, total] : llvm::zip_equal(next, loop.getRegionIterArgs()))
        part = arith::AddFOp::create(builder, total, part);
    }
    scf::YieldOp::create(builder, next);
    return loop.getResults();
  };
  return sum(sum, emitInteger(builder, type, 0),
             emitInteger(builder, type, trips), longestSpan);
}

void RunEmitter::emitPasses(const Tiling &tiling, AffineExpr first,
                            function_ref<void(ArrayRef<AffineExpr>)> emitSome) {
  // Every thread computes a block's only output.
  if (tiling.numOutputs == 1)
    return emitSome(indexer.getConstant(0));
  emitLoop(llvm::divideCeil(tiling.getNumPasses(), tiling.unrolledPasses), {},
           [&](AffineExpr trip, ValueRange) {
             SmallVector<AffineExpr> outputs;
             for (int64_t pass : llvm::seq(tiling.unrolledPasses))
               outputs.push_back((trip * tiling.unrolledPasses + pass) *
                                     tiling.passStride +
                                 first);
             emitSome(outputs);
             return Values();
           });
}

AffineExpr RunEmitter::getPosition(StageOp stage, AffineExpr output) {
  if (grid.isTiled(stage)) {
    auto [row, column] = grid.tile->getPlace(block, output);
    row = grid.tile->getMatrix(block) * grid.tile->numRows + row;
    return row * grid.tile->numColumns + column;
  }
  return grid.isReplicated(stage) ? output
                                  : block * grid.getShare(stage) + output;
}

Value RunEmitter::emitHasOutput(StageOp stage, AffineExpr output) {
  Value hasOutput = indexer.emitIsWithin(output, grid.getShare(stage));
  if (grid.isTiled(stage)) {
    auto [row, column] = grid.tile->getPlace(block, output);
    hasOutput = emitAnd(builder, hasOutput,
                        indexer.emitIsWithin(row, grid.tile->numRows));
    return emitAnd(builder, hasOutput,
                   indexer.emitIsWithin(column, grid.tile->numColumns));
  }
  if (grid.rows % grid.rowsPerBlock == 0)
    return hasOutput;
  return emitAnd(
      builder, hasOutput,
      indexer.emitIsWithin(getPosition(stage, output), getNumOutputs(stage)));
}

void RunEmitter::deliver(OpResult result, AffineExpr output,
                         ValueRange elements, Value isWriter) {
  auto stage = cast<StageOp>(result.getOwner());
  AffineExpr position = getPosition(stage, output);
  ArrayRef<Storage> buffers = destinations[result];
  if (grid.getShare(stage) == 1) {
    body.scalars[result] = elements.front();
    isWriter = indexer.emitIsWithin(thread, 1);
    if (result.getResultNumber() == 0 &&
        getAnnotation<BarriersAttr>(stage).getStore())
      machine.emitBarrier();
  }

  isWriter = emitAnd(builder, isWriter, emitHasOutput(stage, output));
  auto store = [&](const Storage &storage, Value condition) {
    AffineExpr place = storage.kind == Storage::Kind::Tile ? output
                       : storage.origin
                           ? indexer.simplify(position - storage.origin)
                           : position;
    emitIf(builder, condition,
           [&] { indexer.store(storage, place, elements); });
  };
  if (auto shared = body.storage.find(result); shared != body.storage.end())
    store(shared->second, isWriter);
  for (const Storage &buffer : buffers)
    store(buffer,
          emitAnd(builder, isWriter, emitIsWritingBlock(stage, buffer)));
}

Value RunEmitter::emitIsWritingBlock(StageOp stage, const Storage &buffer) {
  if (!grid.isReplicated(stage) || buffer.share == Storage::Share::Whole)
    return {};
  return indexer.emitIsWithin(block, 1);
}

Storage RunEmitter::placeResult(OpResult result, int64_t offset) {
  auto stage = cast<StageOp>(result.getOwner());
  // A buffer that is on chip anyway saves a store.
  SmallVectorImpl<Storage> &buffers = destinations[result];
  if (!buffers.empty() && buffers.back().share != Storage::Share::None &&
      !grid.isTiled(stage) && !emitIsWritingBlock(stage, buffers.back())) {
    Storage held = buffers.pop_back_val();
    held.kind = Storage::Kind::Shared;
    held.pointer = getFreshPointer(held.pointer, 0);
    return held;
  }
  Storage shared =
      getShared(offset, getRegisterType(getElementTypeOrSelf(result)),
                grid.getShare(stage));
  shared.origin = getPosition(stage, indexer.getConstant(0));
  if (grid.isTiled(stage))
    shared.kind = Storage::Kind::Tile;
  return shared;
}

void RunEmitter::emitStage(StageOp stage) {
  if (getAnnotation<BarriersAttr>(stage).getStart())
    machine.emitBarrier();
  Tiling tiling = grid.getTiling(stage);
  ArrayRef<int64_t> offsets = getAnnotation<PlacesAttr>(stage).getResults();
  for (auto [result, offset] : llvm::zip_equal(stage->getResults(), offsets)) {
    if (tiling.numOutputs == 1 || !isReadInKernel(result))
      continue;
    body.storage[result] = placeResult(result, offset);
  }
  if (tiling.numOutputs == 0)
    return;

  if (auto map = dyn_cast<MapOp>(*stage))
    emitMap(map, tiling);
  else if (auto scatter = dyn_cast<ScatterOp>(*stage))
    emitScatter(scatter, tiling);
  else if (grid.isTiled(stage))
    ProductEmitter(*this, *MatrixProduct::match(stage), tiling).emit();
  else
    ReductionEmitter(*this, cast<ReduceOp>(*stage), tiling).emit();
}

void RunEmitter::emitMap(MapOp map, const Tiling &tiling) {
  StageOp stage = map;
  // Returns the lanes of the first result, then those of the next.
  auto evaluate = [&](AffineExpr output) {
    output = output + indexer.getLaneVariable(tiling.lanes);
    SmallVector<AffineExpr> indices =
        delinearizeIndex(getPosition(map, output), map.getShape());
    Values elements(map.getNumResults() * tiling.lanes);
    for (int64_t lane : llvm::seq(tiling.lanes)) {
      IRMapping mapping =
          body.evaluate(map, {indices, tiling.lanes, lane, output});
      for (auto [number, value] : llvm::enumerate(stage.getYieldedValues()))
        elements[number * tiling.lanes + lane] = mapping.lookup(value);
    }
    return elements;
  };

  int64_t sideBySide = tiling.passStride / tiling.lanes;
  AffineExpr first = thread % sideBySide * tiling.lanes +
                     thread.floorDiv(sideBySide) * tiling.getRunLength();
  emitPasses(tiling, first, [&](ArrayRef<AffineExpr> outputs) {
    auto passes = llvm::map_to_vector(outputs, [&](AffineExpr output) {
      // Where most warps have no output, they should not take the others' time.
      bool isForAll =
          isStraightLine(map) && 2 * tiling.numOutputs > tiling.outputsPerPass;
      Value isNeeded = isForAll ? Value() : emitHasOutput(map, output);

      return emitIfOrZeros(builder, isNeeded, [&] { return evaluate(output); });
    });
    for (auto [output, elements] : llvm::zip_equal(outputs, passes))
      for (OpResult result : map.getResults())
        deliver(result, output,
                ValueRange(elements).slice(
                    result.getResultNumber() * tiling.lanes, tiling.lanes),
                {});
  });
}

void RunEmitter::emitScatter(ScatterOp scatter, const Tiling &tiling) {
  StageOp stage = scatter;
  ArrayRef<int64_t> shape = scatter.getType().getShape();
  const Storage target = destinations[scatter].front();
  int64_t numLanes = tiling.lanes;

  auto emitOutput = [&](AffineExpr output, Value isActive) {
    output = output + indexer.getLaneVariable(numLanes);
    SmallVector<AffineExpr> indices =
        delinearizeIndex(getPosition(scatter, output), scatter.getShape());
    Values elements;
    SmallVector<SmallVector<AffineExpr>> places;
    for (int64_t lane : llvm::seq(numLanes)) {
      BodyEmitter::Point point = {indices, numLanes, lane, output};
      IRMapping mapping = body.evaluate(scatter, point);
      elements.push_back(mapping.lookup(stage.getYieldedValues().front()));
      places.push_back(llvm::map_to_vector(
          stage.getYieldedValues().drop_front(),
          [&](Value index) { return body.getIndex(index, mapping, point); }));
    }

    // A run along the last dimension is in range or out of it as a whole.
    bool isRun =
        numLanes > 1 && !scatter.getAccumulate() && !shape.empty() &&
        llvm::all_equal(places) && shape.back() % numLanes == 0 &&
        indexer.isVector(places[0].back(), numLanes) &&
        llvm::all_of(llvm::drop_end(places[0]), [&](AffineExpr index) {
          return indexer.atLane(index, numLanes, 0) == indexer.simplify(index);
        });
    for (int64_t lane : llvm::seq(isRun ? 1 : numLanes)) {
      Value isInRange = isActive;
      for (auto [index, extent] : llvm::zip_equal(places[lane], shape)) {
        index = indexer.atLane(index, numLanes, lane);
        isInRange =
            emitAnd(builder, isInRange, indexer.emitIsWithin(index, extent));
      }
      AffineExpr position =
          linearizeIndex(places[lane], shape, scatter.getContext());
      emitIf(builder, isInRange, [&] {
        if (scatter.getAccumulate())
          emitAtomicUpdate(machine,
                           scatter.getCombiner().value_or(Combiner::Add),
                           indexer.getAddress(target, position), elements[lane],
                           scatter.getType().getElementType());
        else
          indexer.store(target, position,
                        ValueRange(elements).slice(lane, isRun ? numLanes : 1));
      });
    }
  };

  emitPasses(tiling, thread * numLanes, [&](ArrayRef<AffineExpr> outputs) {
    for (AffineExpr output : outputs) {
      Value isActive = emitHasOutput(scatter, output);
      if (tiling.numOutputs == 1)
        isActive = emitAnd(builder, isActive, indexer.emitIsWithin(thread, 1));
      isActive =
          emitAnd(builder, isActive, emitIsWritingBlock(scatter, target));
      if (isStraightLine(scatter))
        emitOutput(output, isActive);
      else
        emitIf(builder, isActive, [&] { emitOutput(output, {}); });
    }
  });
}
