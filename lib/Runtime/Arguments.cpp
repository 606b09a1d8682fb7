//===- Arguments.cpp - The tensors of one call ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Arguments.h"

#include <cstring>

using namespace monograph;
using namespace monograph::runtime;

Arguments::Arguments(const Program &program, size_t entry)
    : entryIndex(entry), program(program),
      entry(program.artifact->getEntry(entry)),
      signature(program.getSignature(entry)),
      addresses(signature.inputs.size() + signature.results.size()),
      extents(addresses.size()) {}

std::string Arguments::describe(size_t index) const {
  if (isResult(index))
    return concat("result ", index - signature.inputs.size(), " of @",
                  view(entry.name()));
  std::string_view name = view(entry.inputs()->Get(index)->name());
  return concat("input ", index, name.empty() ? "" : concat(" ('", name, "')"),
                " of @", view(entry.name()));
}

bool Arguments::isWritten(size_t index) const {
  return isResult(index) || entry.inputs()->Get(index)->is_mutated();
}

bool Arguments::isReachable(const DLTensor &tensor) const {
  return isOn(tensor, program.device.id) ||
         (isOnHost(tensor) &&
          (getByteSize(tensor) == 0 ||
           program.device.backend->isPinned(getAddress(tensor))));
}

bool Arguments::isUnchanged(Tensors tensors,
                            const std::vector<DLTensor> &expected,
                            size_t first) const {
  for (size_t i = 0; i < tensors.size(); ++i)
    if (getAddress(tensors[i]) != addresses[first + i] ||
        !haveSameType(tensors[i], expected[i]) || !isDense(tensors[i]) ||
        !isReachable(tensors[i]))
      return false;
  return true;
}

void Arguments::check(size_t index, const DLTensor &tensor) const {
  const DLTensor &expected = pick(index, signature.inputs, signature.results);
  // Only a tensor that may be wrong is worth describing.
  if (!tensor.data || !haveSameType(tensor, expected))
    checkType(tensor, expected, describe(index));
  bool isValue = isOnHost(tensor) && tensor.ndim == 0 && !isWritten(index);
  if (!isValue && !isReachable(tensor))
    fail(MG_INVALID_ARGUMENT, describe(index), ": expected a tensor on ",
         program.device.name, ", got one on ", Device::format(tensor.device));
}

bool Arguments::overlapsAnInput(size_t index, Tensors inputs,
                                Tensors results) const {
  bool found = false;
  for (size_t other = 0; other < extents.size(); ++other) {
    if (other == index || !extents[index].overlaps(extents[other]) ||
        !mayOverlap(pick(index, inputs, results), pick(other, inputs, results)))
      continue;
    // The program was compiled for distinct tensors, so no copy could give what
    // the source means when a write shows through another name.
    if (!isResult(index) || isWritten(other))
      fail(MG_INVALID_ARGUMENT, describe(index), " is written, and overlaps ",
           describe(other), "; pass a copy of one of them");
    found = true;
  }
  return found;
}

void Arguments::stage(size_t index, const DLTensor &tensor,
                      std::optional<Stream> stream) {
  StridedCopy copy(tensor);
  if (isWritten(index) && copy.mayOverlapItself())
    fail(MG_INVALID_ARGUMENT, describe(index),
         " is written, but its elements share memory; pass a dense copy");
  size_t bytes = getByteSize(tensor);
  std::optional<uint64_t> value;
  if (!isReachable(tensor))
    std::memcpy(&value.emplace(0), getAddress(tensor), bytes);
  auto buffer = program.device.defaultPool->allocate(bytes, stream);
  addresses[index] = buffer->data;
  stagings.push_back({index, std::move(buffer), std::move(copy), value});
}

void Arguments::assign(Tensors inputs, Tensors results,
                       std::optional<Stream> stream) {
  auto checkCount = [&](const char *noun, size_t expected, size_t actual) {
    if (actual != expected)
      fail(MG_INVALID_ARGUMENT, "wrong number of ", noun, " for @",
           view(entry.name()), ": expected ", expected, ", got ", actual);
  };
  checkCount("inputs", signature.inputs.size(), inputs.size());
  checkCount("results", signature.results.size(), results.size());
  if (wasDirect && isUnchanged(inputs, signature.inputs, 0) &&
      isUnchanged(results, signature.results, inputs.size()))
    return;

  wasDirect = false;
  stagings.clear();
  checkedWeights.reset();
  for (size_t index = 0; index < addresses.size(); ++index) {
    const DLTensor &tensor = pick(index, inputs, results);
    check(index, tensor);
    extents[index] = getExtent(tensor);
  }
  for (size_t index = 0; index < addresses.size(); ++index) {
    const DLTensor &tensor = pick(index, inputs, results);
    addresses[index] = getAddress(tensor);
    if (getByteSize(tensor) != 0 &&
        ((isWritten(index) && overlapsAnInput(index, inputs, results)) ||
         !isDense(tensor) || !isAligned(addresses[index]) ||
         !isReachable(tensor)))
      stage(index, tensor, stream);
  }
  wasDirect = stagings.empty();
}

void Arguments::checkWeightsAreNotWritten(
    const std::shared_ptr<const ContentsTable> &table) {
  if (!checkedWeights.owner_before(table) &&
      !table.owner_before(checkedWeights))
    return;
  for (size_t index = 0; index < extents.size(); ++index) {
    if (!isWritten(index))
      continue;
    for (size_t global = 0; global < table->size(); ++global) {
      const Contents &weight = (*table)[global];
      const auto *data = static_cast<const char *>(weight.data);
      if (extents[index].overlaps({data, data + weight.borrowedBytes}))
        fail(MG_INVALID_ARGUMENT, describe(index),
             " is written, and overlaps weight '",
             view(program.getRoot().globals()->Get(global)->name()), '\'');
    }
  }
  checkedWeights = table;
}

void Arguments::copyIn(Queue &queue) const {
  for (const Staging &staging : stagings) {
    char *dense = staging.buffer->data;
    if (staging.value) {
      // Unlike a copy from the host, a fill holds its value when it is
      // captured.
      queue.fill(dense, uint32_t(*staging.value), 1);
      if (staging.buffer->size > sizeof(uint32_t))
        queue.fill(dense + sizeof(uint32_t), *staging.value >> 32, 1);
    } else if (!isResult(staging.index)) {
      staging.copy.gather(dense, queue);
    }
  }
}

void Arguments::copyOut(Queue &queue) const {
  for (const Staging &staging : stagings)
    if (isWritten(staging.index))
      staging.copy.scatter(staging.buffer->data, queue);
}

std::vector<std::shared_ptr<const void>> Arguments::getStagingBuffers() const {
  std::vector<std::shared_ptr<const void>> buffers;
  buffers.reserve(stagings.size());
  for (const Staging &staging : stagings)
    buffers.push_back(staging.buffer);
  return buffers;
}
