//===- Safetensors.h - The safetensors format -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PROGRAM_SAFETENSORS_H
#define MONOGRAPH_PROGRAM_SAFETENSORS_H

#include "monograph/Program/Types.h"

#include <map>
#include <vector>

namespace monograph {

/// A dense row-major tensor whose bytes lie elsewhere.
struct NamedTensor {
  std::string name;
  fb::ElementType element;
  std::vector<int64_t> shape;
  Bytes bytes;
};

struct SafetensorsIndex {
  /// In order of name.
  std::vector<NamedTensor> tensors;
  /// The name and the type of each other tensor, which no program can use.
  std::map<std::string, std::string, std::less<>> unusable;
};

std::optional<SafetensorsIndex> parseSafetensors(Bytes file,
                                                 std::string &error);

/// Returns the bytes that start a file of `tensors`, and sorts `tensors` into
/// the order in which their bytes must follow. The format allows no gaps, so
/// the order is the one that keeps the most tensors aligned to 64 bytes.
std::string layOutSafetensors(std::vector<NamedTensor> &tensors);

} // namespace monograph

#endif // MONOGRAPH_PROGRAM_SAFETENSORS_H
