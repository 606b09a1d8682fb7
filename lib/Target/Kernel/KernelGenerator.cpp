//===- KernelGenerator.cpp - The functions of a program -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelGenerator.h"

#include "FunctionEmitter.h"

using namespace mlir;
using namespace monograph;

KernelGenerator::KernelGenerator(ModuleOp program, const Target &target)
    : target(target), kernels(program),
      code(ModuleOp::create(UnknownLoc::get(program.getContext()))) {}

KernelCall KernelGenerator::generate(LaunchOp launch) {
  // Launches are alike if they differ only in which buffers and handles they
  // use.
  KernelCall call;
  Fingerprint key;
  DenseMap<Value, size_t> positions;
  auto addOperand = [&](Value operand) {
    auto [position, isNew] = positions.try_emplace(operand, positions.size());
    if (isNew)
      (isa<HandleType>(operand.getType()) ? call.handles : call.buffers)
          .push_back(operand);
    key.append(position->second);
    key.append(getElementTypeOrSelf(operand).getAsOpaquePointer());
  };
  key.append(launch.getGuard() != nullptr);
  if (launch.getGuard())
    addOperand(launch.getGuard());
  for (Operation &op : launch.getBody()->without_terminator()) {
    key.append(op.getName().getAsOpaquePointer());
    key.append(op.getAttrDictionary().getAsOpaquePointer());
    if (isa<LoopSignalOp>(op))
      key.append(op.getLoc().getAsOpaquePointer());
    llvm::for_each(op.getOperands(), addOperand);
  }

  auto [number, isNew] = numbers.try_emplace(std::move(key), functions.size());
  call.function = number->second;
  if (isNew)
    functions.push_back(emitLaunch(*this, launch, call));
  return call;
}

KernelCall KernelGenerator::generate(ResidentOp node) {
  functions.push_back(emitResident(*this, node));
  return {unsigned(functions.size() - 1), getArguments(node), {}};
}
