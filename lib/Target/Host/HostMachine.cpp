//===- HostMachine.cpp - Kernel functions for the host --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block of one thread is plain host code. With more, each is an emulated GPU
// thread, and calls the runtime for barriers and shuffles.
//
//===----------------------------------------------------------------------===//

#include "../Kernel/Machine.h"
#include "../Kernel/Primitives.h"
#include "monograph/Program/KernelABI.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;
using monograph::abi::HostThread;

namespace {
class HostMachine final : public Machine {
public:
  HostMachine(KernelBuilder &builder, const Target &target, StringRef name,
              size_t numArguments, int64_t numThreads);

  void emitBarrier() override;
  void emitExchange(Scope, int64_t, Value) override {
    callField(offsetof(HostThread, exchange),
              builder.getType<LLVM::LLVMVoidType>(), {});
  }
  Value emitPeerAddress(Value address, Value peer) override;
  void emitPause() override {
    callField(offsetof(HostThread, pause),
              builder.getType<LLVM::LLVMVoidType>(), {});
  }
  void emitWait() override;
  Value emitShuffle(Value value, int64_t mask) override;
  void emitMatrixProduct(Type type, ValueRange a, ValueRange b,
                         MutableArrayRef<Value> sums) override;
  void emitSetHandle(Value handle, Value value) override {
    emitStore(builder, value, handle);
  }
  Value emitWiden(Value bits, Type type) override;
  Value emitNarrow(Value value, Type type) override;

private:
  Value loadField(size_t offset, Type type) {
    return emitLoad(builder, type, emitOffset(builder, self, offset));
  }
  /// Calls the function in a field of the HostThread.
  Value callField(size_t offset, Type result, ValueRange operands);

  Value self;
  bool hasProgrammaticEdges;
};
} // namespace

HostMachine::HostMachine(KernelBuilder &builder, const Target &target,
                         StringRef name, size_t numArguments,
                         int64_t numThreads)
    : Machine(builder, numThreads),
      hasProgrammaticEdges(target.hasProgrammaticEdges()) {
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  function = LLVM::LLVMFuncOp::create(
      builder, name,
      LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                  {pointer, pointer}));
  builder.setInsertionPointToStart(function.addEntryBlock(builder));
  for (size_t index : llvm::seq(numArguments))
    arguments.push_back(
        emitLoad(builder, pointer,
                 emitOffset(builder, function.getArgument(0), 8 * index)));
  self = function.getArgument(1);
  block = loadField(offsetof(HostThread, block), builder.getI32Type());
  thread = numThreads == 1
               ? emitInteger(builder, builder.getI32Type(), 0)
               : loadField(offsetof(HostThread, thread), builder.getI32Type());
  sharedMemory = loadField(offsetof(HostThread, shared), pointer);
}

Value HostMachine::callField(size_t offset, Type result, ValueRange operands) {
  SmallVector<Value> all = {loadField(offset, self.getType()), self};
  llvm::append_range(all, operands);
  auto type = LLVM::LLVMFunctionType::get(
      result, llvm::to_vector(ValueRange(all).drop_front().getTypes()));
  return LLVM::CallOp::create(builder, type, all).getResult();
}

void HostMachine::emitBarrier() {
  if (numThreads > 1)
    callField(offsetof(HostThread, barrier),
              builder.getType<LLVM::LLVMVoidType>(), {});
}

Value HostMachine::emitPeerAddress(Value address, Value peer) {
  Type wide = builder.getI64Type();
  Value distance = arith::MulIOp::create(
      builder,
      emitResize(builder, arith::SubIOp::create(builder, peer, block), wide,
                 /*isSigned=*/true),
      loadField(offsetof(HostThread, sharedPitch), wide));
  return LLVM::GEPOp::create(builder, address.getType(), builder.getI8Type(),
                             address, distance);
}

void HostMachine::emitWait() {
  if (hasProgrammaticEdges)
    callField(offsetof(HostThread, wait), builder.getType<LLVM::LLVMVoidType>(),
              {});
}

