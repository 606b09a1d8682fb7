//===- Touches.cpp - What ops touch ---------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

Place checker::getPlace(Value value) {
  int64_t bytes =
      isa<HandleType>(value.getType()) ? 1 : getByteSize(value.getType());
  if (auto alloc = value.getDefiningOp<AllocOp>()) {
    int64_t offset = *alloc.getOffset();
    auto pool = StringAttr::get(value.getContext(), alloc.getPoolName());
    return {pool.getAsOpaquePointer(), offset, offset + bytes};
  }
  if (auto global = value.getDefiningOp<GlobalBufferOp>())
    return {global.getGlobalAttr().getAsOpaquePointer(), 0, bytes};
  return {value.getAsOpaquePointer(), 0, bytes};
}

Touches checker::getTouches(Operation *root) {
  Touches touches;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    auto add = [&](ValueRange values, bool reads, bool writes) {
      for (Value value : values)
        if (value)
          touches.push_back({value, getPlace(value), reads, writes, op});
    };
    auto read = [&](ValueRange values) { add(values, true, false); };
    auto write = [&](ValueRange values) { add(values, false, true); };
    // No two nodes that do this may run at once.
    auto takeTurn = [&] {
      touches.push_back({op->getResult(0),
                         {FaultResource::get(), 0, 1},
                         /*reads=*/false,
                         /*writes=*/true,
                         op});
    };
    TypeSwitch<Operation *>(op)
        .Case([&](LaunchOp launch) { read({launch.getGuard()}); })
        .Case([&](RunOp run) {
          read(run.getInputs());
          write(run.getOutputs());
        })
        .Case([&](SignalOp signal) {
          read(signal.getSource());
          write(signal.getTarget());
        })
        .Case([&](LoopSignalOp signal) {
          read(signal.getSource());
          add(signal.getCounter(), !signal.getFirst(), true);
          write(signal.getTarget());
        })
        .Case([&](CallNode call) {
          SmallVector<Value> inputs = call.getInputBuffers(),
                             outputs = call.getOutputBuffers();
          ArrayRef<int64_t> updated;
          if (OutsideAttr outside = getOutsideCallee(op)) {
            updated = outside.getWrites();
            takeTurn();
          }
          for (int64_t number : updated)
            inputs[number] = nullptr;
          read(inputs);
          add(ArrayRef(outputs).take_front(updated.size()), true, true);
          write(ArrayRef(outputs).drop_front(updated.size()));
          write({call.getWorkspace()});
        })
        .Case([&](ResidentOp node) {
          if (node.getBlocks() > 1)
            takeTurn();
        })
        .Case<IfNodeOp, IfElseNodeOp, SwitchNodeOp, WhileNodeOp>(
            [&](auto node) { read(node.getHandle()); });
  });
  return touches;
}
