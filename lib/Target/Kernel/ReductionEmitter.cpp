//===- ReductionEmitter.cpp - One reduction in one block ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ReductionEmitter.h"

#include "monograph/Analysis/Stages.h"
#include "monograph/Dialect/Combiners.h"

using namespace mlir;
using namespace monograph;

ReductionEmitter::ReductionEmitter(RunEmitter &run, ReduceOp reduce,
                                   const Tiling &tiling)
    : run(run), builder(run.builder), indexer(run.indexer), reduce(reduce),
      tiling(tiling), element(reduce.getType().getElementType()),
      wide(getRegisterType(getAccumulatorType(element))),
      width(tiling.isRowWise ? 1 : tiling.lanes),
      numTeams(run.machine.numThreads / tiling.teamSize),
      team(tiling.isRowWise ? run.thread.floorDiv(tiling.teamSize)
                            : run.thread % numTeams),
      member(tiling.isRowWise ? run.thread % tiling.teamSize
                              : run.thread.floorDiv(numTeams)) {}

Value ReductionEmitter::combine(Value a, Value b) {
  return createCombination(builder, builder.getLoc(), reduce.getCombiner(), a,
                           b);
}

Value ReductionEmitter::combineAll(Values values) {
  for (size_t next = 0; next + 1 < values.size(); next += 2)
    values.push_back(combine(values[next], values[next + 1]));
  return values.back();
}

void ReductionEmitter::accumulate(AffineExpr output, AffineExpr step,
                                  MutableArrayRef<Value> accumulators) {
  AffineExpr lanes = indexer.getLaneVariable(tiling.lanes);
  AffineExpr first = (step * tiling.teamSize + member) * (tiling.lanes / width);
  SmallVector<AffineExpr> indices = delinearizeIndex(
      run.getPosition(reduce, tiling.isRowWise ? output : output + lanes),
      reduce.getType().getShape());
  llvm::append_range(indices,
                     delinearizeIndex(tiling.isRowWise ? first + lanes : first,
                                      reduce.getExtents()));

  Value yielded = StageOp(reduce).getYieldedValues().front();
  auto product = yielded.getDefiningOp<arith::MulFOp>();
  bool isDot =
      product && reduce.getCombiner() == Combiner::Add && element == wide;
  auto emitLanes = [&] {
    Values next(accumulators);
    for (int64_t lane : llvm::seq(tiling.lanes)) {
      IRMapping mapping =
          run.body.evaluate(reduce, {indices, tiling.lanes, lane});
      Value value = mapping.lookup(yielded), &sum = next[lane % next.size()];
      if (isDot)
        sum = LLVM::FMulAddOp::create(builder, mapping.lookup(product.getLhs()),
                                      mapping.lookup(product.getRhs()), sum);
      else
        sum = combine(sum, isNarrowFloat(element)
                               ? run.machine.emitWiden(value, element)
                               : value);
    }
    return next;
  };

  Value isInRange = indexer.emitIsWithin(first, tiling.length);
  Value isNeeded =
      isStraightLine(reduce)
          ? Value()
          : emitAnd(builder, isInRange, run.emitHasOutput(reduce, output));
  for (auto [sum, next] : llvm::zip_equal(
           accumulators, emitIfOrZeros(builder, isNeeded, emitLanes)))
    sum = isInRange ? arith::SelectOp::create(builder, isInRange, next, sum)
                    : next;
}

ReductionEmitter::Values
ReductionEmitter::combineInThread(ArrayRef<AffineExpr> outputs) {
  // On the host the lanes of a row stay apart, to become a vector register.
  int64_t numEach = tiling.isRowWise && run.machine.numThreads > 1
                        ? std::min<int64_t>(tiling.lanes, 2)
                        : tiling.lanes;
  Values inits(outputs.size() * numEach,
               emitConstant(builder, getIdentity(reduce.getCombiner(), wide)));
  auto emitTrip = [&](AffineExpr trip, ValueRange carries) {
    Values next(carries);
    for (int64_t step : llvm::seq(tiling.unrolledSteps))
      for (auto [pass, output] : llvm::enumerate(outputs))
        accumulate(output, trip * tiling.unrolledSteps + step,
                   MutableArrayRef(next).slice(pass * numEach, numEach));
    return next;
  };
  constexpr int64_t maxAdditions = 64, leastTrips = 16;
  int64_t trips = llvm::divideCeil(tiling.getNumSteps(), tiling.unrolledSteps);
  bool rounds = isa<FloatType>(wide) && reduce.getCombiner() == Combiner::Add;
  Values sums =
      rounds ? run.emitSummingLoop(
                   trips,
                   std::max(maxAdditions / tiling.unrolledSteps, leastTrips),
                   inits, emitTrip)
             : run.emitLoop(trips, inits, emitTrip);
  if (!tiling.isRowWise)
    return sums;
  return llvm::map_to_vector(llvm::seq(outputs.size()), [&](size_t pass) {
    return combineAll(Values(ArrayRef(sums).slice(pass * numEach, numEach)));
  });
}