Value HostMachine::emitShuffle(Value value, int64_t mask) {
  Type type = value.getType();
  Value lane = arith::AndIOp::create(builder, thread,
                                     emitInteger(builder, type, warpSize - 1));
  lane = arith::XOrIOp::create(builder, lane, emitInteger(builder, type, mask));
  return callField(offsetof(HostThread, shuffle), type, {value, lane});
}

void HostMachine::emitMatrixProduct(Type type, ValueRange a, ValueRange b,
                                    MutableArrayRef<Value> sums) {
  Type word = builder.getI32Type();
  auto number = [&](int64_t n) { return emitInteger(builder, word, n); };
  // Thread t of quad q has the sums of rows q and q + 8, in columns 2t and
  // 2t + 1. Those rows are spread over its quad, and a column over quad 2t.
  Value rowQuad = arith::AndIOp::create(builder, thread, number(28));
  Value columnQuad = arith::ShLIOp::create(
      builder, arith::AndIOp::create(builder, thread, number(3)), number(3));

  auto emitMember = [&](OpBuilder &, Location, Value member,
                        ValueRange carries) {
    auto gather = [&](Value value, Value quad, int64_t offset) {
      Value lane = arith::AddIOp::create(builder, quad, member);
      lane = arith::AddIOp::create(builder, lane, number(offset));
      Value pair =
          callField(offsetof(HostThread, shuffle), word, {value, lane});
      return llvm::map_to_vector(llvm::seq(2), [&](int index) {
        Value half = arith::ShRUIOp::create(builder, pair, number(16 * index));
        return emitWiden(emitResize(builder, half, builder.getI16Type(), false),
                         type);
      });
    };
    SmallVector<Value> next(carries);
    for (size_t part : {0, 1}) {
      std::array rows = {gather(a[2 * part], rowQuad, 0),
                         gather(a[2 * part + 1], rowQuad, 0)};
      std::array columns = {gather(b[part], columnQuad, 0),
                            gather(b[part], columnQuad, 4)};
      for (auto [index, sum] : llvm::enumerate(next))
        for (auto [x, y] : llvm::zip_equal(rows[index / 2], columns[index % 2]))
          sum = LLVM::FMulAddOp::create(builder, x, y, sum);
    }
    scf::YieldOp::create(builder, next);
  };
  auto loop = scf::ForOp::create(builder, number(0), number(4), number(1), sums,
                                 emitMember);
  llvm::copy(loop.getResults(), sums.begin());
}

// The C runtimes that we link against may lack the conversions for bf16.

Value HostMachine::emitWiden(Value bits, Type type) {
  if (!type.isBF16())
    return Machine::emitWiden(bits, type);
  Type word = builder.getI32Type();
  Value high = arith::ShLIOp::create(
      builder, arith::ExtUIOp::create(builder, word, bits),
      emitInteger(builder, word, 16));
  return arith::BitcastOp::create(builder, builder.getF32Type(), high);
}

Value HostMachine::emitNarrow(Value value, Type type) {
  if (!type.isBF16())
    return Machine::emitNarrow(value, type);
  Type word = builder.getI32Type();
  auto number = [&](int64_t n) { return emitInteger(builder, word, n); };
  auto getHigh = [&](Value bits) {
    return arith::ShRUIOp::create(builder, bits, number(16));
  };
  // Round to nearest, and ties to even.
  Value bits = arith::BitcastOp::create(builder, word, value);
  Value bias = arith::AddIOp::create(
      builder, arith::AndIOp::create(builder, getHigh(bits), number(1)),
      number(0x7fff));
  Value rounded = arith::SelectOp::create(
      builder,
      arith::CmpFOp::create(builder, arith::CmpFPredicate::UNO, value, value),
      number(0x7fc0), getHigh(arith::AddIOp::create(builder, bits, bias)));
  return arith::TruncIOp::create(builder, builder.getI16Type(), rounded);
}

std::unique_ptr<Machine> Machine::createForHost(KernelBuilder &builder,
                                                const Target &target,
                                                StringRef name,
                                                size_t numArguments,
                                                int64_t numThreads) {
  return std::make_unique<HostMachine>(builder, target, name, numArguments,
                                       numThreads);
}
