//===- Backend.cpp - From kernel functions to machine code ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Backend.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;

std::unique_ptr<TargetMachine>
monograph::createTargetMachine(Module &module, StringRef tripleName,
                               StringRef processor, StringRef features) {
  Triple triple(tripleName);
  std::string error;
  TargetOptions options;
  // A product is rounded before it is added, as it is in eager execution.
  options.AllowFPOpFusion = FPOpFusion::Standard;
  std::unique_ptr<TargetMachine> machine(
      TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, processor, features, options,
                                Reloc::PIC_));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  return machine;
}

std::string monograph::optimizeAndEmit(Module &module, TargetMachine &machine,
                                       CodeGenFileType type, bool isForSpeed) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  // Kernels arrive unrolled as far as is good for them.
  PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopVectorization = tuning.LoopInterleaving =
      false;
  tuning.SLPVectorization = isForSpeed && !machine.getTargetTriple().isNVPTX();
  // In LLVM 22 this pass turns a load of bytes that are truncated to i1 into a
  // load of a vector of i1, which gives wrong values.
  PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [](StringRef name, const Any &) { return name != "VectorCombinePass"; });
  PassBuilder builder(&machine, tuning, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder
      .buildPerModuleDefaultPipeline(isForSpeed ? OptimizationLevel::O2
                                                : OptimizationLevel::O0)
      .run(module, modules);

  SmallString<0> output;
  raw_svector_ostream stream(output);
  legacy::PassManager passes;
  machine.setOptLevel(isForSpeed ? CodeGenOptLevel::Default
                                 : CodeGenOptLevel::None);
  machine.addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(module);
  return output.str().str();
}

Expected<std::string> monograph::runTool(StringRef program, StringRef inputName,
                                         StringRef input,
                                         ArrayRef<StringRef> flags) {
  SmallString<128> folder;
  if (std::error_code code =
          sys::fs::createUniqueDirectory("monograph", folder))
    return createStringError("cannot make a temporary folder: " +
                             code.message());
  scope_exit cleanUp(
      [&] { std::ignore = sys::fs::remove_directories(folder); });
  std::string source = (folder + "/" + inputName).str();
  std::string output = (folder + "/output").str(),
              log = (folder + "/log").str();
  if (Error error = writeToOutput(source, [&](raw_ostream &os) {
        os << input;
        return Error::success();
      }))
    return error;

  SmallVector<StringRef> arguments = {program, source, "-o", output};
  append_range(arguments, flags);
  std::string problem;
  int status = sys::ExecuteAndWait(program, arguments, std::nullopt,
                                   {StringRef(), log, log}, 0, 0, &problem);
  auto result = MemoryBuffer::getFile(status == 0 ? output : log);
  StringRef contents = result ? (*result)->getBuffer() : "";
  if (status != 0 || !result)
    return createStringError(program + " failed: " + problem + contents.trim());
  return contents.str();
}
