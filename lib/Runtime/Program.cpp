//===- Program.cpp - An artifact's code and weights on a device -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Program.h"

#include <algorithm>
#include <charconv>
#include <cstring>

using namespace monograph;
using namespace monograph::runtime;

static constexpr DLDevice host = {kDLCPU, 0};

static Device &chooseDevice(const fb::Program &root, MgDevice *requested) {
  auto *device = reinterpret_cast<Device *>(requested);
  std::string_view architecture = view(root.code()->architecture());
  DLDevice id = {Device::getType(root.code()->machine()), 0};
  if (device && device->id.device_type != id.device_type)
    fail(MG_INVALID_ARGUMENT, "the program was compiled for ", architecture,
         ", so it cannot run on ", device->name);

  // A pool is tied to a GPU. On the CPU, that has no meaning.
  for (const fb::Pool *pool : Items(root.pools())) {
    if (pool->device() < 0 || id.device_type == kDLCPU)
      continue;
    id.device_id = pool->device();
    if (!device)
      device = &Device::get(id);
    if (device->id.device_id != id.device_id)
      fail(MG_INVALID_ARGUMENT, "pool '", view(pool->name()), "' is tied to ",
           Device::format(id), ", but the program is being loaded on ",
           device->name);
  }
  try {
    return device ? *device : Device::get(id);
  } catch (const Error &error) {
    fail(error.status, "the program was compiled for ", architecture, ", but ",
         error.what());
  }
}

static std::optional<uint64_t> getCheckSeed(const MgLoadOptions &options) {
  if (options.check)
    return options.checkSeed;
  const char *text = std::getenv("MONOGRAPH_CHECK");
  if (!text || !*text)
    return std::nullopt;
  uint64_t seed;
  auto [end, error] = std::from_chars(text, text + std::strlen(text), seed);
  if (error != std::errc() || *end)
    fail(MG_INVALID_ARGUMENT, "MONOGRAPH_CHECK must be a seed such as 1, not '",
         text, "'");
  return seed;
}

static DLTensor makeTensor(const fb::TensorType &type, DLDevice device) {
  return makeTensor(type.element(), view(type.shape()), device);
}

Program::Program(std::shared_ptr<const Artifact> source,
                 const MgLoadOptions &options, std::span<const MgOutsideOp> ops)
    : artifact(std::move(source)),
      device(chooseDevice(getRoot(), options.device)),
      checkSeed(getCheckSeed(options)), outsideOps(getRoot(), ops, device.id),
      module(device.makeWithRetry([&] {
        return device.backend->load(getRoot(), outsideOps, checkSeed);
      })),
      contents(
          std::make_shared<ContentsTable>(Items(getRoot().globals()).size())) {
  device.backend->dropFinishedCaptures();
  for (const fb::Entry *entry : Items(getRoot().entries())) {
    Signature &signature = signatures.emplace_back();
    for (const fb::Input *input : Items(entry->inputs()))
      signature.inputs.push_back(::makeTensor(*input->type(), device.id));
    for (const fb::Result *result : Items(entry->results()))
      signature.results.push_back(::makeTensor(*result->type(), device.id));
  }
  std::shared_ptr<const Artifact::Embedded> embedded = artifact->getEmbedded();
  adopt({embedded->tensors, {}}, embedded->owner, "the artifact");
  if (device.id.device_type != kDLCPU)
    artifact->evictEmbedded();
}

const Program::Signature &Program::getSignature(size_t entry) const {
  artifact->getEntry(entry);
  return signatures[entry];
}

std::shared_ptr<const ContentsTable> Program::getContents() const {
  std::lock_guard lock(getBookkeepingMutex());
  return contents;
}

void Program::publish(const std::map<size_t, Contents> &changes) {
  // The old table is dropped after the lock, as that may call the user's code.
  std::shared_ptr<const ContentsTable> old;
  std::lock_guard lock(getBookkeepingMutex());
  auto table = std::make_shared<ContentsTable>(*contents);
  for (const auto &[global, changed] : changes)
    (*table)[global] = changed;
  old = std::move(contents);
  contents = std::move(table);
  latest = contents.get();
}

