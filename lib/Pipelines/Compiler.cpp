//===- Compiler.cpp - From a file to an artifact --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Pipelines/Compiler.h"

#include "Files.h"
#include "Watchdog.h"
#include "monograph/Conversion/Checks.h"
#include "monograph/Dialect/Ops.h"
#include "monograph/Target/Report.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace monograph;

using OutputFiles = SmallVector<std::unique_ptr<OutputFile>>;

/// A hundredth of the speed at which MLIR reads bytecode.
constexpr double slowestBytesPerSecond = 100e3;

namespace {
struct DiagnosticPrinter : SourceMgrDiagnosticHandler {
  using SourceMgrDiagnosticHandler::emitDiagnostic;
  using SourceMgrDiagnosticHandler::SourceMgrDiagnosticHandler;
};
} // namespace

static LogicalResult fail(llvm::Error error) {
  return reportError("monograph-compile", std::move(error));
}

/// Opens the output and then the reports, so that a bad path is found at once.
static llvm::Expected<OutputFiles> openOutputs(const CompileOptions &options) {
  SmallVector<StringRef> paths = {options.output};
  llvm::append_range(paths, options.reports);
  OutputFiles files;
  for (auto [index, path] : llvm::enumerate(paths)) {
    if (llvm::is_contained(ArrayRef(paths).take_front(index), path))
      return llvm::createStringError("two outputs are named '" + path + "'");
    if (llvm::sys::fs::equivalent(path, options.input) &&
        llvm::sys::fs::is_regular_file(path))
      return llvm::createStringError("writing '" + path +
                                     "' would replace the input");
    if (llvm::Error error =
            OutputFile::open(path).moveInto(files.emplace_back()))
      return error;
  }
  if (!options.to && options.kind == OutputKind::Artifact &&
      files.front()->getStream().is_displayed())
    return llvm::createStringError(
        "an artifact is not text; write it to a file or a pipe");
  return files;
}

/// Replaces no file unless all have been written.
static llvm::Error commit(const OutputFiles &files) {
  for (const std::unique_ptr<OutputFile> &file : files)
    if (llvm::Error error = file->flush())
      return error;
  for (const std::unique_ptr<OutputFile> &file : files)
    if (llvm::Error error = file->commit())
      return error;
  return llvm::Error::success();
}

[[noreturn]] static void exitWithoutUnwinding() {
  // This removes the outputs' temporary files.
  llvm::sys::RunInterruptHandlers();
  std::_Exit(1);
}

/// Parses the input, without verifying it. MLIR 22 is not safe on bad input:
/// after a syntax error it may use what it has freed, so the first one ends the
/// process, and damaged bytecode may crash or hang it with no error at all.
static OwningOpRef<ModuleOp> parse(llvm::SourceMgr &sources,
                                   MLIRContext &context,
                                   DiagnosticPrinter &printer) {
  ScopedDiagnosticHandler stopAtError(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return failure();
    // MLIR's own message tells how to register the dialect.
    std::string text = diagnostic.str();
    if (StringRef dialect = text; dialect.consume_front("Dialect `"))
      printer.emitDiagnostic(
          diagnostic.getLocation(),
          "the dialect '" + dialect.split('\'').first + "' is not supported; " +
              conversion::getAlternativeToDialect(dialect.split('\'').first),
          DiagnosticSeverity::Error);
    else
      printer.emitDiagnostic(diagnostic);
    exitWithoutUnwinding();
  });
  const llvm::MemoryBuffer &input = *sources.getMemoryBuffer(1);
  auto reportDamage = [&](StringRef symptom) {
    llvm::WithColor::error(llvm::errs(), input.getBufferIdentifier())
        << "the input is damaged, and MLIR's parser " << symptom << " on it\n";
    exitWithoutUnwinding();
  };
  std::optional<Watchdog> watchdog;
  if (isBytecode(input))
    watchdog.emplace(2 + input.getBufferSize() / slowestBytesPerSecond,
                     [&] { reportDamage("hangs"); });
  OwningOpRef<ModuleOp> module;
  llvm::CrashRecoveryContext::Enable();
  bool hasSurvived = llvm::CrashRecoveryContext().RunSafely([&] {
    module = parseSourceFile<ModuleOp>(
        sources, ParserConfig(&context, /*verifyAfterParse=*/false));
  });
  llvm::CrashRecoveryContext::Disable();
  if (!hasSurvived)
    reportDamage("crashed");
  return module;
}

