//===- Files.cpp - The tools' input and output files ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Files.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/WithColor.h"
#include "llvm/Support/thread.h"

#include <csignal>
#include <random>
#include <unistd.h>

using namespace llvm;
using namespace monograph;

/// MLIR's parser and walks recurse, so nesting needs a limit and a deep stack.
constexpr unsigned maxBracketDepth = 4096, stackBytes = 512 << 20;

/// Returns where brackets first nest too deeply in MLIR text, if they do.
static const char *findDeepNesting(StringRef text) {
  unsigned depth = 0;
  for (const char *next = text.begin(); next < text.end(); ++next) {
    if (*next == '"') {
      for (++next; next < text.end() && *next != '"'; ++next)
        next += *next == '\\';
    } else if (*next == '/' && next[1] == '/') {
      next = std::find_if(next, text.end(),
                          [](char c) { return c == '\n' || c == '\r'; });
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

Expected<std::unique_ptr<MemoryBuffer>> monograph::readMLIR(StringRef path) {
  ErrorOr<std::unique_ptr<MemoryBuffer>> file =
      MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return createStringError("cannot read '" + path +
                             "': " + file.getError().message());
  if (mlir::isBytecode(**file))
    return std::move(*file);

  StringRef text = (*file)->getBuffer(), name = (*file)->getBufferIdentifier();
  if (hasUTF16ByteOrderMark(ArrayRef(text.data(), text.size())))
    return createStringError("'" + name + "' is in UTF-16; save it as UTF-8");
  if (text.take_front(512).contains('\0'))
    return createStringError("'" + name +
                             "' is neither MLIR text nor MLIR bytecode");
  bool hasMark = text.consume_front("\xef\xbb\xbf");
  if (const char *bracket = findDeepNesting(text)) {
    StringRef before = text.take_front(bracket - text.data());
    return createStringError(name + ":" + Twine(before.count('\n') + 1) + ":" +
                             Twine(before.size() - before.rfind('\n')) +
                             ": brackets nest more than " +
                             Twine(maxBracketDepth) + " deep");
  }
  return hasMark ? MemoryBuffer::getMemBufferCopy(text, name)
                 : std::move(*file);
}

LogicalResult monograph::runOnDeepStack(function_ref<LogicalResult()> work) {
  LogicalResult result = failure();
  llvm::thread(std::optional(stackBytes), [&] { result = work(); }).join();
  return result;
}

LogicalResult monograph::reportError(StringRef tool, Error error) {
  WithColor::error(errs(), tool) << toString(std::move(error)) << '\n';
  return failure();
}

Error OutputFile::describe(std::error_code code) const {
  if (!code)
    return Error::success();
  return createStringError("cannot write '" + path + "': " + code.message());
}

/// LLVM's TempFile will not do, as it rewrites each '%' in the folder's name.
std::error_code OutputFile::createReplacement() {
  SmallString<128> name = sys::path::parent_path(destination);
  sys::path::append(name, ".monograph-" + utohexstr(std::random_device()()));
  if (std::error_code code =
          sys::fs::openFileForWrite(name, descriptor, sys::fs::CD_CreateNew))
    return code;
  replacement = name;
  sys::RemoveFileOnSignal(replacement);
  stream.emplace(descriptor, /*shouldClose=*/false);
  return {};
}

Expected<std::unique_ptr<OutputFile>> OutputFile::open(StringRef path) {
  std::unique_ptr<OutputFile> file(new OutputFile(path));
  sys::fs::file_status status;
  bool exists = !sys::fs::status(path, status);
  if (path == "-" || (exists && !sys::fs::is_regular_file(status))) {
    std::error_code code;
    file->stream.emplace(path, code);
    if (code)
      return file->describe(code);
    return file;
  }

  // A link stays, and the file that it leads to is replaced.
  if (sys::fs::real_path(path, file->destination))
    file->destination = path;
  // A file over the size limit is then an error like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  if (std::error_code code = file->createReplacement())
    return file->describe(code);
  if (exists)
    if (std::error_code code =
            sys::fs::setPermissions(file->descriptor, status.permissions()))
      return file->describe(code);
  return file;
}

OutputFile::~OutputFile() {
  if (stream) {
    stream->flush();
    stream->clear_error();
  }
  stream.reset();
  if (replacement.empty())
    return;
  ::close(descriptor);
  std::ignore = sys::fs::remove(replacement);
  sys::DontRemoveFileOnSignal(replacement);
}

Error OutputFile::flush() {
  stream->flush();
  if (!stream->has_error() && !replacement.empty() && ::fsync(descriptor) != 0)
    return describe(errnoAsErrorCode());
  return describe(stream->error());
}

Error OutputFile::commit() {
  if (Error error = flush(); error || replacement.empty())
    return error;
  return describe(sys::fs::rename(replacement, destination));
}
