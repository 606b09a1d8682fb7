//===- CUDAMachine.cpp - Kernel functions for a GPU -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Kernel/Machine.h"
#include "../Kernel/Primitives.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

namespace {
class CUDAMachine final : public Machine {
public:
  CUDAMachine(KernelBuilder &builder, const Target &target, StringRef name,
              ArrayRef<Argument> kinds, int64_t numThreads);

  void shareMultiprocessor(int64_t numBlocks) override {
    function->setDiscardableAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                                 builder.getI32IntegerAttr(numBlocks));
  }
  void emitBarrier() override { NVVM::Barrier0Op::create(builder); }
  void emitExchange(Scope scope, int64_t numBlocks, Value arrivals) override;
  Value emitPeerAddress(Value address, Value peer) override {
    auto space = static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster);
    return NVVM::MapaOp::create(
        builder, builder.getType<LLVM::LLVMPointerType>(space), address, peer);
  }
  Value emitShuffle(Value value, int64_t mask) override;
  void emitMatrixProduct(Type type, ValueRange a, ValueRange b,
                         MutableArrayRef<Value> sums) override;
  void emitPrefetch(Value address) override {
    LLVM::CallIntrinsicOp::create(
        builder, builder.getStringAttr("llvm.nvvm.prefetch.global.L2"),
        address);
  }
  Value emitPairOp(PairOp op, Type type, Value a, Value b) override {
    Type pair = VectorType::get(2, type);
    a = LLVM::BitcastOp::create(builder, pair, a);
    b = LLVM::BitcastOp::create(builder, pair, b);
    return LLVM::BitcastOp::create(builder, builder.getI32Type(),
                                   emitFloatOp(op, a, b));
  }
  void emitWait() override;
  void emitSchedulingFence() override;
  void emitSetHandle(Value handle, Value value) override;

private:
  /// Returns the module's declaration of `name`, which `declare` makes once.
  template <typename Op>
  Op getDeclaration(StringRef name, function_ref<Op()> declare);

  bool hasProgrammaticEdges;
};
} // namespace

template <typename Op>
Op CUDAMachine::getDeclaration(StringRef name, function_ref<Op()> declare) {
  // Declarations come first, so the search is short.
  for (Operation &op : *function->getBlock())
    if (SymbolTable::getSymbolName(&op) == name)
      return cast<Op>(op);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(function->getBlock());
  return declare();
}

CUDAMachine::CUDAMachine(KernelBuilder &builder, const Target &target,
                         StringRef name, ArrayRef<Argument> kinds,
                         int64_t numThreads)
    : Machine(builder, numThreads),
      hasProgrammaticEdges(target.hasProgrammaticEdges()) {
  MLIRContext *context = builder.getContext();
  auto global = static_cast<unsigned>(NVVM::NVVMMemorySpace::Global);
  auto shared = static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared);
  auto types = llvm::map_to_vector(kinds, [&](Argument kind) -> Type {
    if (kind == Argument::Handle)
      return builder.getI64Type();
    return LLVM::LLVMPointerType::get(context, global);
  });
  function = LLVM::LLVMFuncOp::create(
      builder, name,
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context), types));
  function->setDiscardableAttr(NVVM::NVVMDialect::getKernelFuncAttrName(),
                               builder.getUnitAttr());
  function->setDiscardableAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                               builder.getDenseI32ArrayAttr(numThreads));
  builder.setInsertionPointToStart(function.addEntryBlock(builder));
  llvm::append_range(arguments, function.getArguments());

  // The next kernel may start at once, to fetch its weights meanwhile.
  if (hasProgrammaticEdges)
    NVVM::GriddepcontrolOp::create(builder,
                                   NVVM::GridDepActionKind::launch_dependents);
  block = NVVM::BlockIdXOp::create(builder, builder.getI32Type());
  thread = NVVM::ThreadIdXOp::create(
      builder, builder.getI32Type(),
      LLVM::ConstantRangeAttr::get(context, 32, 0, numThreads));
  StringRef sharedName = "shared_memory";
  sharedMemory = LLVM::AddressOfOp::create(
      builder, getDeclaration<LLVM::GlobalOp>(sharedName, [&] {
        return LLVM::GlobalOp::create(
            builder, LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
            /*isConstant=*/false, LLVM::Linkage::External, sharedName,
            Attribute(), /*alignment=*/16, shared);
      }));
}

