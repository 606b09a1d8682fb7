//===- ProductEmitter.cpp - A tile of a matrix product --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProductEmitter.h"

using namespace mlir;
using namespace monograph;
using enum MatrixProduct::Axis;

constexpr int64_t numLanes = MatrixProduct::plainFragmentLength, quadSize = 4,
                  numQuads = warpSize / quadSize,
                  wordsPerAccess = vectorBytes / 4;

ProductEmitter::ProductEmitter(RunEmitter &run, const MatrixProduct &product,
                               const Tiling &tiling)
    : run(run), builder(run.builder), indexer(run.indexer), product(product),
      tiling(tiling), tile(*run.grid.tile),
      usesTensorCores(product.usesTensorCores()),
      numWarps(run.machine.numThreads / warpSize),
      warp(run.thread.floorDiv(warpSize)),
      quad((run.thread % warpSize).floorDiv(quadSize)),
      member(run.thread % quadSize) {
  if (product.packed)
    packed.emplace(run.machine, indexer, run.body, *product.packed);
}

ProductEmitter::Values ProductEmitter::pairUp(Values halves) {
  size_t numPairs = halves.size() / 2;
  // Both sides must take K in the same order.
  if (product.packed)
    return llvm::map_to_vector(llvm::seq(numPairs), [&](int64_t pair) {
      auto [low, high] = PackedEmitter::getLanes(*product.packed, pair);
      return emitPair(builder, {halves[low], halves[high]});
    });
  Value words = LLVM::BitcastOp::create(
      builder, VectorType::get(numPairs, builder.getI32Type()),
      emitVector(builder, halves));
  return llvm::map_to_vector(llvm::seq(numPairs), [&](int64_t pair) {
    return emitExtract(builder, words, pair);
  });
}

SmallVector<AffineExpr> ProductEmitter::getPoint(MatrixProduct::Axis axis,
                                                 AffineExpr row, AffineExpr k) {
  SmallVector<AffineExpr, 4> positions(4, indexer.getConstant(0));
  auto [m, n] = tile.getCorner(run.block);
  positions[axis] = (axis == M ? m : n) + row;
  positions[Batch] = tile.getMatrix(run.block);
  positions[K] = k;
  return product.getPoint(positions);
}

ProductEmitter::Values ProductEmitter::fetch(MatrixProduct::Axis axis,
                                             AffineExpr row, AffineExpr k) {
  if (axis == N && packed)
    return packed->load(getPoint(axis, row, k));
  Values values;
  size_t numEarlier = indexer.globalLoads.size();
  for (int64_t lane : llvm::seq(product.getFragmentLength())) {
    AffineExpr first = k + lane / numLanes * numLanes;
    values.push_back(run.body.evaluateValue(
        axis == M ? product.lhs : product.rhs,
        {getPoint(axis, row, first + indexer.getLaneVariable(numLanes)),
         numLanes, lane % numLanes}));
  }
  if (axis == N && tiling.streams)
    for (auto [load, storage] :
         llvm::drop_begin(indexer.globalLoads, numEarlier))
      load.setNontemporal(true);
  return usesTensorCores ? pairUp(values) : values;
}

SmallVector<ProductEmitter::Values>
ProductEmitter::loadFragments(MatrixProduct::Axis axis, AffineExpr step,
                              ValueRange *fetched) {
  AffineExpr k = getDepth(step);
  SmallVector<Values> fragments;
  for (AffineExpr row : getRows(axis)) {
    Values values;
    if (fetched && product.isReadAsStored(axis))
      values = std::exchange(*fetched, fetched->drop_front(wordsPerAccess))
                   .take_front(wordsPerAccess);
    else
      values = fetch(axis, row, k);
    if (axis == N && packed)
      values = packed->widen(
          values,
          getPoint(axis, row,
                   k + indexer.getLaneVariable(product.getFragmentLength())));
    if (Value isInRange = indexer.emitIsWithin(k, product.sizes[K]))
      for (Value &value : values)
        value = arith::SelectOp::create(
            builder, isInRange, value,
            emitConstant(builder, builder.getZeroAttr(value.getType())));
    fragments.push_back(values);
  }
  return fragments;
}

AffineExpr ProductEmitter::getDepth(AffineExpr step) const {
  AffineExpr part = step * numWarps + warp;
  return (usesTensorCores ? part * quadSize + member : part) *
         product.getFragmentLength();
}

SmallVector<AffineExpr>
ProductEmitter::getRows(MatrixProduct::Axis axis) const {
  bool isByMember = axis == M && !usesTensorCores;
  SmallVector<AffineExpr> rows;
  for (int64_t row = 0; row < (axis == M ? tile.height : tile.width);
       row += isByMember ? quadSize : numQuads)
    rows.push_back((isByMember ? member : quad) + row);
  return rows;
}

ProductEmitter::Values ProductEmitter::fetchTrip(AffineExpr trip) {
  Values words;
  for (int64_t step : llvm::seq(tiling.unrolledSteps))
    for (MatrixProduct::Axis axis : {N, M})
      if (product.isReadAsStored(axis))
        for (AffineExpr row : getRows(axis))
          words.append(
              fetch(axis, row, getDepth(trip * tiling.unrolledSteps + step)));
  return words;
}