Value ReductionEmitter::shuffle(Value value, int64_t mask) {
  Type word = builder.getI32Type();
  Type type = builder.getIntegerType(wide.getIntOrFloatBitWidth());
  Value bits = builder.createOrFold<arith::BitcastOp>(type, value);
  auto shuffleLowWord = [&](Value source) {
    Value other =
        run.machine.emitShuffle(emitResize(builder, source, word, false), mask);
    return emitResize(builder, other, type, /*isSigned=*/false);
  };
  Value result = shuffleLowWord(bits);
  if (type.isInteger(64)) {
    Value half = emitInteger(builder, type, 32);
    Value high = shuffleLowWord(arith::ShRUIOp::create(builder, bits, half));
    result = arith::OrIOp::create(builder, result,
                                  arith::ShLIOp::create(builder, high, half));
  }
  return builder.createOrFold<arith::BitcastOp>(wide, result);
}

void ReductionEmitter::combineInWarp(Values &values) {
  int64_t nearest = tiling.isRowWise ? 1 : numTeams;
  for (int64_t distance = 1; distance < tiling.teamSize / tiling.numParts;
       distance *= 2)
    for (Value &value : values)
      value = combine(value, shuffle(value, nearest * distance));
}

/// At each level a thread gives away half of its values and keeps the rest, so
/// the team's first members end with one each. The sums are as in
/// combineInWarp.
Value ReductionEmitter::combineAndDeal(Values values) {
  for (int64_t distance = 1; distance < tiling.teamSize; distance *= 2) {
    if (values.size() == 1) {
      values[0] = combine(values[0], shuffle(values[0], distance));
      continue;
    }
    Value isLower = indexer.emitIsWithin(member.floorDiv(distance) % 2, 1);
    Values kept;
    for (size_t first = 0; first < values.size(); first += 2) {
      Value a = values[first], b = values[first + 1];
      Value own = arith::SelectOp::create(builder, isLower, a, b);
      Value given = arith::SelectOp::create(builder, isLower, b, a);
      kept.push_back(combine(own, shuffle(given, distance)));
    }
    values = std::move(kept);
  }
  return values.front();
}

void ReductionEmitter::deliver(AffineExpr output, Values values,
                               Value isWriter) {
  if (isNarrowFloat(element))
    for (Value &value : values)
      value = run.machine.emitNarrow(value, element);
  run.deliver(reduce->getResult(0), output, values, isWriter);
}

void ReductionEmitter::combineInBlock(ArrayRef<AffineExpr> outputs,
                                      ValueRange values) {
  int64_t count = outputs.size() * tiling.outputsPerPass;
  int64_t partSize = tiling.teamSize / tiling.numParts;
  Storage scratch = run.startScratch(reduce, wide, tiling.numParts * count);
  emitIf(builder, indexer.emitIsWithin(member % partSize, 1), [&] {
    for (size_t pass : llvm::seq(outputs.size()))
      indexer.store(scratch,
                    member.floorDiv(partSize) * count +
                        pass * tiling.outputsPerPass + team * width,
                    values.slice(pass * width, width));
  });
  run.machine.emitBarrier();

  int64_t numThreads = run.machine.numThreads;
  AffineExpr start =
      tiling.numOutputs == 1 ? outputs[0] : outputs[0] - team * width;
  for (int64_t done = 0; done < count; done += numThreads) {
    AffineExpr own = tiling.numOutputs == 1 ? start : run.thread + done;
    // Only the warps that have an output should spend time on this.
    Value hasOutput = indexer.emitIsWithin(own, count);
    emitIf(builder, hasOutput, [&] {
      auto parts =
          llvm::map_to_vector(llvm::seq(tiling.numParts), [&](int64_t part) {
            return indexer.load(scratch, own + part * count);
          });
      deliver(start + own, {combineAll(parts)}, {});
    });
  }
  if (tiling.getNumPasses() > tiling.unrolledPasses)
    run.machine.emitBarrier();
}

void ReductionEmitter::emit() {
  run.emitPasses(tiling, team * width, [&](ArrayRef<AffineExpr> outputs) {
    Values values = combineInThread(outputs);
    if (int64_t count = values.size(); tiling.isRowWise &&
                                       tiling.numParts == 1 && count > 1 &&
                                       tiling.teamSize % count == 0)
      return deliver(outputs[0] + member % count * tiling.outputsPerPass,
                     {combineAndDeal(values)},
                     indexer.emitIsWithin(member, count));
    combineInWarp(values);
    if (tiling.numParts > 1)
      return combineInBlock(outputs, values);
    for (auto [pass, output] : llvm::enumerate(outputs))
      deliver(output, Values(ArrayRef(values).slice(pass * width, width)),
              indexer.emitIsWithin(member, 1));
  });
}
