//===- PackedEmitter.cpp - Widens packed weights in pairs -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PackedEmitter.h"

#include "monograph/Analysis/Schedule.h"

using namespace mlir;
using namespace monograph;
using PairOp = Machine::PairOp;

constexpr int64_t halfBits = 16, wordBytes = 4;

std::array<int64_t, 2> PackedEmitter::getLanes(const PackedFields &fields,
                                               int64_t pair) {
  int64_t apart = halfBits / fields.bits;
  int64_t first = pair / apart * 2 * apart + pair % apart;
  return {first, first + apart};
}

Value PackedEmitter::convert(Value word) {
  // The floats 128 and 1024, whose neighbours are 1 away.
  int64_t anchor = type.isBF16() ? 0x4300 : 0x6400;
  constexpr int64_t sign = 0x80;
  auto twice = [&](int64_t half) {
    return emitInteger(builder, word.getType(), half << halfBits | half);
  };
  auto setIn = [&](int64_t mask) {
    return arith::OrIOp::create(
        builder, arith::AndIOp::create(builder, word, twice(mask)),
        twice(anchor));
  };
  auto subtract = [&](Value a, Value b) {
    return machine.emitPairOp(PairOp::Subtract, type, a, b);
  };
  if (fields.bits < 8)
    return subtract(setIn((1 << fields.bits) - 1), twice(anchor));
  if (fields.isSigned != type.isBF16())
    word = arith::XOrIOp::create(builder, word, twice(sign));
  if (type.isF16())
    return subtract(setIn(0xff), twice(anchor | (fields.isSigned ? sign : 0)));
  // A bf16 has room for seven bits, and the eighth doubles the anchor.
  Value low = setIn(sign - 1), value = subtract(low, setIn(sign));
  return fields.isSigned
             ? value
             : machine.emitPairOp(PairOp::Add, type, value, twice(anchor));
}

SmallVector<Value> PackedEmitter::load(ArrayRef<AffineExpr> point) {
  constexpr int64_t numWords = vectorBytes / wordBytes;
  Value tensor = LoadOp(fields.load).getTensor();
  Storage words = body.storage.at(tensor);
  words.element = builder.getI32Type();
  words.size = getByteSize(tensor.getType()) / wordBytes;
  AffineExpr run = fields.position.replaceDimsAndSymbols(point, {}).floorDiv(
      fields.getRunLength());
  AffineExpr position = run * numWords + indexer.getLaneVariable(numWords);
  return llvm::map_to_vector(llvm::seq(numWords), [&](int64_t lane) {
    return indexer.load(words, position, numWords, lane);
  });
}

SmallVector<Value> PackedEmitter::widen(ValueRange words,
                                        ArrayRef<AffineExpr> point) {
  int64_t length = fields.getRunLength(), pairsEach = halfBits / fields.bits;
  return llvm::map_to_vector(llvm::seq(length / 2), [&](int64_t pair) {
    Value word = words[pair / pairsEach];
    Value value = convert(arith::ShRUIOp::create(
        builder, word,
        emitInteger(builder, word.getType(), pair % pairsEach * fields.bits)));
    for (auto [last, next] :
         llvm::zip(fields.path, llvm::drop_begin(fields.path))) {
      Operation *op = next.getDefiningOp();
      auto operands =
          llvm::map_to_vector(op->getOperands(), [&](Value operand) {
            if (operand == last)
              return value;
            return emitPair(
                builder,
                llvm::map_to_vector(getLanes(fields, pair), [&](int64_t lane) {
                  return body.evaluateValue(operand, {point, length, lane});
                }));
          });
      PairOp kind = isa<arith::AddFOp>(op)   ? PairOp::Add
                    : isa<arith::SubFOp>(op) ? PairOp::Subtract
                                             : PairOp::Multiply;
      value = machine.emitPairOp(kind, type, operands[0], operands[1]);
    }
    return value;
  });
}
