//===- FunctionEmitter.cpp - The function of a kernel node ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FunctionEmitter.h"

#include "monograph/Analysis/SourceLocation.h"

#include "llvm/Support/Path.h"

using namespace mlir;
using namespace monograph;

FunctionEmitter::FunctionEmitter(KernelGenerator &generator)
    : builder(KernelBuilder::atBlockEnd(
          UnknownLoc::get(generator.code->getContext()),
          generator.code->getBody())),
      generator(generator) {}

KernelOp FunctionEmitter::include(RunOp run) {
  auto kernel = generator.kernels.lookup<KernelOp>(run.getKernel());
  function.sharedBytes = std::max(function.sharedBytes, getSharedBytes(kernel));
  kernel.walk([&](Operation *op) {
    function.hasLoop |= isa<scf::WhileOp>(op);
    function.takesStatus |= isa<CheckOp>(op);
  });
  return kernel;
}

/// Returns a name that shows the source line in a profiler.
static std::string getSymbolName(Location location, size_t number) {
  std::string position = getSourcePosition(location);
  std::string name = "mg" + std::to_string(number) + "_";
  StringRef line = llvm::sys::path::filename(position).rsplit(':').first;
  for (char character : line.take_back(48))
    name += llvm::isAlnum(character) ? character : '_';
  return name;
}

void FunctionEmitter::start(Location location, ValueRange buffers,
                            ValueRange handles) {
  function.symbol = getSymbolName(location, generator.functions.size());
  function.takesStatus |= function.hasLoop;
  SmallVector<Machine::Argument> kinds(buffers.size(),
                                       Machine::Argument::Address);
  kinds.append(handles.size(), Machine::Argument::Handle);
  kinds.append(function.takesStatus, Machine::Argument::Address);
  if (generator.target.kind == Target::Kind::CUDA)
    machine = Machine::createForCUDA(builder, generator.target, function.symbol,
                                     kinds, function.numThreads);
  else
    machine = Machine::createForHost(builder, generator.target, function.symbol,
                                     kinds.size(), function.numThreads);
  for (auto [value, argument] : llvm::zip_first(
           llvm::concat<Value>(buffers, handles), machine->arguments))
    places[value] = argument;
  faults = std::make_unique<FaultEmitter>(
      builder, generator.faultSites,
      function.takesStatus ? machine->arguments.back() : Value());
}

Storage FunctionEmitter::getStorage(Value buffer) const {
  return {Storage::Kind::Global, places.at(buffer),
          getRegisterType(getElementTypeOrSelf(buffer)),
          getNumElements(buffer)};
}

SmallVector<Storage> FunctionEmitter::getStorage(ValueRange buffers) const {
  return llvm::map_to_vector(buffers,
                             [&](Value buffer) { return getStorage(buffer); });
}

Value FunctionEmitter::emitSignalValue(SignalOp signal, Value value) {
  Type word = builder.getI32Type();
  value = emitResize(builder, value, word, /*isSigned=*/false);
  if (std::optional<uint32_t> last = signal.getLast())
    value = arith::MinUIOp::create(builder, value,
                                   emitInteger(builder, word, *last));
  if (std::optional<uint32_t> expected = signal.getEquals())
    value = emitCompare(builder, arith::CmpIPredicate::eq, value, *expected);
  return emitResize(builder, value, word, /*isSigned=*/false);
}
