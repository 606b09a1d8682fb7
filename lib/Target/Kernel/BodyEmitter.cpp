//===- BodyEmitter.cpp - The scalar code of one point ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BodyEmitter.h"

#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace monograph;

static SmallVector<Value> lookupAll(ValueRange values,
                                    const IRMapping &mapping) {
  return llvm::map_to_vector(
      values, [&](Value value) { return mapping.lookup(value); });
}

IRMapping BodyEmitter::evaluate(StageOp stage, const Point &point) {
  IRMapping mapping;
  for (Operation &op : stage.getBlock().without_terminator())
    emitOp(op, mapping, point);
  return mapping;
}

Value BodyEmitter::evaluateValue(Value value, const Point &point) {
  IRMapping mapping;
  for (Operation *op : getOpsBehind(value))
    emitOp(*op, mapping, point);
  return mapping.lookup(value);
}

AffineExpr BodyEmitter::substitute(AffineExpr expr, ValueRange symbols,
                                   const IRMapping &mapping,
                                   const Point &point) {
  return expr.replaceDimsAndSymbols(
      point.indices, llvm::map_to_vector(symbols, [&](Value symbol) {
        return getIndex(symbol, mapping, point);
      }));
}

AffineExpr BodyEmitter::getIndex(Value value, const IRMapping &mapping,
                                 const Point &point) {
  if (auto index = value.getDefiningOp<IndexOp>())
    return substitute(index.getMap().getResult(0), index.getSymbols(), mapping,
                      point);
  if (auto constant = value.getDefiningOp<arith::ConstantIndexOp>();
      constant && llvm::isInt<32>(constant.value()))
    return indexer.getConstant(constant.value());
  return indexer.getSymbol(mapping.lookup(value));
}

Value BodyEmitter::emitRead(LoadOp load, const IRMapping &mapping,
                            const Point &point) {
  if (Value scalar = scalars.lookup(load.getTensor()))
    return scalar;
  AffineExpr position =
      linearizeIndex(load.getMap().getResults(), getShape(load.getTensor()),
                     load.getContext());
  position = substitute(position, load.getSymbols(), mapping, point);
  const Storage &source = storage.at(load.getTensor());
  if (source.kind == Storage::Kind::Tile)
    position = point.output;
  else if (source.origin)
    position = position - source.origin;
  return indexer.load(source, position, point.numLanes, point.lane);
}

/// Removes the flags that would let LLVM assume something of the values. Points
/// outside the domain are evaluated too, and results must not depend on fusion.
static void dropAssumptions(Operation *op) {
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op))
    op->setAttr(flagged.getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(op->getContext(),
                                              arith::FastMathFlags::none));
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flagged.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    op->getContext(), arith::IntegerOverflowFlags::none));
  op->removeAttr("isExact");
}

/// Upstream's expansion divides by zero for a negative power of zero.
static Value emitIntegerPower(KernelBuilder &builder, Value base,
                              Value exponent) {
  using enum arith::CmpIPredicate;
  Type type = base.getType();
  Value zero = emitInteger(builder, type, 0),
        one = emitInteger(builder, type, 1);
  auto loop = scf::WhileOp::create(
      builder, TypeRange{type, type, type}, ValueRange{one, base, exponent},
      [&](OpBuilder &, Location, ValueRange state) {
        scf::ConditionOp::create(builder, emitCompare(builder, ne, state[2], 0),
                                 state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        Value isOdd = emitResize(builder, state[2], builder.getI1Type(), false);
        Value factor = arith::SelectOp::create(builder, isOdd, state[1], one);
        scf::YieldOp::create(
            builder,
            ValueRange{arith::MulIOp::create(builder, state[0], factor),
                       arith::MulIOp::create(builder, state[1], state[1]),
                       arith::ShRUIOp::create(builder, state[2], one)});
      });
  // Only 1 and -1 have whole reciprocals.
  Value isFraction =
      emitAnd(builder, emitCompare(builder, slt, exponent, 0),
              emitCompare(builder, ne, math::AbsIOp::create(builder, base), 1));
  return arith::SelectOp::create(builder, isFraction, zero, loop.getResult(0));
}

/// Returns the conversion of a byte to a float that holds it exactly, if that
/// is what `value` is.
static Operation *matchByteConversion(Value value) {
  Operation *op = value.getDefiningOp();
  bool isMatch = isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op) &&
                 op->getOperand(0).getType().isInteger(8) &&
                 (isHalf(value.getType()) || value.getType().isF32());
  return isMatch ? op : nullptr;
}

