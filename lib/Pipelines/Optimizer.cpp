//===- Optimizer.cpp - The body of monograph-opt --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This is upstream's MlirOptMain, but with the compiler's care for files, and
// without the hundreds of options that LLVM's back ends register.
//
//===----------------------------------------------------------------------===//

#include "monograph/Pipelines/Optimizer.h"

#include "Files.h"
#include "monograph/Pipelines/Pipelines.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Support/Timing.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace monograph;
namespace cl = llvm::cl;

constexpr StringLiteral toolName = "monograph-opt";

static LogicalResult optimize(StringRef inputPath, StringRef outputPath,
                              DialectRegistry &registry) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  bool needsInput = !config.shouldShowDialects() && !config.shouldListPasses();
  auto input =
      needsInput ? readMLIR(inputPath) : llvm::MemoryBuffer::getMemBuffer("");
  if (!input)
    return reportError(toolName, input.takeError());
  auto output = OutputFile::open(outputPath);
  if (!output)
    return reportError(toolName, output.takeError());
  if (failed(MlirOptMain((*output)->getStream(), std::move(*input), registry,
                         config)))
    return failure();
  if (llvm::Error error = (*output)->commit())
    return reportError(toolName, std::move(error));
  return success();
}

int monograph::runOptimizer(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  // All that is registered so far is LLVM's.
  cl::HideUnrelatedOptions(ArrayRef<const cl::OptionCategory *>());
  cl::opt<std::string> input(cl::Positional, cl::desc("<MLIR file, or ->"),
                             cl::init("-"));
  cl::opt<std::string> output("o", cl::desc("The file to write, or -"),
                              cl::value_desc("path"), cl::init("-"));

  DialectRegistry registry;
  registerDialects(registry);
  registerPassesAndPipelines();
  registerCanonicalizer();
  registerCSE();
  registerSymbolDCE();
  MlirOptMainConfig::registerCLOptions(registry);
  registerAsmPrinterCLOptions();
  registerMLIRContextCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::SetVersionPrinter(
      [](raw_ostream &os) { os << toolName << " " MONOGRAPH_VERSION "\n"; });
  cl::ParseCommandLineOptions(argc, argv, "Runs Monograph's passes on MLIR\n");
  return asMainReturnCode(
      runOnDeepStack([&] { return optimize(input, output, registry); }));
}
