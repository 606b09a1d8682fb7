//===- Device.h - What all programs on a device share -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_DEVICE_H
#define MONOGRAPH_RUNTIME_DEVICE_H

#include "monograph/Runtime/Memory.h"

namespace monograph::runtime {

class Instance;

/// A device is opened on first use, and is never closed.
class Device {
public:
  static int count(DLDeviceType type);
  static Device &get(DLDevice id);
  /// The devices that are open, and that this process can still reach.
  static std::vector<Device *> getOpen();

  /// The type of device that runs code for this machine.
  static DLDeviceType getType(fb::Machine machine);

  /// Writes a device as "cpu" or "cuda:1".
  static std::string format(DLDevice id);

  std::string describe();

  /// These wait, and then throw one fault if any is kept.
  void synchronize();
  void synchronize(Stream stream);

  void emptyCache();
  /// Gives back our unused memory, and asks other libraries for theirs.
  void relieveShortage();

  /// Returns what `make` does. If that is short of memory, it gets another try.
  template <typename Make>
  auto makeWithRetry(Make make) {
    try {
      return make();
    } catch (const Error &error) {
      if (error.status != MG_OUT_OF_MEMORY)
        throw;
    }
    relieveShortage();
    return make();
  }

  MgRandomState getRandomState();
  void setRandomState(MgRandomState state);
  /// Where the random state lies. Lock `generatorTurnstile` first.
  void *getGenerator();

  void addInstance(const std::shared_ptr<Instance> &instance);
  std::vector<std::shared_ptr<Instance>> getInstances();
  /// Keeps the fault of an instance that is gone, for `synchronize`.
  void adoptFault(std::string message);

  const DLDevice id;
  const std::string name;
  const std::unique_ptr<Backend> backend;
  Ledger ledger;
  const std::shared_ptr<Pool> defaultPool;
  Turnstile generatorTurnstile;

private:
  Device(DLDevice id, std::unique_ptr<Backend> backend);

  void *generator = nullptr;
  // The bookkeeping mutex guards these.
  std::vector<std::weak_ptr<Instance>> instances;
  std::optional<std::string> adoptedFault;
};

inline MgDevice *wrap(Device *device) {
  return reinterpret_cast<MgDevice *>(device);
}

/// See mgCancelOnInterrupt.
void cancelOnInterrupt();

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_DEVICE_H