/// Returns `byte` ^ `anchor`. If the byte is a lane of a vector, its word is
/// changed once, and each of the four bytes then takes one permutation.
static Value emitSetInWord(Machine &machine, Value byte, int32_t anchor) {
  constexpr int32_t wordBytes = 4;
  KernelBuilder &builder = machine.builder;
  Type word = builder.getI32Type();
  auto lane = byte.getDefiningOp<LLVM::ExtractElementOp>();
  int64_t numLanes = lane ? lane.getVector().getType().getNumElements() : 1;
  if (machine.numThreads == 1 || numLanes % wordBytes != 0)
    return arith::XOrIOp::create(builder,
                                 arith::ExtUIOp::create(builder, word, byte),
                                 emitInteger(builder, word, anchor));
  auto position = int32_t(*getConstantIntValue(lane.getPosition()));
  Value words = LLVM::BitcastOp::create(
      builder, VectorType::get(numLanes / wordBytes, word), lane.getVector());
  Value flipped = arith::XOrIOp::create(
      builder, emitExtract(builder, words, position / wordBytes),
      emitInteger(builder, word, int32_t(uint8_t(anchor) * 0x01010101U)));
  auto asBytes = [&](Value value) -> Value {
    return LLVM::BitcastOp::create(
        builder, VectorType::get(wordBytes, builder.getI8Type()), value);
  };
  Value bytes = LLVM::ShuffleVectorOp::create(
      builder, asBytes(flipped), asBytes(emitInteger(builder, word, anchor)),
      ArrayRef<int32_t>{position % wordBytes, 5, 6, 7});
  return LLVM::BitcastOp::create(builder, word, bytes);
}

/// A GPU converts at an eighth of the rate at which it adds. So the byte is set
/// into the fraction of 2^23, which is then subtracted.
static Value emitByteToFloat(Machine &machine, Value byte, bool isSigned) {
  KernelBuilder &builder = machine.builder;
  int32_t anchor = isSigned ? 0x4b000080 : 0x4b000000;
  Value sum = arith::BitcastOp::create(builder, builder.getF32Type(),
                                       emitSetInWord(machine, byte, anchor));
  return arith::SubFOp::create(
      builder, sum,
      emitConstant(builder,
                   builder.getF32FloatAttr(llvm::bit_cast<float>(anchor))));
}

/// Chooses between 16-bit lanes of two vectors while they are still packed. If
/// the lanes share the condition, that is a quarter of the instructions.
Value BodyEmitter::emitSelect(Value condition, Value a, Value b) {
  auto first = a.getDefiningOp<LLVM::ExtractElementOp>();
  auto second = b.getDefiningOp<LLVM::ExtractElementOp>();
  if (!first || !second || !a.getType().isInteger(16) ||
      first.getVector().getType() != second.getVector().getType() ||
      !isEqualConstantIntOrValue(first.getPosition(), second.getPosition()))
    return arith::SelectOp::create(builder, condition, a, b);
  Value vector = chosen.get(
      {condition, first.getVector(), second.getVector()}, builder, [&] {
        return arith::SelectOp::create(builder, condition, first.getVector(),
                                       second.getVector());
      });
  return LLVM::ExtractElementOp::create(builder, vector, first.getPosition());
}

SmallVector<Value> BodyEmitter::emitArithmetic(Operation &op,
                                               SmallVector<Value> operands) {
  Type type = getRegisterType(op.getResult(0).getType());
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return {emitConstant(builder, constant.getValue())};
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return {
        emitResize(builder, operands[0], type, isa<arith::IndexCastOp>(op))};
  if (isa<arith::SelectOp>(op))
    return {emitSelect(operands[0], operands[1], operands[2])};
  if (isa<arith::BitcastOp>(op))
    return {builder.createOrFold<arith::BitcastOp>(type, operands[0])};

  if (isa<math::IPowIOp>(op))
    return {emitIntegerPower(builder, operands[0], operands[1])};

  // An op on narrow floats is the f32 op, rounded.
  for (auto [operand, original] :
       llvm::zip_equal(operands, op.getOperandTypes()))
    if (isNarrowFloat(original))
      operand = machine.emitWiden(operand, original);
  auto types = llvm::map_to_vector(op.getResultTypes(), [&](Type result) {
    return isNarrowFloat(result) ? builder.getF32Type()
                                 : getRegisterType(result);
  });

  SmallVector<Value> results;
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) &&
      operands[0].getType() == types[0]) {
    results = operands;
  } else if (isa<math::FPowIOp>(op)) {
    results = {math::PowFOp::create(
        builder, operands[0],
        arith::SIToFPOp::create(builder, types[0], operands[1]))};
  } else {
    Operation *copy = builder.clone(op);
    copy->setLoc(builder.getLoc());
    copy->setOperands(operands);
    for (auto [result, resultType] : llvm::zip_equal(copy->getResults(), types))
      result.setType(resultType);
    dropAssumptions(copy);
    results = copy->getResults();
  }

  for (auto [result, original] : llvm::zip_equal(results, op.getResultTypes()))
    if (isNarrowFloat(original))
      result = machine.emitNarrow(result, original);
  // These give poison for some operands, which could undo a bounds check.
  if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp, arith::FPToSIOp,
          arith::FPToUIOp>(op))
    results[0] = LLVM::FreezeOp::create(builder, results[0]);
  return results;
}

