//===- Accesses.cpp - What nodes read and write ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Accesses.h"

using namespace mlir;
using namespace monograph;

int64_t monograph::getAllowance(ModuleOp module) {
  bool hasBudget = llvm::any_of(module.getOps<MemPoolOp>(), [](MemPoolOp pool) {
    return pool.getBudgetAttr();
  });
  return hasBudget ? 0 : smallBytes;
}

ResourceId monograph::getResourceId(Value value) {
  if (auto global = value.getDefiningOp<GlobalBufferOp>())
    return global.getGlobalAttr().getAsOpaquePointer();
  return value.getAsOpaquePointer();
}

SmallVector<Access> monograph::getAccesses(Operation *op) {
  SmallVector<Access> accesses;
  llvm::SmallDenseMap<ResourceId, unsigned, 8> positions;
  auto add = [&](Value value, bool isWrite) {
    ResourceId resource = value ? getResourceId(value) : getFaultRecord();
    auto [it, isNew] = positions.try_emplace(resource, accesses.size());
    if (isNew)
      accesses.push_back({resource, value, isWrite});
    accesses[it->second].isWrite |= isWrite;
  };

  op->walk([&](Operation *nested) {
    if (isa<DeallocOp>(nested))
      return;
    for (Value operand : nested->getOperands())
      if (isa<MemRefType, HandleType>(operand.getType()))
        add(operand, /*isWrite=*/false);
    if (isa<LoopSignalOp>(nested))
      add(nullptr, /*isWrite=*/false);
    // Outside ops share their temporaries, and collectives must keep their
    // order. Blocks that wait for each other do so in the status.
    if (auto resident = dyn_cast<ResidentOp>(nested);
        getOutsideCallee(nested) || (resident && resident.getBlocks() > 1))
      add(nullptr, /*isWrite=*/true);

    SmallVector<MemoryEffects::EffectInstance> effects;
    if (auto interface = dyn_cast<MemoryEffectOpInterface>(nested))
      interface.getEffects(effects);
    for (const MemoryEffects::EffectInstance &effect : effects)
      if (isa<MemoryEffects::Write>(effect.getEffect()))
        add(effect.getValue(), /*isWrite=*/true);
  });
  return accesses;
}
