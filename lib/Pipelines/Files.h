//===- Files.h - The tools' input and output files --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PIPELINES_FILES_H
#define MONOGRAPH_LIB_PIPELINES_FILES_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

namespace monograph {

/// Reads MLIR text or bytecode from a file, or from standard input for "-".
/// Text loses its byte order mark, and is refused if it nests too deeply.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readMLIR(llvm::StringRef path);

/// Calls `work` with stack enough to parse and walk all that `readMLIR` gives.
mlir::LogicalResult
runOnDeepStack(llvm::function_ref<mlir::LogicalResult()> work);

/// Prints `error` as LLVM's tools do, and returns failure.
mlir::LogicalResult reportError(llvm::StringRef tool, llvm::Error error);

/// A file that is replaced as a whole or not at all. Standard output, which is
/// "-", and devices and pipes are written as they are.
class OutputFile {
public:
  static llvm::Expected<std::unique_ptr<OutputFile>> open(llvm::StringRef path);
  ~OutputFile();

  llvm::raw_ostream &getStream() { return *stream; }

  /// Makes sure that all that was written is on the disk.
  llvm::Error flush();

  /// Flushes the new contents, and puts them in place of the old.
  llvm::Error commit();

private:
  explicit OutputFile(llvm::StringRef path) : path(path) {}

  std::error_code createReplacement();
  llvm::Error describe(std::error_code code) const;

  std::string path;
  /// The file that `path` leads to, and the one that is to replace it.
  llvm::SmallString<128> destination, replacement;
  int descriptor = -1;
  std::optional<llvm::raw_fd_ostream> stream;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_PIPELINES_FILES_H
