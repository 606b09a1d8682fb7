//===- Arguments.cpp - The tensors of one call ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Arguments.h"

#include <algorithm>
#include <cstring>

using namespace monograph;
using namespace monograph::runtime;

Room::Room(const Program &program, size_t index) {
  const fb::Entry &entry = program.artifact->getEntry(index);
  // Whole words can be filled.
  auto allocate = [&](size_t bytes) {
    return program.device.defaultPool->allocate((bytes / sizeof(uint32_t) + 1) *
                                                sizeof(uint32_t));
  };
  auto add = [&](auto items) {
    for (const auto *item : items)
      tensors.push_back(view(item->extents()).empty()
                            ? nullptr
                            : allocate(getByteSize(*item->type())));
  };
  add(Items(entry.inputs()));
  add(Items(entry.results()));
  sizes = allocate(view(entry.sizes()).size() * sizeof(int32_t));
  if (size_t count = countMeasured(entry))
    measured = program.device.backend->allocatePinned(count * sizeof(int64_t));
}

Arguments::Arguments(const Program &program, size_t entry,
                     std::shared_ptr<const Room> shared)
    : entryIndex(entry), room(std::move(shared)), program(program),
      entry(program.artifact->getEntry(entry)),
      signature(program.getSignature(entry)),
      extents(signature.inputs.size() + signature.results.size()) {
  addresses.resize(extents.size());
  addresses.push_back(room ? room->sizes->data : nullptr);
  addresses.push_back(room ? room->measured.get() : nullptr);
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

void Arguments::check(size_t index, const DLTensor &tensor,
                      const DLTensor &expected) const {
  // Only a tensor that may be wrong is worth describing.
  if (!tensor.data || !haveSameType(tensor, expected))
    checkType(tensor, expected, describe(index));
  bool isValue = isOnHost(tensor) && tensor.ndim == 0 && !isWritten(index);
  if (!isValue && !isReachable(tensor))
    fail(MG_INVALID_ARGUMENT, describe(index), ": expected a tensor on ",
         program.device.name, ", got one on ", Device::format(tensor.device));
}

void Arguments::checkVarying(Tensors inputs, Tensors results) {
  Shapes shapes(entry, inputs);
  sizes = shapes.getSizes();
  for (size_t index = 0; index < inputs.size(); ++index)
    check(index, inputs[index], inputs[index]);
  for (size_t index = 0; index < results.size(); ++index) {
    std::vector<int64_t> shape = shapes.getResultShape(index);
    DLTensor expected = signature.results[index];
    expected.shape = shape.data();
    check(inputs.size() + index, results[index], expected);
    if (std::ranges::count(view(entry.results()->Get(index)->extents()), -1) &&
        !isDense(results[index]))
      fail(MG_INVALID_ARGUMENT, describe(inputs.size() + index),
           " has a shape that depends on data, so it must be dense");
  }
}

void Arguments::checkNeedsNoMeasuring() const {
  if (needsMeasuring())
    fail(MG_INVALID_ARGUMENT, "the shape of a result of @", view(entry.name()),
         " depends on data, so a call must wait for it, and cannot be part of "
         "a graph; use mgLaunchAndMeasure");
}

void Arguments::measure(Tensors results) {
  const auto *next = static_cast<const int64_t *>(room->measured.get());
  for (Staging &staging : stagings) {
    if (!isResult(staging.index))
      continue;
    size_t index = staging.index - signature.inputs.size();
    auto steps = view(entry.results()->Get(index)->extents());
    if (!std::ranges::count(steps, -1))
      continue;
    DLTensor result = results[index];
    for (size_t dim = 0; dim < steps.size(); ++dim)
      if (steps[dim] == -1)
        result.shape[dim] = std::clamp<int64_t>(*next++, 0, result.shape[dim]);
    result.strides = nullptr;
    staging.copy = StridedCopy(result);
  }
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
  size_t bytes = getByteSize(tensor);
  if (bytes != 0 && isWritten(index) && copy.mayOverlapItself())
    fail(MG_INVALID_ARGUMENT, describe(index),
         " is written, but its elements share memory; pass a dense copy");
  std::optional<uint64_t> value;
  if (!isReachable(tensor))
    std::memcpy(&value.emplace(0), getAddress(tensor), bytes);
  std::shared_ptr<Buffer> buffer = room ? room->tensors[index] : nullptr;
  if (!buffer)
    buffer = program.device.defaultPool->allocate(bytes, stream);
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
  if (room)
    checkVarying(inputs, results);
  for (size_t index = 0; index < extents.size(); ++index) {
    const DLTensor &tensor = pick(index, inputs, results);
    if (!room)
      check(index, tensor, pick(index, signature.inputs, signature.results));
    extents[index] = getExtent(tensor);
  }
  for (size_t index = 0; index < extents.size(); ++index) {
    const DLTensor &tensor = pick(index, inputs, results);
    addresses[index] = getAddress(tensor);
    bool isUnusable =
        getByteSize(tensor) != 0 &&
        ((isWritten(index) && overlapsAnInput(index, inputs, results)) ||
         !isDense(tensor) || !isAligned(addresses[index]) ||
         !isReachable(tensor));
    if (isUnusable || (room && room->tensors[index]))
      stage(index, tensor, stream);
  }
  wasDirect = stagings.empty() && !room;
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
  for (size_t index = 0; index < sizes.size(); ++index)
    queue.fill(room->sizes->data + index * sizeof(int32_t), sizes[index], 1);
  if (room && program.checkSeed)
    for (const std::shared_ptr<Buffer> &buffer : room->tensors)
      if (buffer)
        queue.fill(buffer->data, UINT32_MAX, buffer->size / sizeof(uint32_t));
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