std::function<Value(Value)> BodyEmitter::watchLoop(Location location) {
  Type type = builder.getI64Type();
  Value counter;
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&machine.function.front());
    counter = LLVM::AllocaOp::create(builder,
                                     builder.getType<LLVM::LLVMPointerType>(),
                                     type, emitInteger(builder, type, 1));
  }
  emitStore(builder, emitInteger(builder, type, 0), counter);
  Value tripLimit = faults.loadLoopStatus().tripLimit;
  return [=, this](Value wantsTrip) {
    Value trips = emitLoad(builder, type, counter);
    emitStore(
        builder,
        arith::AddIOp::create(builder, trips, emitInteger(builder, type, 1)),
        counter);
    return faults.emitMayGoOnPolling(wantsTrip, trips, tripLimit, location);
  };
}

void BodyEmitter::emitControlFlow(Operation &op, IRMapping &mapping,
                                  const Point &point) {
  std::function<Value(Value)> mayGoOn;
  if (isa<scf::WhileOp>(op))
    mayGoOn = watchLoop(op.getLoc());

  Operation *copy = builder.cloneWithoutRegions(op, mapping);
  for (Value result : copy->getResults())
    result.setType(getRegisterType(result.getType()));
  OpBuilder::InsertionGuard guard(builder);
  for (auto [from, to] : llvm::zip_equal(op.getRegions(), copy->getRegions())) {
    if (from.empty())
      continue;
    Block *block = builder.createBlock(&to);
    for (Value argument : from.getArguments())
      mapping.map(argument,
                  block->addArgument(getRegisterType(argument.getType()),
                                     builder.getLoc()));
    for (Operation &nested : from.front().without_terminator())
      emitOp(nested, mapping, point);
    SmallVector<Value> yielded =
        lookupAll(from.front().back().getOperands(), mapping);
    if (isa<scf::ConditionOp>(from.front().back()))
      scf::ConditionOp::create(builder, mayGoOn(yielded[0]),
                               ValueRange(yielded).drop_front());
    else
      scf::YieldOp::create(builder, yielded);
  }
}

void BodyEmitter::emitOp(Operation &op, IRMapping &mapping,
                         const Point &point) {
  if (op.getNumRegions() != 0)
    return emitControlFlow(op, mapping, point);
  if (auto load = dyn_cast<LoadOp>(op))
    return mapping.map(load.getResult(), emitRead(load, mapping, point));
  if (auto index = dyn_cast<IndexOp>(op)) {
    AffineExpr expr = indexer.atLane(getIndex(index, mapping, point),
                                     point.numLanes, point.lane);
    Fingerprint key;
    key.append(expr.getAsOpaquePointer());
    return mapping.map(index.getResult(), computed.get(key, builder, [&] {
      return indexer.emit(expr, builder.getI64Type());
    }));
  }
  if (auto check = dyn_cast<CheckOp>(op))
    return faults.emitFault(emitCompare(builder, arith::CmpIPredicate::eq,
                                        mapping.lookup(check.getCondition()),
                                        0),
                            check.getMessage(), check.getLoc(),
                            mapping.lookupOrNull(Value(check.getValue())));

  if (op.getNumResults() == 1 && op.getResult(0).getType().isF32())
    if (Operation *conversion = matchByteConversion(
            isa<arith::ExtFOp>(op) ? op.getOperand(0) : op.getResult(0)))
      return mapping.map(
          op.getResult(0),
          emitByteToFloat(machine, mapping.lookup(conversion->getOperand(0)),
                          isa<arith::SIToFPOp>(conversion)));

  SmallVector<Value> operands = lookupAll(op.getOperands(), mapping);
  if (op.getNumResults() != 1)
    return mapping.map(op.getResults(), emitArithmetic(op, operands));
  Fingerprint key;
  key.append(&op);
  for (Value operand : operands)
    key.append(operand.getAsOpaquePointer());
  mapping.map(op.getResult(0), computed.get(key, builder, [&] {
    return emitArithmetic(op, operands).front();
  }));
}