Contents Program::makeContents(size_t global, const SharedBytes &source) {
  Bytes bytes = source.bytes;
  if (getRoot().globals()->Get(global)->is_state()) {
    // A cache starts as zeros, and can be large.
    if (std::all_of(bytes.begin(), bytes.end(), std::logical_not()))
      return {.isSet = true};
    SharedBytes kept = copyBytes(bytes);
    return {true, kept.bytes.data(), kept.owner};
  }
  if (device.id.device_type == kDLCPU && source.owner &&
      isAligned(bytes.data()))
    return {true, bytes.data(), source.owner};
  std::shared_ptr<Buffer> buffer = device.defaultPool->allocate(bytes.size());
  device.backend->copyNow(buffer->data, bytes.data(), bytes.size());
  return {true, buffer->data, buffer};
}

void Program::adopt(const SafetensorsIndex &index,
                    const std::shared_ptr<const void> &owner,
                    const std::string &origin) {
  const std::vector<NamedTensor> &tensors = index.tensors;
  std::map<std::string_view, const NamedTensor *> byName;
  for (const auto &[name, type] : index.unusable)
    byName[name] = nullptr;
  for (const NamedTensor &tensor : tensors)
    byName[tensor.name] = &tensor;

  std::map<size_t, Contents> changes;
  Items globals(getRoot().globals());
  for (uint32_t global = 0; global < globals.size(); ++global) {
    auto found = byName.find(view(globals[global]->name()));
    for (const flatbuffers::String *alias : Items(globals[global]->aliases()))
      if (found == byName.end())
        found = byName.find(view(alias));
    if (found == byName.end())
      continue;
    if (!found->second)
      fail(MG_INVALID_ARGUMENT, '\'', found->first, "' in ", origin,
           ": expected ", formatType(*globals[global]->type()),
           ", got a tensor of ", index.unusable.find(found->first)->second);
    const NamedTensor &tensor = *found->second;
    checkType(
        makeTensor(tensor.element, tensor.shape, host, tensor.bytes.data()),
        artifact->getGlobalType(global),
        concat('\'', tensor.name, "' in ", origin));
    changes[global] = makeContents(global, {tensor.bytes, owner});
  }
  if (changes.empty() && !tensors.empty() && globals.size() != 0)
    fail(MG_INVALID_ARGUMENT, origin,
         " holds none of the program's weights: its names are like '",
         tensors.front().name, "', and theirs like '", view(globals[0]->name()),
         "'");
  publish(changes);
}

void Program::loadWeights(const std::string &path) {
  SharedBytes file = readFile(path);
  std::string error;
  auto index = parseSafetensors(file.bytes, error);
  if (!index)
    fail(MG_INVALID_FILE, "cannot load weights from '", path, "': ", error);
  adopt(*index, file.owner, concat('\'', path, '\''));
}

Contents Program::makeContents(size_t global, const Weight &weight) {
  const DLTensor &tensor = weight.tensor;
  checkType(tensor, artifact->getGlobalType(global),
            concat("weight '", weight.name, '\''));
  char *address = getAddress(tensor);
  if (!weight.owner || getRoot().globals()->Get(global)->is_state() ||
      !isOn(tensor, device.id) || !isDense(tensor) || !isAligned(address))
    return makeContents(global, download(tensor));

  Contents borrowed = {true, address, weight.owner, getByteSize(tensor)};
  if (std::shared_ptr<Buffer> lender = device.ledger.findBuffer(address))
    borrowed.lender = lender;
  return borrowed;
}

void Program::setWeights(std::span<const Weight> weights) {
  std::map<size_t, Contents> changes;
  for (const Weight &weight : weights) {
    size_t global = artifact->findGlobal(weight.name);
    changes[global] = makeContents(global, weight);
  }
  publish(changes);
}

void Program::save(const std::string &path) const {
  std::shared_ptr<const ContentsTable> table = getContents();
  std::map<size_t, DLTensor> tensors;
  std::vector<std::vector<uint8_t>> zeros;
  for (size_t global = 0; global < table->size(); ++global) {
    const Contents &current = (*table)[global];
    if (!current.isSet)
      continue;
    bool isState = getRoot().globals()->Get(global)->is_state();
    DLTensor &tensor = tensors[global] =
        artifact->getGlobalType(global, isState ? host : device.id);
    tensor.data = const_cast<void *>(current.data);
    if (!tensor.data)
      tensor.data = zeros.emplace_back(getByteSize(tensor)).data();
  }
  artifact->save(path, tensors);
}
