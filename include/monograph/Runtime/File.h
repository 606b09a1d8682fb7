//===- File.h - Mapped reads and atomic writes ------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_FILE_H
#define MONOGRAPH_RUNTIME_FILE_H

#include "monograph/Program/Types.h"

#include <functional>
#include <memory>

namespace monograph::runtime {

/// Bytes that never change, and what keeps them.
struct SharedBytes {
  Bytes bytes;
  std::shared_ptr<const void> owner;
};

/// Returns a copy that is aligned to 64 bytes.
SharedBytes copyBytes(Bytes bytes);

/// Maps a file, or reads it if it is a pipe. "-" is standard input. The bytes
/// are aligned to 64.
SharedBytes readFile(const std::string &path);

using Sink = std::function<void(Bytes)>;

/// Replaces a file with all that `write` gives its sink, or leaves it as it
/// was.
void writeFile(const std::string &path,
               const std::function<void(const Sink &)> &write);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_FILE_H
