//===- ProductEmitter.cpp - A tile of a matrix product --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProductEmitter.h"

#include "PackedEmitter.h"

using namespace mlir;
using namespace monograph;
using enum MatrixProduct::Axis;

constexpr int64_t numLanes = MatrixProduct::plainFragmentLength, quadSize = 4,
                  numQuads = warpSize / quadSize;

ProductEmitter::ProductEmitter(RunEmitter &run, const MatrixProduct &product,
                               const Tiling &tiling)
    : run(run), builder(run.builder), indexer(run.indexer), product(product),
      tiling(tiling), tile(*run.grid.tile),
      usesTensorCores(product.usesTensorCores()),
      numWarps(run.machine.numThreads / warpSize),
      warp(run.thread.floorDiv(warpSize)),
      quad((run.thread % warpSize).floorDiv(quadSize)),
      member(run.thread % quadSize) {}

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

ProductEmitter::Values ProductEmitter::loadFragment(MatrixProduct::Axis axis,
                                                    AffineExpr row,
                                                    AffineExpr k) {
  SmallVector<AffineExpr, 4> positions(4, indexer.getConstant(0));
  auto [m, n] = tile.getCorner(run.block);
  positions[axis] = (axis == M ? m : n) + row;
  int64_t length = product.getFragmentLength();
  Values values;
  if (axis == N && product.packed) {
    positions[K] = k + indexer.getLaneVariable(length);
    values = PackedEmitter(run.machine, indexer, run.body, *product.packed)
                 .emit(product.getPoint(positions));
  } else {
    for (int64_t lane : llvm::seq(length)) {
      positions[K] =
          k + lane / numLanes * numLanes + indexer.getLaneVariable(numLanes);
      values.push_back(run.body.evaluateValue(
          axis == M ? product.lhs : product.rhs,
          {product.getPoint(positions), numLanes, lane % numLanes}));
    }
    if (usesTensorCores)
      values = pairUp(values);
  }
  if (Value isInRange = indexer.emitIsWithin(k, product.sizes[K]))
    for (Value &value : values)
      value = arith::SelectOp::create(
          builder, isInRange, value,
          emitConstant(builder, builder.getZeroAttr(value.getType())));
  return values;
}

SmallVector<ProductEmitter::Values>
ProductEmitter::loadFragments(MatrixProduct::Axis axis, AffineExpr first,
                              int64_t stride, AffineExpr k) {
  SmallVector<Values> fragments;
  for (int64_t row = 0; row < (axis == M ? tile.height : tile.width);
       row += stride)
    fragments.push_back(loadFragment(axis, first + row, k));
  return fragments;
}

/// A sum does not care in which order K is taken, so a thread's 16 bytes can
/// stand for whichever eight columns its part of two instructions should hold.
void ProductEmitter::accumulateOnTensorCores(AffineExpr step, Values &sums) {
  int64_t length = product.getFragmentLength();
  AffineExpr k = ((step * numWarps + warp) * quadSize + member) * length;
  // The instruction's 16 rows go along N, which is usually the longer side.
  SmallVector<Values> rhs = loadFragments(N, quad, numQuads, k);
  SmallVector<Values> lhs = loadFragments(M, quad, numQuads, k);
  for (int64_t word = 0; word < length / 2; word += 2) {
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

void ProductEmitter::accumulateWithFMAs(AffineExpr step, Values &sums) {
  AffineExpr k = (step * numWarps + warp) * numLanes;
  SmallVector<Values> rhs = loadFragments(N, quad, numQuads, k);
  SmallVector<Values> lhs = loadFragments(M, member, quadSize, k);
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

void ProductEmitter::emit() {
  int64_t numSteps = product.getNumSteps(run.machine.numThreads);
  int64_t numUnrolled = tiling.unrolledSteps;
  Values zeros(tile.height * tile.width / warpSize,
               emitConstant(builder, builder.getF32FloatAttr(0)));
  combineInBlock(run.emitLoop(
      llvm::divideCeil(numSteps, numUnrolled), zeros,
      [&](AffineExpr trip, ValueRange carries) {
        Values sums(carries);
        for (int64_t step : llvm::seq(numUnrolled)) {
          if (usesTensorCores)
            accumulateOnTensorCores(trip * numUnrolled + step, sums);
          else
            accumulateWithFMAs(trip * numUnrolled + step, sums);
        }
        return sums;
      }));
}
