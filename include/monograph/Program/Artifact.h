//===- Artifact.h - The .mgx container --------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An artifact is a header, the FlatBuffer of a program, and, if any tensors are
// embedded, a safetensors file. docs/artifact.md gives the layout.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PROGRAM_ARTIFACT_H
#define MONOGRAPH_PROGRAM_ARTIFACT_H

#include "monograph/Program/Safetensors.h"

#include <functional>

namespace monograph {

inline constexpr uint32_t artifactVersion = 2;

/// Streams an artifact to `sink`. `program` is a finished FlatBuffer, and each
/// tensor holds the contents of the global of its name. The output depends on
/// nothing else, not even on the order of `tensors`.
void writeArtifact(Bytes program, std::vector<NamedTensor> tensors,
                   const std::function<void(Bytes)> &sink);

/// The parts of an artifact. They point into its bytes.
struct ArtifactParts {
  Bytes program;
  std::vector<NamedTensor> tensors;
  uint64_t checksum;
};

/// Checks an artifact's version, its checksum and then all that it holds.
/// `file` must be aligned to 8 bytes.
std::optional<ArtifactParts> parseArtifact(Bytes file, std::string &error);

/// Checks a FlatBuffer's structure, and every index, offset and size in it.
/// Returns what is wrong, if anything. `program` must be aligned to 8 bytes.
std::optional<std::string> findProgramError(Bytes program);

} // namespace monograph

#endif // MONOGRAPH_PROGRAM_ARTIFACT_H
