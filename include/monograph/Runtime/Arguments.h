//===- Arguments.h - The tensors of one call --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_ARGUMENTS_H
#define MONOGRAPH_RUNTIME_ARGUMENTS_H

#include "monograph/Runtime/Program.h"
#include "monograph/Runtime/Shapes.h"

namespace monograph::runtime {

/// Where kernels find the tensors of an entry whose shapes vary, with room for
/// their bounds. The calls of an instance take turns, so they share it, and its
/// addresses suit a graph whatever the sizes.
struct Room {
  Room(const Program &program, size_t entry);

  /// For each input and result, or null if its shape is static.
  std::vector<std::shared_ptr<Buffer>> tensors;
  std::shared_ptr<Buffer> sizes;
  /// In pinned memory.
  std::shared_ptr<void> measured;
};

/// Checks a call's tensors, and finds the address that kernels will use for
/// each. A tensor that they cannot use where it lies is staged in a dense
/// buffer.
class Arguments {
public:
  Arguments(const Program &program, size_t entry,
            std::shared_ptr<const Room> room);

  /// With no stream, the staging buffers may be used on any.
  void assign(Tensors inputs, Tensors results, std::optional<Stream> stream);

  /// Whether the shape of a result depends on data.
  bool needsMeasuring() const { return room && room->measured; }
  /// Throws if it does.
  void checkNeedsNoMeasuring() const;
  /// Gives such results their true shapes, once the call has run.
  void measure(Tensors results);

  /// Throws if the call would write to one of the weights.
  void
  checkWeightsAreNotWritten(const std::shared_ptr<const ContentsTable> &table);

  /// The slots from the first input on.
  Bases getAddresses() const { return addresses; }

  /// Names an input or a result by its place in getAddresses().
  std::string describe(size_t index) const {
    return describeArgument(entry, index);
  }

  void copyIn(Queue &queue) const;
  void copyOut(Queue &queue) const;

  std::vector<std::shared_ptr<const void>> getStagingBuffers() const;
  void dropStagingBuffers() { stagings.clear(); }

  const size_t entryIndex;
  /// Null if no shape varies.
  const std::shared_ptr<const Room> room;

private:
  struct Staging {
    size_t index;
    std::shared_ptr<Buffer> buffer;
    StridedCopy copy;
    /// The bytes of an input that is passed by value.
    std::optional<uint64_t> value;
  };

  bool isResult(size_t index) const { return index >= signature.inputs.size(); }
  const DLTensor &pick(size_t index, Tensors inputs, Tensors results) const {
    return isResult(index) ? results[index - inputs.size()] : inputs[index];
  }
  bool isWritten(size_t index) const;
  bool isReachable(const DLTensor &tensor) const;
  bool isUnchanged(Tensors tensors, const std::vector<DLTensor> &expected,
                   size_t first) const;
  void check(size_t index, const DLTensor &tensor,
             const DLTensor &expected) const;
  void checkVarying(Tensors inputs, Tensors results);
  bool overlapsAnInput(size_t index, Tensors inputs, Tensors results) const;
  void stage(size_t index, const DLTensor &tensor,
             std::optional<Stream> stream);

  const Program &program;
  const fb::Entry &entry;
  const Program::Signature &signature;

  std::vector<void *> addresses;
  std::vector<Extent> extents;
  std::vector<Staging> stagings;
  std::vector<int32_t> sizes;
  /// The last tensors were all used where they lay, so the same ones need no
  /// second look for overlaps.
  bool wasDirect = false;
  std::weak_ptr<const ContentsTable> checkedWeights;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_ARGUMENTS_H
