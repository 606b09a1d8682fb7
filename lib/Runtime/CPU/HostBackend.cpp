//===- HostBackend.cpp - The CPU as a device ------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// All work is done at once by the thread that asks for it. So a stream is only
// a name, and an event is only a time.
//
//===----------------------------------------------------------------------===//

#include "HostModule.h"
#include "ThreadPool.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

using namespace monograph;
using namespace monograph::runtime;

namespace {
class HostBackend : public Backend {
public:
  DeviceProperties getProperties() override {
    size_t page = sysconf(_SC_PAGESIZE);
    return {.name = "CPU",
            .processorCount = cpu::countThreads(),
            .totalBytes = page * sysconf(_SC_PHYS_PAGES),
            .freeBytes = page * sysconf(_SC_AVPHYS_PAGES)};
  }

  std::unique_ptr<Module> load(const fb::Program &program,
                               const OutsideOps &outsideOps,
                               std::optional<uint64_t> checkSeed) override {
    return std::make_unique<cpu::HostModule>(program, outsideOps, checkSeed);
  }

  void *allocate(size_t bytes) override {
    // The kernel would promise more than it has, and kill the process later.
    void *memory = nullptr;
    if (bytes > getProperties().totalBytes ||
        posix_memalign(&memory, 256, bytes))
      return nullptr;
    return memory;
  }
  void deallocate(void *memory) override { std::free(memory); }
  std::shared_ptr<void> allocatePinned(size_t bytes) override {
    return {operator new(bytes), [](void *memory) { operator delete(memory); }};
  }
  bool isPinned(const void *) override { return true; }

  void copyRows(Rows to, Rows from, size_t width, size_t height,
                Stream) override {
    for (size_t row = 0; row < height; ++row)
      std::memmove(to.first + row * to.pitch, from.first + row * from.pitch,
                   width);
  }
  void fill(void *to, uint32_t word, size_t words, Stream) override {
    std::fill_n(static_cast<uint32_t *>(to), words, word);
  }
  void runNow(const Work &work) override {
    StreamQueue queue(*this, nullptr);
    work(queue);
  }

  bool isSynchronous() const override { return true; }
  void synchronize() override {}
  void synchronizeBesideCaptures() override {}

  Stream createStream() override { return new char; }
  void destroyStream(Stream stream) override {
    delete static_cast<char *>(stream);
  }
  bool queryStream(Stream) override { return true; }
  void synchronizeStream(Stream) override {}
  void waitForEvent(Stream, Event) override {}

  Event createEvent(bool) override { return new Time; }
  void destroyEvent(Event event) override { delete &getTime(event); }
  void recordEvent(Event event, Stream) override {
    getTime(event) = Clock::now();
  }
  bool queryEvent(Event) override { return true; }
  void synchronizeEvent(Event) override {}
  double getMilliseconds(Event start, Event end) override {
    return std::chrono::duration<double, std::milli>(getTime(end).load() -
                                                     getTime(start).load())
        .count();
  }

  std::unique_ptr<Gate> createGate() override {
    return std::make_unique<Gate>();
  }
  Recording record(Work work) override {
    return [this, work = std::move(work)](Stream) { runNow(work); };
  }

private:
  using Clock = std::chrono::steady_clock;
  using Time = std::atomic<Clock::time_point>;
  static Time &getTime(Event event) { return *static_cast<Time *>(event); }
};
} // namespace

/// More than one lets code for several GPUs be tested without them.
int cpu::countDevices() {
  const char *text = std::getenv("MONOGRAPH_CPU_DEVICES");
  return std::clamp<long>(text ? std::strtol(text, nullptr, 10) : 1, 1, 64);
}

std::unique_ptr<Backend> cpu::openDevice(int index) {
  if (index < 0 || index >= countDevices())
    fail(MG_UNAVAILABLE, "there is no device cpu:", index,
         "; the last is cpu:", countDevices() - 1);
  return std::make_unique<HostBackend>();
}