void CUDAMachine::emitExchange(Scope scope, int64_t numBlocks, Value arrivals) {
  if (scope == Scope::Cluster) {
    function->setDiscardableAttr(
        NVVM::NVVMDialect::getClusterDimAttrName(),
        builder.getDenseI32ArrayAttr({int32_t(numBlocks), 1, 1}));
    NVVM::ClusterArriveOp::create(builder, UnitAttr());
    NVVM::ClusterWaitOp::create(builder, UnitAttr());
    return;
  }

  using enum arith::CmpIPredicate;
  constexpr StringLiteral device = "device";
  Type word = builder.getI32Type();
  emitBarrier();
  emitIf(builder, emitCompare(builder, eq, thread, 0), [&] {
    // The blocks add 2^31 between them, so the last to come flips the top bit.
    Value part = arith::SelectOp::create(
        builder, emitCompare(builder, eq, block, 0),
        emitInteger(builder, word, INT32_MAX - (numBlocks - 2)),
        emitInteger(builder, word, 1));
    LLVM::FenceOp::create(builder, LLVM::AtomicOrdering::release, device);
    Value before = LLVM::AtomicRMWOp::create(
        builder, LLVM::AtomicBinOp::add, arrivals, part,
        LLVM::AtomicOrdering::monotonic, device);
    scf::WhileOp::create(
        builder, TypeRange(), ValueRange(),
        [&](OpBuilder &, Location, ValueRange) {
          auto now =
              LLVM::LoadOp::create(builder, word, arrivals, sizeof(int32_t));
          now.setOrdering(LLVM::AtomicOrdering::acquire);
          now.setSyncscope(device);
          Value change = arith::XOrIOp::create(builder, before, now);
          scf::ConditionOp::create(
              builder, emitCompare(builder, sge, change, 0), ValueRange());
        },
        [&](OpBuilder &, Location, ValueRange) {
          scf::YieldOp::create(builder);
        });
  });
  emitBarrier();
}

Value CUDAMachine::emitShuffle(Value value, int64_t mask) {
  Type type = value.getType();
  return NVVM::ShflOp::create(builder, type, emitInteger(builder, type, -1),
                              value, emitInteger(builder, type, mask),
                              emitInteger(builder, type, 31),
                              NVVM::ShflKind::bfly, UnitAttr());
}

void CUDAMachine::emitMatrixProduct(Type type, ValueRange a, ValueRange b,
                                    MutableArrayRef<Value> sums) {
  auto asOperands = [&](ValueRange words) {
    return llvm::map_to_vector(words, [&](Value word) -> Value {
      if (type.isBF16())
        return word;
      return LLVM::BitcastOp::create(builder, VectorType::get(2, type), word);
    });
  };
  NVVM::MMATypes kind =
      type.isBF16() ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
  auto resultType = LLVM::LLVMStructType::getLiteral(
      builder.getContext(),
      SmallVector<Type>(sums.size(), builder.getF32Type()));
  Value result = NVVM::MmaOp::create(
      builder, resultType, asOperands(a), asOperands(b), sums, {16, 8, 16},
      std::nullopt, std::nullopt, std::array{kind, kind},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  for (auto [index, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(builder, result, int64_t(index));
}

void CUDAMachine::emitWait() {
  if (!hasProgrammaticEdges)
    return;
  emitSchedulingFence();
  NVVM::GriddepcontrolOp::create(builder, NVVM::GridDepActionKind::wait);
  emitSchedulingFence();
}

void CUDAMachine::emitSchedulingFence() {
  LLVM::InlineAsmOp::create(builder, TypeRange(), ValueRange(), "", "~{memory}",
                            /*has_side_effects=*/true, /*is_align_stack=*/false,
                            LLVM::TailCallKind::None, LLVM::AsmDialectAttr(),
                            ArrayAttr());
}

void CUDAMachine::emitSetHandle(Value handle, Value value) {
  // The driver supplies the definition when it loads the module.
  StringRef name = "cudaGraphSetConditional";
  auto callee = getDeclaration<LLVM::LLVMFuncOp>(name, [&] {
    return LLVM::LLVMFuncOp::create(
        builder, name,
        LLVM::LLVMFunctionType::get(
            LLVM::LLVMVoidType::get(builder.getContext()),
            {handle.getType(), value.getType()}));
  });
  LLVM::CallOp::create(builder, callee, ValueRange{handle, value});
}

std::unique_ptr<Machine> Machine::createForCUDA(KernelBuilder &builder,
                                                const Target &target,
                                                StringRef name,
                                                ArrayRef<Argument> arguments,
                                                int64_t numThreads) {
  return std::make_unique<CUDAMachine>(builder, target, name, arguments,
                                       numThreads);
}
