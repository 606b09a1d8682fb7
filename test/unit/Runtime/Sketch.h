//===- Sketch.h - Programs built by hand ------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TEST_UNIT_RUNTIME_SKETCH_H
#define MONOGRAPH_TEST_UNIT_RUNTIME_SKETCH_H

#include "monograph/Runtime/Instance.h"

#include <array>
#include <gmock/gmock.h>

namespace monograph::test {

using Values = std::array<float, 4>;

/// A program whose @main takes and returns a 4xf32, with the code of
/// Kernels.cpp.
class Sketch {
public:
  /// The buffers that there are from the start.
  enum : uint32_t { Input, Result };

  explicit Sketch(fb::Machine machine = fb::Machine::Host);

  /// Each returns the index of what it adds. A buffer holds four floats.
  uint32_t addArenaBuffer(uint64_t offset);
  uint32_t addGlobalBuffer(const std::string &name, bool isState = false);
  uint32_t addKernel(const std::string &symbol, std::vector<uint32_t> buffers,
                     std::vector<uint32_t> dependencies = {},
                     uint32_t graph = 0);
  /// Multiplies 2x2 matrices.
  uint32_t addMatmul(uint32_t lhs, uint32_t rhs, uint32_t result,
                     uint32_t graph = 0);
  uint32_t addOutside(const std::string &name, uint32_t input, uint32_t result);
  /// Adds a node with a new handle and one new body, and returns the body.
  uint32_t addConditional(fb::ConditionalKind kind,
                          std::vector<uint32_t> dependencies = {});

  fb::EntryT &getEntry() { return *program.entries.front(); }
  fb::NodeT &getNode(uint32_t node, uint32_t graph = 0) {
    return *getEntry().graphs[graph]->nodes[node];
  }

  std::vector<uint8_t> getFlatBuffer() const;
  std::vector<uint8_t> getArtifact() const;
  std::shared_ptr<runtime::Instance>
  load(std::optional<uint64_t> seed = {}) const;

  fb::ProgramT program;
  std::vector<NamedTensor> tensors;

private:
  template <typename Operation>
  uint32_t addNode(Operation operation, std::vector<uint32_t> dependencies,
                   uint32_t graph);
};

/// Adds 1 to the weight `start` until its first element reaches that of the
/// input.
Sketch sketchLoop();

/// Has no code, and holds every other kind of table.
Sketch sketchProducts();

std::vector<uint8_t> makeArtifact(Bytes program,
                                  std::vector<NamedTensor> tensors);
DLTensor describe(const Values &values);
Values call(runtime::Instance &instance, const Values &input);

inline auto throwsError(const std::string &part) {
  return testing::ThrowsMessage<runtime::Error>(testing::HasSubstr(part));
}

} // namespace monograph::test

#endif // MONOGRAPH_TEST_UNIT_RUNTIME_SKETCH_H
