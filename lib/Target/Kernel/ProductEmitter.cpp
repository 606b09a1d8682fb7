//===- ProductEmitter.cpp - A matrix product on tensor cores --------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProductEmitter.h"

using namespace mlir;
using namespace monograph;
using enum MatrixProduct::Axis;

/// A thread loads eight values of a row, and the eight quads load eight rows.
constexpr int64_t numLanes = 8, quadSize = 4, groupRows = 8;
constexpr int64_t valuesPerStep = numLanes * quadSize;

ProductEmitter::ProductEmitter(RunEmitter &run, const MatrixProduct &product)
    : run(run), builder(run.builder), indexer(run.indexer), product(product),
      tile(*run.schedule.tile), numWarps(run.machine.numThreads / warpSize),
      warp(run.thread.floorDiv(warpSize)),
      quad((run.thread % warpSize).floorDiv(quadSize)),
      member(run.thread % quadSize) {}

ProductEmitter::Values ProductEmitter::loadFragment(MatrixProduct::Axis axis,
                                                    int64_t group,
                                                    AffineExpr k) {
  SmallVector<AffineExpr, 4> positions(4, indexer.getConstant(0));
  auto [m, n] = tile.getCorner(run.block);
  positions[axis] = (axis == M ? m : n) + group * groupRows + quad;
  positions[K] = k + indexer.getLaneVariable(numLanes);
  SmallVector<AffineExpr> point = product.getPoint(positions);

  Type word = builder.getI32Type();
  Value halves = LLVM::PoisonOp::create(
      builder, VectorType::get(numLanes, builder.getI16Type()));
  for (int64_t lane : llvm::seq(numLanes))
    halves = LLVM::InsertElementOp::create(
        builder, halves,
        run.body.evaluateValue(axis == M ? product.lhs : product.rhs,
                               {point, numLanes, lane}),
        emitInteger(builder, word, lane));
  Value words = LLVM::BitcastOp::create(
      builder, VectorType::get(numLanes / 2, word), halves);

  Value isInRange = indexer.emitIsWithin(k, product.sizes[K]);
  return llvm::map_to_vector(llvm::seq(numLanes / 2), [&](int64_t index) {
    Value value = LLVM::ExtractElementOp::create(
        builder, words, emitInteger(builder, word, index));
    if (isInRange)
      value = arith::SelectOp::create(builder, isInRange, value,
                                      emitInteger(builder, word, 0));
    return value;
  });
}

void ProductEmitter::accumulate(AffineExpr step, Values &sums) {
  AffineExpr k = (step * numWarps + warp) * valuesPerStep + member * numLanes;
  auto loadAll = [&](MatrixProduct::Axis axis, int64_t extent) {
    return llvm::map_to_vector(
        llvm::seq(extent / groupRows),
        [&](int64_t group) { return loadFragment(axis, group, k); });
  };
  // The instruction's 16 rows go along N, which is usually the longer side.
  SmallVector<Values> rhs = loadAll(N, tile.width),
                      lhs = loadAll(M, tile.height);
  for (size_t word : {0, 2}) {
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

void ProductEmitter::combineInBlock(ValueRange sums) {
  int64_t stride = tile.getPaddedWidth(), partSize = tile.height * stride;
  Storage scratch =
      run.allocateScratch(builder.getF32Type(), numWarps * partSize);
  auto sum = sums.begin();
  for (int64_t n = 0; n < tile.width; n += 2 * groupRows)
    for (int64_t m = 0; m < tile.height; m += groupRows)
      for (int64_t index : llvm::seq(4))
        indexer.store(scratch,
                      warp * partSize + (member * 2 + m + index % 2) * stride +
                          quad + n + index / 2 * groupRows,
                      *sum++);
  run.emitBarrier();

  int64_t count = tile.height * tile.width, lanes = 4;
  while (lanes > 1 && (tile.numColumns % lanes != 0 ||
                       lanes * run.machine.numThreads >= 2 * count))
    lanes /= 2;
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

void ProductEmitter::emit() {
  constexpr int64_t maxLoads = 36;
  int64_t numSteps =
      llvm::divideCeil(product.sizes[K], numWarps * valuesPerStep);
  int64_t numUnrolled = chooseUnrolling(
      numSteps, maxLoads * groupRows / (tile.height + tile.width));
  Values zeros(tile.height * tile.width / warpSize,
               emitConstant(builder, builder.getF32FloatAttr(0)));
  combineInBlock(run.emitLoop(llvm::divideCeil(numSteps, numUnrolled), zeros,
                              [&](AffineExpr trip, ValueRange carries) {
                                Values sums(carries);
                                for (int64_t step : llvm::seq(numUnrolled))
                                  accumulate(trip * numUnrolled + step, sums);
                                return sums;
                              }));
}
