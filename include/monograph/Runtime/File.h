//===- File.h - Whole reads and atomic writes -------------------*- C++ -*-===//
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

/// A file that is open for reading. It is copied and never mapped, so whatever
/// happens to it later cannot change the bytes or take them away.
class InputFile {
public:
  /// "-" is standard input.
  explicit InputFile(const std::string &path);
  InputFile(const InputFile &) = delete;
  ~InputFile();

  /// Whether it can be read more than once, as a pipe cannot.
  bool isRegular() const;

  /// Returns all its bytes, aligned to 64.
  SharedBytes read() const;

private:
  std::string path;
  int descriptor;
};

inline SharedBytes readFile(const std::string &path) {
  return InputFile(path).read();
}

using Sink = std::function<void(Bytes)>;

/// Replaces a file with all that `write` gives its sink, or leaves it as it
/// was.
void writeFile(const std::string &path,
               const std::function<void(const Sink &)> &write);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_FILE_H
