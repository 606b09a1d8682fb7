//===- Atomics.cpp - Updates that threads may race in ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Atomics.h"

#include "Primitives.h"
#include "monograph/Dialect/Combiners.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

constexpr auto ordering = LLVM::AtomicOrdering::monotonic;

/// Replaces the integer at `address` with what `update` makes of it. An update
/// that changes nothing costs only a load, as most of an extreme's do.
static void emitRetryLoop(KernelBuilder &builder, Value address, Type type,
                          function_ref<Value(Value)> update) {
  auto differs = [&](Value a, Value b) -> Value {
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, a, b);
  };
  auto first = LLVM::LoadOp::create(builder, type, address, getByteSize(type));
  first.setOrdering(ordering);
  auto loop =
      scf::WhileOp::create(builder, type, ValueRange(first.getResult()));
  OpBuilder::InsertionGuard guard(builder);
  Location location = builder.getLoc();

  Value old = builder.createBlock(&loop.getBefore(), {}, type, location)
                  ->getArgument(0);
  Value next = update(old);
  auto attempt = scf::IfOp::create(builder, type, differs(old, next),
                                   /*withElseRegion=*/true);
  Value found = attempt.getResult(0);
  scf::ConditionOp::create(builder, differs(found, old), found);

  builder.setInsertionPointToStart(attempt.thenBlock());
  Value exchange = LLVM::AtomicCmpXchgOp::create(builder, address, old, next,
                                                 ordering, ordering);
  scf::YieldOp::create(
      builder, LLVM::ExtractValueOp::create(builder, exchange, 0).getResult());
  builder.setInsertionPointToStart(attempt.elseBlock());
  scf::YieldOp::create(builder, old);

  Block *again = builder.createBlock(&loop.getAfter(), {}, type, location);
  scf::YieldOp::create(builder, again->getArguments());
}

void monograph::emitAtomicUpdate(Machine &machine, Combiner combiner,
                                 Value address, Value value, Type type) {
  KernelBuilder &builder = machine.builder;
  bool isNarrow = isNarrowFloat(type);
  if (combiner == Combiner::Add && !isNarrow) {
    LLVM::AtomicBinOp kind = isa<FloatType>(type) ? LLVM::AtomicBinOp::fadd
                             : type.isInteger(1)  ? LLVM::AtomicBinOp::_or
                                                  : LLVM::AtomicBinOp::add;
    LLVM::AtomicRMWOp::create(builder, kind, address,
                              toMemoryType(builder, value), ordering);
    return;
  }
  Type inRegister = value.getType(), inMemory = getMemoryType(inRegister);
  Type bits = builder.getIntegerType(inMemory.getIntOrFloatBitWidth());
  auto widen = [&](Value element) {
    return isNarrow ? machine.emitWiden(element, type) : element;
  };
  emitRetryLoop(builder, address, bits, [&](Value old) {
    old = builder.createOrFold<arith::BitcastOp>(inMemory, old);
    old = widen(fromMemoryType(builder, old, inRegister));
    Value next = createCombination(builder, builder.getLoc(), combiner, old,
                                   widen(value));
    next = isNarrow ? machine.emitNarrow(next, type) : next;
    return builder.createOrFold<arith::BitcastOp>(bits,
                                                  toMemoryType(builder, next));
  });
}
