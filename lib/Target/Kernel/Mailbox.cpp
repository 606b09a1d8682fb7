//===- Mailbox.cpp - Sends slices between blocks --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A packet is a payload and the number of its round, in one atomic store, and
// its reader looks until that number is right. So it needs no fence, and takes
// one trip through memory where a barrier takes three. NCCL's LL protocol works
// in the same way.
//
// A block hears from all that it sends to. So it cannot start round n + 2 until
// they have read round n, and two sets of packets are enough. For this the
// halos of the first and the last block wrap around.
//
//===----------------------------------------------------------------------===//

#include "Mailbox.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

constexpr int64_t roundShift = 8 * Window::maxPayloadBytes;

static StringRef getSyncScope(Scope scope) {
  return scope == Scope::Grid ? "device" : "cluster";
}

/// Makes a load or a store of a packet indivisible.
template <typename Op>
static Op makeAtomic(Op access, Scope scope, bool acquires = false) {
  access.setAlignment(Window::packetBytes);
  access.setOrdering(acquires ? LLVM::AtomicOrdering::acquire
                              : LLVM::AtomicOrdering::monotonic);
  access.setSyncscope(getSyncScope(scope));
  return access;
}

Mailbox::Mailbox(Machine &machine, Scope scope, const Window &window,
                 Value contents, Value mailbox, Value counter)
    : machine(machine), builder(machine.builder), indexer(builder),
      scope(scope), window(window),
      payloads{Storage::Kind::Shared, contents,
               builder.getIntegerType(8 * window.getPayloadBytes())},
      packets{Storage::Kind::Shared, mailbox, builder.getI64Type()},
      counter(counter),
      slice(window.slice * window.getElementBytes() / window.getPayloadBytes()),
      halo(window.halo * window.getElementBytes() / window.getPayloadBytes()),
      numPackets(window.getNumPackets()),
      block(indexer.addVariable(machine.block, window.numBlocks)),
      thread(indexer.addVariable(machine.thread, machine.numThreads)) {}

void Mailbox::emitEach(int64_t count, function_ref<void(AffineExpr)> body) {
  for (int64_t done = 0; done < count; done += machine.numThreads)
    emitIf(builder, indexer.emitIsWithin(thread + done, count),
           [&] { body(thread + done); });
}

Value Mailbox::getPacket(AffineExpr receiver, AffineExpr slot,
                         AffineExpr number) {
  if (scope == Scope::Grid)
    slot = receiver % window.getNumPlaces(scope) * Window::numRounds + slot;
  return indexer.getAddress(packets, slot * numPackets + number);
}

void Mailbox::emitClear() {
  emitStore(builder, emitInteger(builder, builder.getI32Type(), 0), counter);
  emitEach(Window::numRounds * numPackets, [&](AffineExpr number) {
    Value zero = emitInteger(builder, packets.element, 0);
    Value address = getPacket(block, indexer.getConstant(0), number);
    makeAtomic(LLVM::StoreOp::create(builder, zero, address), scope);
  });
}

/// Returns the round's number, and the set of packets that it uses.
std::pair<Value, AffineExpr> Mailbox::readRound() {
  Type word = builder.getI32Type();
  Value round = emitLoad(builder, word, counter);
  Value slot = arith::RemUIOp::create(
      builder, round, emitInteger(builder, word, Window::numRounds));
  return {round, indexer.addVariable(slot, Window::numRounds)};
}

void Mailbox::emitSend(bool isExchange) {
  Type word = builder.getI32Type();
  emitStore(builder,
            arith::AddIOp::create(builder, emitLoad(builder, word, counter),
                                  emitInteger(builder, word, 1)),
            counter);
  auto [round, slot] = readRound();
  auto widen = [&](Value value) {
    return emitResize(builder, value, packets.element, /*isSigned=*/false);
  };
  Value stamp = arith::ShLIOp::create(
      builder, widen(round), emitInteger(builder, packets.element, roundShift));
  auto send = [&](AffineExpr source, AffineExpr receiver, AffineExpr number) {
    Value payload = emitLoad(builder, payloads.element,
                             indexer.getAddress(payloads, source));
    Value address = getPacket(receiver, slot, number);
    if (scope == Scope::Cluster)
      address = machine.emitPeerAddress(address, indexer.emit(receiver, word));
    Value packet = arith::OrIOp::create(builder, stamp, widen(payload));
    makeAtomic(LLVM::StoreOp::create(builder, packet, address), scope);
  };

  if (window.isGathered()) {
    int64_t count = window.getNumPlaces(scope) * slice;
    if (isExchange)
      emitIf(builder, indexer.emitIsWithin(thread, count), [&] {
        LLVM::FenceOp::create(builder, LLVM::AtomicOrdering::release,
                              getSyncScope(scope));
      });
    return emitEach(count, [&](AffineExpr number) {
      AffineExpr own = block * slice + number % slice;
      send(own, number.floorDiv(slice), own);
    });
  }
  // The end of the slice goes to the next block, and its start to the previous.
  emitEach(numPackets, [&](AffineExpr number) {
    AffineExpr isStart = number.floorDiv(halo);
    send(number + slice - isStart * slice,
         (block + 1 + isStart * (window.numBlocks - 2)) % window.numBlocks,
         number);
  });
}

void Mailbox::emitReceive(bool isExchange) {
  auto [round, slot] = readRound();
  // All of a thread's loads are in flight at once.
  SmallVector<AffineExpr> numbers;
  for (int64_t done = 0; done < numPackets; done += machine.numThreads)
    numbers.push_back(thread + done);

  emitIf(builder, indexer.emitIsWithin(thread, numPackets), [&] {
    auto addresses = llvm::map_to_vector(numbers, [&](AffineExpr number) {
      return getPacket(block, slot, number % numPackets);
    });
    SmallVector<Type> types(numbers.size(), packets.element);
    auto emitLook = [&](OpBuilder &, Location, ValueRange) {
      Value isLate = emitInteger(builder, builder.getI1Type(), 0);
      auto found = llvm::map_to_vector(addresses, [&](Value address) -> Value {
        return makeAtomic(
            LLVM::LoadOp::create(builder, packets.element, address), scope,
            isExchange);
      });
      for (Value packet : found) {
        Value stamp = arith::ShRUIOp::create(
            builder, packet, emitInteger(builder, packets.element, roundShift));
        isLate = arith::OrIOp::create(
            builder, isLate,
            arith::CmpIOp::create(
                builder, arith::CmpIPredicate::ne, round,
                arith::TruncIOp::create(builder, round.getType(), stamp)));
      }
      scf::ConditionOp::create(builder, isLate, found);
    };
    auto loop = scf::WhileOp::create(builder, types, ValueRange(), emitLook,
                                     [&](OpBuilder &, Location, ValueRange) {
                                       machine.emitPause();
                                       scf::YieldOp::create(builder);
                                     });
    for (auto [number, packet] : llvm::zip_equal(numbers, loop.getResults())) {
      AffineExpr place =
          window.isGathered() ? number : number + number.floorDiv(halo) * slice;
      emitIf(builder, indexer.emitIsWithin(number, numPackets), [&] {
        indexer.store(
            payloads, place,
            Value(arith::TruncIOp::create(builder, payloads.element, packet)));
      });
    }
  });
}
