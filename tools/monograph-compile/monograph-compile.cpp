//===- monograph-compile.cpp - Compiles MLIR to an artifact ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Target.h"
#include "monograph/Pipelines/Compiler.h"
#include "monograph/Pipelines/Optimizer.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;
using namespace monograph;

static int runCompiler(int argc, char **argv) {
  InitLLVM init(argc, argv);
  cl::OptionCategory category("Compiler options");
  cl::opt<std::string> input(cl::Positional, cl::desc("<MLIR file, or ->"),
                             cl::Required, cl::cat(category));
  cl::opt<std::string> output("o", cl::desc("The file to write, or -"),
                              cl::value_desc("path"), cl::Required,
                              cl::cat(category));
  cl::opt<std::string> targetName(
      "target",
      cl::desc("cpu (unless the module names one), x86-64, x86-64-v3, or a GPU "
               "such as "
               "sm_90; sm_90-emulated runs its kernels on the CPU"),
      cl::value_desc("name"), cl::cat(category));
  cl::opt<int64_t> multiprocessors(
      "multiprocessors",
      cl::desc("Those of the device, if not the architecture's usual"),
      cl::cat(category));
  cl::opt<int64_t> sharedBytes(
      "shared-bytes",
      cl::desc("The shared memory that a block may have, likewise"),
      cl::cat(category));
  cl::opt<bool> noCudnn("no-cudnn",
                        cl::desc("Make a program that runs without cuDNN"),
                        cl::cat(category));
  cl::opt<bool> noOutside("no-outside",
                          cl::desc("Refuse a program that has outside ops"),
                          cl::cat(category));
  cl::opt<CondLowering> cond("cond", cl::desc("How to lower control flow"),
                             cl::init(CondLowering::Auto),
                             getCondLoweringValues(), cl::cat(category));
  cl::list<std::string> reports(
      "report", cl::desc("Write the report, as JSON or as an .html page"),
      cl::value_desc("path"), cl::cat(category));
  cl::opt<Level> from("from", cl::desc("The level that the input is at"),
                      cl::init(Level::Input), getLevelValues(),
                      cl::cat(category));
  cl::opt<Level> to("to", cl::desc("Stop at a level, and write its MLIR"),
                    getLevelValues(), cl::cat(category));
  cl::opt<OutputKind> emit(
      "emit", cl::desc("What to write"), cl::init(OutputKind::Artifact),
      cl::values(clEnumValN(OutputKind::Artifact, "mgx", "The artifact"),
                 clEnumValN(OutputKind::LLVMIR, "llvm", "The kernels' LLVM IR"),
                 clEnumValN(OutputKind::PTX, "ptx", "The kernels' PTX")),
      cl::cat(category));
  cl::opt<bool> progress("progress",
                         cl::desc("Name each phase on standard error"),
                         cl::cat(category));

  mlir::registerAsmPrinterCLOptions();
  mlir::registerPassManagerCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();
  registerPassesAndPipelines();
  for (StringRef name :
       {"mlir-print-ir-after-all", "mlir-print-ir-after-failure",
        "mlir-pass-pipeline-crash-reproducer", "mlir-timing"})
    cl::getRegisteredOptions()[name]->addCategory(category);
  cl::HideUnrelatedOptions(category);
  cl::SetVersionPrinter([](raw_ostream &os) {
    os << "monograph-compile " MONOGRAPH_VERSION "\n";
  });
  cl::ParseCommandLineOptions(
      argc, argv,
      "Compiles a tensor program into one graph, in an .mgx file\n");

  auto fail = [](const Twine &message) {
    WithColor::error(errs(), "monograph-compile") << message << '\n';
    return 1;
  };
  CompileOptions options;
  if (targetName.getNumOccurrences() != 0) {
    if (Error error =
            monograph::Target::parse(targetName, multiprocessors, sharedBytes)
                .takeError())
      return fail(toString(std::move(error)));
    options.target = {targetName, multiprocessors, sharedBytes, !noCudnn};
  } else if (multiprocessors != 0 || sharedBytes != 0 || noCudnn) {
    return fail(
        "--multiprocessors, --shared-bytes and --no-cudnn go with --target");
  }
  if (to.getNumOccurrences() != 0) {
    if (to < from || !reports.empty() || emit != OutputKind::Artifact)
      return fail(
          "--to cannot be before --from, or go with --report or --emit");
    options.to = to;
  }
  options.input = input;
  options.output = output;
  options.reports = reports;
  options.cond = cond;
  options.from = from;
  options.kind = emit;
  options.allowsOutsideOps = !noOutside;
  options.showsProgress = progress;
  mlir::DefaultTimingManager timing;
  mlir::applyDefaultTimingManagerCLOptions(timing);
  options.timing = &timing;
  options.configure = mlir::applyPassManagerCLOptions;
  return failed(compile(options)) ? 1 : 0;
}

int main(int argc, char **argv) {
  // The Python package has room for one copy of MLIR, so this is both tools.
  if (sys::path::filename(argv[0]) == "monograph-opt")
    return runOptimizer(argc, argv);
  return runCompiler(argc, argv);
}