/// Each level has its own pass manager, so that a crash reproducer starts from
/// the level before the crash.
static LogicalResult lower(ModuleOp module, const CompileOptions &options,
                           TimingScope &timing) {
  for (Level level = options.from;; level = getNextLevel(level)) {
    TimingScope levelTiming = timing.nest(getLevelName(level));
    PassManager passes(module->getName());
    passes.enableTiming(levelTiming);
    passes.enableVerifier(false);
    bool isFirst = level == options.from;
    if (isFirst) {
      bool needsTarget =
          options.to.value_or(Level::Scheduled) == Level::Scheduled;
      if (options.target || (needsTarget && !getAnnotation<TargetAttr>(module)))
        passes.addPass(
            createSetTarget(options.target.value_or(SetTargetOptions())));
      addChecksFor(level, passes);
    } else {
      addPassesFor(level, passes, options.cond);
      if (options.showsProgress)
        llvm::errs() << "lowering to the " << getLevelName(level) << " level\n";
    }
    if ((options.configure && failed(options.configure(passes))) ||
        failed(passes.run(module)) || (!isFirst && failed(verify(module))))
      return failure();
    if (level >= options.to.value_or(Level::Scheduled))
      return success();
  }
}

static LogicalResult refuseOutsideOps(ModuleOp module) {
  LogicalResult result = success();
  module.walk([&](Operation *op) {
    auto onTensors = dyn_cast<OutsideOp>(op);
    if (OutsideAttr callee = onTensors
                                 ? cast<OutsideAttr>(onTensors.getCallee())
                                 : getOutsideCallee(op))
      result = emitError(op->getLoc())
               << '\'' << callee.getOp()
               << "' is an outside op, which --no-outside forbids";
  });
  return result;
}

static LogicalResult write(ModuleOp module, const CompileOptions &options,
                           const OutputFiles &files) {
  raw_ostream &output = files.front()->getStream();
  if (options.to) {
    module->print(output, OpPrintingFlags().enableDebugInfo().assumeVerified());
    return success();
  }

  if (options.showsProgress)
    llvm::errs() << "generating kernels\n";
  llvm::json::Value report = buildReport(module);
  if (failed(translate(module, options.kind, llvm::formatv("{0}", report).str(),
                       output)))
    return failure();
  for (auto [path, file] :
       llvm::zip_equal(options.reports, llvm::drop_begin(files))) {
    if (StringRef(path).ends_with_insensitive(".html"))
      writeReportPage(report, file->getStream());
    else
      file->getStream() << llvm::formatv("{0:2}\n", report);
  }
  return success();
}

static LogicalResult compileOnThisThread(const CompileOptions &options) {
  auto input = readMLIR(options.input);
  if (!input)
    return fail(input.takeError());
  llvm::Expected<OutputFiles> files = openOutputs(options);
  if (!files)
    return fail(files.takeError());

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(*input), SMLoc());
  DiagnosticPrinter located(sources, &context);
  ScopedDiagnosticHandler unlocated(&context, [](Diagnostic &diagnostic) {
    if (!isa<UnknownLoc>(diagnostic.getLocation()) ||
        diagnostic.getSeverity() != DiagnosticSeverity::Error ||
        !diagnostic.getNotes().empty())
      return failure();
    std::ignore = fail(llvm::createStringError(diagnostic.str()));
    return success();
  });

  TimingScope timing =
      options.timing ? options.timing->getRootScope() : TimingScope();
  TimingScope parsing = timing.nest("parsing");
  OwningOpRef<ModuleOp> module = parse(sources, context, located);
  parsing.stop();
  if (!module || failed(verify(*module)) ||
      failed(lower(*module, options, timing)) ||
      (!options.allowsOutsideOps && failed(refuseOutsideOps(*module))))
    return failure();
  TimingScope writing = timing.nest("kernels and output");
  if (failed(write(*module, options, *files)))
    return failure();
  if (llvm::Error error = commit(*files))
    return fail(std::move(error));
  return success();
}

LogicalResult monograph::compile(const CompileOptions &options) {
  return runOnDeepStack([&] { return compileOnThisThread(options); });
}
