//===- Fingerprint.cpp - Structural equality of ops -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Fingerprint.h"

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace monograph;

Fingerprint::Fingerprint(Operation *op, FaultLocations locations) {
  auto appendHandle = [&](auto handle) { append(handle.getAsOpaquePointer()); };
  // Inner values get odd numbers, which no address equals.
  DenseMap<Value, uintptr_t> numbers;
  auto define = [&](ValueRange values) {
    append(values.size());
    for (Value value : values) {
      numbers.try_emplace(value, 2 * numbers.size() + 1);
      appendHandle(value.getType());
    }
  };

  op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
    appendHandle(nested->getName());
    for (NamedAttribute attribute : nested->getAttrDictionary()) {
      if (attribute.getName() == SymbolTable::getSymbolAttrName())
        continue;
      appendHandle(attribute.getName());
      appendHandle(attribute.getValue());
    }
    if (locations == FaultLocations::Compare &&
        isa<CheckOp, LoopSignalOp, scf::WhileOp>(nested))
      appendHandle(nested->getLoc());

    append(nested->getNumOperands());
    for (Value operand : nested->getOperands()) {
      if (uintptr_t number = numbers.lookup(operand))
        append(number);
      else
        appendHandle(operand);
    }
    define(nested->getResults());
    for (Region &region : nested->getRegions()) {
      append(region.getBlocks().size());
      for (Block &block : region)
        define(block.getArguments());
    }
  });
}
