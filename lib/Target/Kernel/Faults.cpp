//===- Faults.cpp - Recording faults and ending loops ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Faults.h"

#include "monograph/Program/KernelABI.h"

using namespace mlir;
using namespace monograph;
using monograph::abi::FaultRecord;
using monograph::abi::Status;
using Predicate = arith::CmpIPredicate;

void FaultEmitter::emitFault(Value isFault, const Twine &message,
                             Location location, Value value) {
  unsigned site = sites.getNumber(builder.getStringAttr(message), location);
  emitIf(builder, isFault, [&] {
    Type word = builder.getI32Type();
    Value one = emitInteger(builder, word, 1);
    emitStore(builder, one, getField(offsetof(Status, stopped)),
              /*isVolatile=*/true);
    if (flag)
      emitStore(builder, one, flag);
    Value wasClaimed =
        LLVM::AtomicRMWOp::create(builder, LLVM::AtomicBinOp::xchg,
                                  getField(offsetof(Status, recordClaimed)),
                                  one, LLVM::AtomicOrdering::monotonic);
    emitIf(builder, emitCompare(builder, Predicate::eq, wasClaimed, 0), [&] {
      Value record = emitLoad(builder, builder.getType<LLVM::LLVMPointerType>(),
                              getField(offsetof(Status, record)));
      emitStore(builder,
                value ? value : emitInteger(builder, builder.getI64Type(), 0),
                emitOffset(builder, record, offsetof(FaultRecord, value)),
                /*isVolatile=*/true);
      // No fence orders these stores. The driver leaks some kilobytes at each
      // load of a module, for every fence in it that has the system's scope.
      emitStore(builder, emitInteger(builder, word, site + 1),
                emitOffset(builder, record, offsetof(FaultRecord, site)),
                /*isVolatile=*/true);
    });
  });
}

FaultEmitter::LoopStatus FaultEmitter::loadLoopStatus() {
  auto load = [&](size_t offset, Type type) {
    return emitLoad(builder, type, getField(offset),
                    /*isVolatile=*/true);
  };
  return {load(offsetof(Status, stopped), builder.getI32Type()),
          load(offsetof(Status, cancelled), builder.getI32Type()),
          load(offsetof(Status, tripLimit), builder.getI64Type())};
}

/// Whether `trips` is the last of a period, which is a power of two.
static Value emitEndsPeriod(KernelBuilder &builder, Value trips,
                            int64_t period) {
  Value phase = arith::AndIOp::create(
      builder, trips, emitInteger(builder, trips.getType(), period - 1));
  return emitCompare(builder, Predicate::eq, phase, period - 1);
}

/// Once a period, copies a cancellation from the host's memory to the status.
void FaultEmitter::emitHostPoll(Value trips, int64_t period) {
  emitIf(builder, emitEndsPeriod(builder, trips, period), [&] {
    Value record = emitLoad(builder, builder.getType<LLVM::LLVMPointerType>(),
                            getField(offsetof(Status, record)));
    Value cancelled =
        emitLoad(builder, builder.getI32Type(),
                 emitOffset(builder, record, offsetof(FaultRecord, cancelled)),
                 /*isVolatile=*/true);
    emitIf(builder, emitCompare(builder, Predicate::ne, cancelled, 0), [&] {
      emitStore(builder, cancelled, getField(offsetof(Status, cancelled)),
                /*isVolatile=*/true);
    });
  });
}

Value FaultEmitter::emitMayGoOn(Value wantsTrip, Value trips,
                                const LoopStatus &loopStatus,
                                Location location) {
  emitHostPoll(trips, /*period=*/64);
  return emitChecks(wantsTrip, trips, loopStatus, location);
}

Value FaultEmitter::emitChecks(Value wantsTrip, Value trips,
                               const LoopStatus &loopStatus,
                               Location location) {
  Value goesOn =
      emitAnd(builder, wantsTrip,
              emitCompare(builder, Predicate::eq, loopStatus.stopped, 0));
  auto stopIf = [&](Value condition, StringRef message) {
    Value stops = emitAnd(builder, goesOn, condition);
    emitFault(stops, message, location, trips);
    goesOn = arith::XOrIOp::create(builder, goesOn, stops);
  };
  stopIf(emitCompare(builder, Predicate::ne, loopStatus.cancelled, 0),
         "the call was cancelled after {} trips of this loop");
  stopIf(arith::CmpIOp::create(builder, Predicate::sge, trips,
                               loopStatus.tripLimit),
         "the loop did not end within the trip limit of {}");
  return goesOn;
}

Value FaultEmitter::emitMayGoOnPolling(Value wantsTrip, Value trips,
                                       Value tripLimit, Location location) {
  Value isDue = arith::OrIOp::create(
      builder, emitEndsPeriod(builder, trips, /*period=*/1024),
      arith::CmpIOp::create(builder, Predicate::sge, trips, tripLimit));
  Value stops = emitIfOrZeros(builder, emitAnd(builder, wantsTrip, isDue), [&] {
                  emitHostPoll(trips, /*period=*/1 << 20);
                  Value goesOn =
                      emitChecks({}, trips, loadLoopStatus(), location);
                  return SmallVector<Value>{
                      emitCompare(builder, Predicate::eq, goesOn, 0)};
                }).front();
  return arith::XOrIOp::create(builder, wantsTrip, stops);
}

Value FaultEmitter::emitMayGoOnNow(Value trips, Value tripLimit,
                                   Location location) {
  emitHostPoll(trips, /*period=*/1);
  LoopStatus loopStatus = loadLoopStatus();
  loopStatus.tripLimit = tripLimit;
  return emitChecks({}, trips, loopStatus, location);
}
