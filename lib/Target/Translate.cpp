//===- Translate.cpp - A scheduled module as an artifact
//--------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Target/Translate.h"

#include "Backend.h"
#include "Serializer.h"
#include "monograph/Program/Artifact.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace monograph;

static std::unique_ptr<fb::CodeT>
describeCode(const Target &target, ArrayRef<KernelFunction> functions,
             MachineCode machineCode) {
  auto code = std::make_unique<fb::CodeT>();
  code->machine = target.kind == Target::Kind::Host ? fb::Machine::Host
                  : target.kind == Target::Kind::CUDA
                      ? fb::Machine::CUDA
                      : fb::Machine::EmulatedCUDA;
  code->architecture = target.architecture;
  code->binary.assign(machineCode.binary.begin(), machineCode.binary.end());
  code->ptx = std::move(machineCode.assembly);
  code->programmatic_edges = target.hasProgrammaticEdges();
  for (const KernelFunction &function : functions) {
    auto table = std::make_unique<fb::FunctionT>();
    table->symbol = function.symbol;
    table->blocks = function.numBlocks;
    table->threads = function.numThreads;
    table->shared_bytes = function.sharedBytes;
    table->mail_bytes = function.mailBytes;
    if (function.scope != Scope::Block)
      table->cooperation = function.scope == Scope::Cluster
                               ? fb::Cooperation::Cluster
                               : fb::Cooperation::Grid;
    code->functions.push_back(std::move(table));
  }
  return code;
}

static LogicalResult write(Location location, const fb::ProgramT &program,
                           const EmbeddedTensors &tensors, raw_ostream &os) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Program::Pack(builder, &program));
  Bytes bytes(builder.GetBufferPointer(), builder.GetSize());
  if (std::optional<std::string> error = findProgramError(bytes))
    return emitError(location) << "the artifact would not load: " << *error;
  writeArtifact(bytes, tensors.get(), [&](Bytes part) {
    os.write(reinterpret_cast<const char *>(part.data()), part.size());
  });
  return success();
}

LogicalResult monograph::translate(ModuleOp scheduled, OutputKind kind,
                                   StringRef report, raw_ostream &os) {
  Target target = getTarget(scheduled);
  if (kind == OutputKind::PTX && target.kind != Target::Kind::CUDA)
    return emitError(scheduled.getLoc(),
                     "PTX needs a GPU target, such as sm_90");
  scheduled.getContext()
      ->loadDialect<cf::ControlFlowDialect, func::FuncDialect,
                    LLVM::LLVMDialect, math::MathDialect, NVVM::NVVMDialect,
                    scf::SCFDialect>();

  KernelGenerator kernels(scheduled, target);
  fb::ProgramT program;
  EmbeddedTensors tensors;
  if (failed(Serializer(scheduled, kernels, program, tensors).serialize()) ||
      failed(verify(kernels.getCode())))
    return failure();

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      lowerToLLVMIR(kernels.getCode(), target, context);
  if (!module)
    return failure();
  if (kind == OutputKind::LLVMIR) {
    os << *module;
    return success();
  }
  llvm::Expected<MachineCode> code = target.kind == Target::Kind::CUDA
                                         ? compileForCUDA(*module, target)
                                         : compileForHost(*module, target);
  if (!code)
    return emitError(UnknownLoc::get(scheduled.getContext()),
                     llvm::toString(code.takeError()));
  if (kind == OutputKind::PTX) {
    os << code->assembly;
    return success();
  }

  program.code = describeCode(target, kernels.getFunctions(), std::move(*code));
  program.report = report;
  return write(scheduled.getLoc(), program, tensors, os);
}