/// A sum does not care in which order K is taken, so a thread's 16 bytes can
/// stand for whichever eight columns its part of two instructions should hold.
void ProductEmitter::accumulateOnTensorCores(ArrayRef<Values> lhs,
                                             ArrayRef<Values> rhs,
                                             Values &sums) {
  // The instruction's 16 rows go along N, which is usually the longer side.
  for (size_t word = 0; word < lhs.front().size(); word += 2) {
    MutableArrayRef<Value> rest = sums;
    for (size_t n = 0; n < rhs.size(); n += 2)
      for (const Values &columns : lhs)
        run.machine.emitMatrixProduct(
            product.lhs.getType(),
            {rhs[n][word], rhs[n + 1][word], rhs[n][word + 1],
             rhs[n + 1][word + 1]},
            {columns[word], columns[word + 1]},
            std::exchange(rest, rest.drop_front(4)).take_front(4));
  }
}

void ProductEmitter::accumulateWithFMAs(ArrayRef<Values> lhs,
                                        ArrayRef<Values> rhs, Values &sums) {
  for (int64_t lane : llvm::seq(numLanes))
    for (auto [index, sum] : llvm::enumerate(sums))
      sum = LLVM::FMulAddOp::create(builder, rhs[index / lhs.size()][lane],
                                    lhs[index % lhs.size()][lane], sum);
}

std::pair<AffineExpr, AffineExpr> ProductEmitter::getPlace(int64_t sum) const {
  if (!usesTensorCores) {
    int64_t numDown = tile.height / quadSize;
    return {member + sum % numDown * quadSize, quad + sum / numDown * numQuads};
  }
  int64_t numDown = tile.height / numQuads, instruction = sum / 4;
  return {member * 2 + sum % 2 + instruction % numDown * numQuads,
          quad + (sum % 4 / 2 + instruction / numDown * 2) * numQuads};
}

void ProductEmitter::combineInBlock(ValueRange sums) {
  int64_t stride = tile.getPaddedWidth(), partSize = tile.height * stride;
  Storage scratch = run.startScratch(product.reduce, builder.getF32Type(),
                                     numWarps * partSize);
  for (auto [index, sum] : llvm::enumerate(sums)) {
    auto [row, column] = getPlace(index);
    indexer.store(scratch, warp * partSize + row * stride + column, sum);
  }
  run.machine.emitBarrier();

  int64_t count = tile.height * tile.width, lanes = tiling.lanes;
  for (int64_t done = 0; done < count; done += lanes * run.machine.numThreads) {
    AffineExpr output = run.thread * lanes + done;
    AffineExpr position = output.floorDiv(tile.width) * stride +
                          output % tile.width + indexer.getLaneVariable(lanes);
    emitIf(builder, indexer.emitIsWithin(output, count), [&] {
      Values totals(lanes);
      for (int64_t part : llvm::seq(numWarps)) {
        for (auto [lane, total] : llvm::enumerate(totals)) {
          Value value =
              indexer.load(scratch, position + part * partSize, lanes, lane);
          total = total ? arith::AddFOp::create(builder, total, value) : value;
        }
      }
      run.deliver(product.reduce->getResult(0), output, totals, {});
    });
  }
}

static void forbidUnrolling(Operation *loop) {
  MLIRContext *context = loop->getContext();
  auto unroll = LLVM::LoopUnrollAttr::get(context, BoolAttr::get(context, true),
                                          {}, {}, {}, {}, {}, {});
  loop->setAttr("loop_annotation", LLVM::LoopAnnotationAttr::get(
                                       context, {}, {}, {}, unroll, {}, {}, {},
                                       {}, {}, {}, {}, {}, {}, {}, {}));
}

void ProductEmitter::accumulate(AffineExpr trip, ValueRange fetched,
                                Values &sums) {
  ValueRange *source = fetched.empty() ? nullptr : &fetched;
  for (int64_t number : llvm::seq(tiling.unrolledSteps)) {
    AffineExpr step = trip * tiling.unrolledSteps + number;
    SmallVector<Values> rhs = loadFragments(N, step, source);
    SmallVector<Values> lhs = loadFragments(M, step, source);
    if (usesTensorCores)
      accumulateOnTensorCores(lhs, rhs, sums);
    else
      accumulateWithFMAs(lhs, rhs, sums);
  }
}

void ProductEmitter::emit() {
  int64_t trips = llvm::divideCeil(product.getNumSteps(run.machine.numThreads),
                                   tiling.unrolledSteps);
  size_t numSums = tile.height * tile.width / warpSize;
  Values inits(numSums, emitConstant(builder, builder.getF32FloatAttr(0)));
  if (trips > 1) {
    indexer.forgetLoads();
    inits.append(fetchTrip(indexer.getConstant(0)));
  }
  auto emitTrip = [&](AffineExpr trip, ValueRange carries) {
    Values sums(carries.take_front(numSums)), ahead;
    ValueRange fetched = carries.drop_front(numSums);
    if (!fetched.empty()) {
      // The last trip reads its own operands again, from the cache.
      Type i32 = builder.getI32Type();
      Value next = arith::MinSIOp::create(builder, indexer.emit(trip + 1, i32),
                                          emitInteger(builder, i32, trips - 1));
      ahead = fetchTrip(indexer.addVariable(next, trips));
      run.machine.emitSchedulingFence();
    }
    accumulate(trip, fetched, sums);
    sums.append(ahead);
    return sums;
  };
  // What is streamed is in no cache, so there the last trip follows the loop.
  int64_t looped = tiling.streams && trips > 1 ? trips - 1 : trips;
  Values results = run.emitLoop(looped, inits, emitTrip);
  // If ptxas unrolled it further, it would hold more trips' operands than the
  // schedule leaves registers for.
  if (looped > 1)
    forbidUnrolling(results.front().getDefiningOp());
  Values sums(ArrayRef(results).take_front(numSums));
  if (looped < trips) {
    run.machine.emitSchedulingFence();
    accumulate(indexer.getConstant(looped),
               ValueRange(results).drop_front(numSums), sums);
  }
  combineInBlock(sums);
}
