//===- Device.cpp - What all programs on a device share -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Device.h"
#include "JSON.h"
#include "monograph/Runtime/Instance.h"

#include <utility>

using namespace monograph;
using namespace monograph::runtime;

namespace {
struct BackendKind {
  DLDeviceType type;
  const char *name;
  int (*countDevices)();
  std::unique_ptr<Backend> (*openDevice)(int index);
};

struct Registry {
  OrphanableMutex opening;
  /// It is changed under both that and the bookkeeping mutex.
  std::map<std::pair<DLDeviceType, int>, Device *> devices;
};
} // namespace

static constexpr BackendKind kinds[] = {
    {kDLCPU, "cpu", cpu::countDevices, cpu::openDevice},
    {kDLCUDA, "cuda", cuda::countDevices, cuda::openDevice}};

static const BackendKind *findKind(DLDeviceType type) {
  for (const BackendKind &kind : kinds)
    if (kind.type == type)
      return &kind;
  return nullptr;
}

/// It is never destroyed, since buffers may be released during exit.
static Registry &getRegistry() {
  static auto *registry = new Registry;
  return *registry;
}

DLDeviceType Device::getType(fb::Machine machine) {
  return machine == fb::Machine::CUDA ? kDLCUDA : kDLCPU;
}

std::string Device::format(DLDevice id) {
  if (id.device_type == kDLCUDAHost ||
      (id.device_type == kDLCPU && id.device_id == 0))
    return "cpu";
  if (const BackendKind *kind = findKind(id.device_type))
    return concat(kind->name, ':', id.device_id);
  return concat("a device of DLPack type ", int(id.device_type));
}

int Device::count(DLDeviceType type) {
  const BackendKind *kind = findKind(type);
  return kind ? kind->countDevices() : 0;
}

Device &Device::get(DLDevice id) {
  Registry &registry = getRegistry();
  std::lock_guard opening(registry.opening);
  std::pair key(id.device_type, id.device_id);
  if (auto found = registry.devices.find(key); found != registry.devices.end())
    return *found->second;
  const BackendKind *kind = findKind(id.device_type);
  if (!kind)
    fail(MG_UNAVAILABLE, "there is no back end for ", format(id));
  auto *device = new Device(id, kind->openDevice(id.device_id));
  std::lock_guard lock(getBookkeepingMutex());
  return *(registry.devices[key] = device);
}

std::vector<Device *> Device::getOpen() {
  Registry &registry = getRegistry();
  std::vector<Device *> devices;
  {
    std::lock_guard lock(getBookkeepingMutex());
    for (auto [key, device] : registry.devices)
      devices.push_back(device);
  }
  std::erase_if(devices, [](Device *device) {
    return count(device->id.device_type) == 0;
  });
  return devices;
}

Device::Device(DLDevice id, std::unique_ptr<Backend> opened)
    : id(id), name(format(id)), backend(std::move(opened)),
      defaultPool(std::make_shared<Pool>(*this, "default")),
      generatorTurnstile(*backend) {}

std::string Device::describe() {
  DeviceProperties properties = backend->getProperties();
  return print({{"name", properties.name},
                {"major", properties.major},
                {"minor", properties.minor},
                {"multi_processor_count", properties.processorCount},
                {"total_memory", properties.totalBytes},
                {"supports_bf16", properties.supportsBF16}});
}

void Device::synchronize() {
  backend->synchronize();
  backend->dropFinishedCaptures();
  for (const auto &instance : getInstances())
    instance->reportKnownFault();
  std::lock_guard lock(getBookkeepingMutex());
  if (auto message = std::exchange(adoptedFault, std::nullopt))
    fail(MG_DEVICE_FAULT, *message);
}

void Device::synchronize(Stream stream) {
  backend->synchronizeStream(stream);
  for (const auto &instance : getInstances())
    instance->reportKnownFault();
}

void Device::emptyCache() {
  backend->dropFinishedCaptures();
  ledger.reclaim();
}

void Device::relieveShortage() {
  ledger.reclaim();
  if (MgCacheReleaser release = ledger.releaseOtherCaches)
    release(wrap(this));
}

void *Device::getGenerator() {
  if (!generator) {
    void *memory = makeWithRetry([&] {
      if (void *allocated = backend->allocate(sizeof(MgRandomState)))
        return allocated;
      fail(MG_OUT_OF_MEMORY, name, " has no memory for its random state");
    });
    MgRandomState initial = {};
    backend->copyNow(memory, &initial, sizeof initial);
    generator = memory;
  }
  return generator;
}

MgRandomState Device::getRandomState() {
  std::lock_guard lock(generatorTurnstile);
  MgRandomState state;
  std::unique_lock replays = generatorTurnstile.takeOver();
  backend->copyNow(&state, getGenerator(), sizeof state);
  return state;
}

void Device::setRandomState(MgRandomState state) {
  std::lock_guard lock(generatorTurnstile);
  std::unique_lock replays = generatorTurnstile.takeOver();
  backend->copyNow(getGenerator(), &state, sizeof state);
}

void Device::addInstance(const std::shared_ptr<Instance> &instance) {
  std::lock_guard lock(getBookkeepingMutex());
  std::erase_if(instances, [](const auto &weak) { return weak.expired(); });
  instances.push_back(instance);
}

std::vector<std::shared_ptr<Instance>> Device::getInstances() {
  std::vector<std::shared_ptr<Instance>> alive;
  std::lock_guard lock(getBookkeepingMutex());
  for (const auto &weak : instances)
    if (auto instance = weak.lock())
      alive.push_back(std::move(instance));
  return alive;
}

void Device::adoptFault(std::string message) {
  std::lock_guard lock(getBookkeepingMutex());
  if (!adoptedFault)
    adoptedFault = std::move(message);
}
