//===- Tool.h - What monograph-run does -------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_TOOL_H
#define MONOGRAPH_RUNTIME_TOOL_H

#include "monograph/Runtime/File.h"

#include <ostream>
#include <vector>

namespace monograph::runtime {

/// A dense row-major tensor.
struct HostTensor {
  /// Throws if the shape is negative or too large. The bytes are zeros.
  HostTensor(fb::ElementType element, std::vector<int64_t> shape);

  fb::ElementType element;
  std::vector<int64_t> shape;
  std::vector<uint8_t> bytes;
};

/// Reads "2x2xf32=1,2,3,4" or "i1=true". One value fills the whole tensor.
HostTensor parseLiteral(std::string_view text);

/// Writes the shortest text that reads back as the same tensor.
std::string formatLiteral(const HostTensor &tensor);

/// Reads any version of NumPy's format, in either byte order and either layout.
/// NumPy has no bfloat16, so that is a two-byte void, as ml_dtypes saves it.
HostTensor parseNpy(Bytes file);
void writeNpy(const HostTensor &tensor, const Sink &sink);

struct RunOptions {
  std::string artifact;
  /// If empty, @main or the only entry.
  std::string entry;
  /// Each is a literal, or "@" and the path of a .npy file.
  std::vector<std::string> inputs;
  std::vector<std::string> weightFiles;
  std::string outputDirectory;
  uint64_t repeat = 1;
  uint64_t seed = 0;
  std::optional<uint64_t> device, tripLimit, checkSeed;
  bool describe = false, profile = false;
};

/// Writes the results to `out`, and a profile to `log`.
void runArtifact(const RunOptions &options, std::ostream &out,
                 std::ostream &log);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_TOOL_H
