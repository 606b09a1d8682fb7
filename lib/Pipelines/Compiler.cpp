//===- Compiler.cpp - From a file to an artifact --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Pipelines/Compiler.h"

#include "monograph/Target/Report.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/thread.h"

using namespace mlir;
using namespace monograph;

/// MLIR's parser and walks recurse, so nesting needs a limit and a deep stack.
constexpr unsigned maxBracketDepth = 4096, stackBytes = 512 << 20;

/// Returns where brackets first nest too deeply in MLIR text, if they do.
static const char *findDeepNesting(StringRef text) {
  unsigned depth = 0;
  for (const char *next = text.begin(); next < text.end(); ++next) {
    if (*next == '"') {
      while (++next < text.end() && *next != '"')
        next += *next == '\\';
    } else if (*next == '/' && next[1] == '/') {
      next = std::find(next, text.end(), '\n');
    } else if (*next == '-' && next[1] == '>') {
      ++next;
    } else if (StringRef("([{<").contains(*next) && ++depth > maxBracketDepth) {
      return next;
    } else if (StringRef(")]}>").contains(*next) && depth > 0) {
      --depth;
    }
  }
  return nullptr;
}

static OwningOpRef<ModuleOp> parse(StringRef path, llvm::SourceMgr &sources,
                                   MLIRContext &context) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file) {
    emitError(UnknownLoc::get(&context))
        << "cannot read '" << path << "': " << file.getError().message();
    return nullptr;
  }
  StringRef text = (*file)->getBuffer();
  bool isBytecode = text.starts_with("ML\xefR");
  if (text.consume_front("\xef\xbb\xbf"))
    *file = llvm::MemoryBuffer::getMemBufferCopy(
        text, (*file)->getBufferIdentifier());
  const char *tooDeep =
      isBytecode ? nullptr : findDeepNesting((*file)->getBuffer());
  sources.AddNewSourceBuffer(std::move(*file), SMLoc());
  if (tooDeep) {
    auto [line, column] =
        sources.getLineAndColumn(SMLoc::getFromPointer(tooDeep));
    llvm::errs() << path << ':' << line << ':' << column
                 << ": error: brackets nest more than " << maxBracketDepth
                 << " deep\n";
    return nullptr;
  }
  return parseSourceFile<ModuleOp>(sources, &context);
}

/// Replaces the file at `path` with what `write` gives, if that succeeds.
static LogicalResult
writeFile(StringRef path, MLIRContext &context,
          function_ref<LogicalResult(raw_ostream &)> write) {
  bool wasReported = false;
  llvm::Error error =
      llvm::writeToOutput(path, [&](raw_ostream &os) -> llvm::Error {
        wasReported = failed(write(os));
        std::error_code code;
        if (path != "/dev/null") {
          auto &file = static_cast<llvm::raw_fd_ostream &>(os);
          file.flush();
          code = file.error();
          file.clear_error();
        }
        return wasReported ? llvm::createStringError("")
                           : llvm::errorCodeToError(code);
      });
  if (!error)
    return success();
  std::string message = llvm::toString(std::move(error));
  if (!wasReported)
    emitError(UnknownLoc::get(&context))
        << "cannot write the output: " << message;
  return failure();
}

static LogicalResult lower(ModuleOp module, const CompileOptions &options) {
  for (Level level = options.from;
       level < options.to.value_or(Level::Planned);) {
    level = getNextLevel(level);
    if (options.showsProgress)
      llvm::errs() << "lowering to the " << getLevelName(level) << " level\n";
    PassManager passes(module->getName());
    passes.enableVerifier(false);
    addPassesFor(level, passes, options.cond);
    if ((options.configure && failed(options.configure(passes))) ||
        failed(passes.run(module)) || failed(verify(module)))
      return failure();
  }
  return success();
}

static LogicalResult compileOnThisThread(const CompileOptions &options) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler handler(sources, &context);

  OwningOpRef<ModuleOp> module = parse(options.input, sources, context);
  if (!module || failed(lower(*module, options)))
    return failure();
  if (options.to)
    return writeFile(options.output, context, [&](raw_ostream &os) {
      module->print(os, OpPrintingFlags().enableDebugInfo().assumeVerified());
      return success();
    });

  if (options.showsProgress)
    llvm::errs() << "generating kernels\n";

  llvm::json::Value report = buildReport(*module);
  if (failed(writeFile(options.output, context, [&](raw_ostream &os) {
        return translate(*module, options.target, options.kind,
                         llvm::formatv("{0}", report).str(), os);
      })))
    return failure();
  for (StringRef path : options.reports)
    if (failed(writeFile(path, context, [&](raw_ostream &os) {
          if (path.ends_with_insensitive(".html"))
            writeReportPage(report, os);
          else
            os << llvm::formatv("{0:2}\n", report);
          return success();
        })))
      return failure();
  return success();
}

LogicalResult monograph::compile(const CompileOptions &options) {
  LogicalResult result = failure();
  llvm::thread(std::optional(stackBytes), [&] {
    result = compileOnThisThread(options);
  }).join();
  return result;
}
