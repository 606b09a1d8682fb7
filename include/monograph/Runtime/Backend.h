//===- Backend.h - What a kind of device provides ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A back end is a folder of lib/Runtime that implements these classes, and a
// row in the table in Device.cpp. The rest of the runtime is the same for all.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_BACKEND_H
#define MONOGRAPH_RUNTIME_BACKEND_H

#include "monograph/Program/KernelABI.h"
#include "monograph/Program/Types.h"
#include "monograph/Runtime/Error.h"

#include <functional>
#include <map>
#include <memory>

namespace monograph::runtime {

class OutsideOps;

using Stream = MgStream;
using Event = MgEvent;

/// The address of all that a call's buffers lie in, in the order of `Slots`.
using Bases = std::span<void *const>;

/// Numbers the arenas, the globals, the generator, the inputs, the results, the
/// sizes that the host works out, and those that the device measures.
struct Slots {
  Slots(const fb::Program &program, const fb::Entry *entry)
      : firstGlobal(Items(program.pools()).size()),
        generator(firstGlobal + Items(program.globals()).size()),
        firstInput(generator + 1),
        firstResult(firstInput + (entry ? Items(entry->inputs()).size() : 0)),
        sizes(firstResult + (entry ? Items(entry->results()).size() : 0)),
        count(sizes + 2) {}

  size_t find(const fb::Buffer &buffer) const {
    switch (buffer.space()) {
    case fb::Space::Arena:
      return buffer.index();
    case fb::Space::Global:
      return firstGlobal + buffer.index();
    case fb::Space::Input:
      return firstInput + buffer.index();
    case fb::Space::Result:
      return firstResult + buffer.index();
    case fb::Space::Sizes:
      return sizes;
    case fb::Space::Measured:
      return sizes + 1;
    case fb::Space::Generator:
      break;
    }
    return generator;
  }

  char *locate(const fb::Buffer &buffer, Bases bases) const {
    return static_cast<char *>(bases[find(buffer)]) + buffer.offset();
  }

  size_t firstGlobal, generator, firstInput, firstResult, sizes, count;
};

struct NodeTime {
  uint64_t runs = 0;
  double seconds = 0;
};
using Profile = std::map<const fb::Node *, NodeTime>;

/// Makes the device's work on one resource take turns, whatever its stream or
/// graph. As it is, it serves a synchronous device.
class Gate {
public:
  virtual ~Gate() = default;

  /// These two bracket work on a stream that is not being captured. One thread
  /// makes a pair at a time.
  virtual void enter(Stream stream) {}
  virtual void leave(Stream stream) {}

  /// Any thread may call these, and they leave all captures whole.
  virtual bool isIdle() { return true; }
  virtual void drain() {}

  /// Whether a graph of the caller's passes it.
  virtual bool isShared() const { return false; }
};
using Gates = std::span<Gate *const>;

/// One instance's graph of one entry. One thread uses it at a time.
class Executable {
public:
  virtual ~Executable() = default;
  virtual void launch(Bases bases, Stream stream) = 0;
  /// Runs the nodes one at a time, and waits for them.
  virtual Profile profile(Bases bases, Stream stream) = 0;
};

/// A program's code on a device. It outlasts its executables.
class Module {
public:
  virtual ~Module() = default;
  /// Does all that can be done before the first call, and runs nothing. `known`
  /// holds the slots before the inputs.
  virtual std::unique_ptr<Executable>
  instantiate(const fb::Entry &entry, abi::Status *status, Bases known) = 0;
};

struct DeviceProperties {
  std::string name;
  int major = 0, minor = 0;
  int processorCount = 0;
  size_t totalBytes = 0, freeBytes = 0;
  bool supportsBF16 = true;
};

/// Equally spaced runs of bytes.
struct Rows {
  char *first;
  size_t pitch;
};

/// Takes the steps of calls in order, for a stream or for a graph.
class Queue {
public:
  virtual ~Queue() = default;
  virtual void copyRows(Rows to, Rows from, size_t width, size_t height) = 0;
  virtual void fill(void *to, uint32_t word, size_t words) = 0;
  virtual void call(Executable &executable, Bases bases) = 0;

  void copy(void *to, const void *from, size_t bytes) {
    if (bytes != 0)
      copyRows({static_cast<char *>(to), 0},
               {static_cast<char *>(const_cast<void *>(from)), 0}, bytes, 1);
  }
};

/// Gives a queue the same steps each time.
using Work = std::function<void(Queue &)>;

/// Launches recorded work on a stream.
using Recording = std::function<void(Stream)>;

/// One device. Every method is thread-safe.
class Backend {
public:
  virtual ~Backend() = default;
  virtual DeviceProperties getProperties() = 0;
  /// Opens the library, if the device can use one and there is one.
  virtual bool hasCudnn() { return false; }
  /// Throws if a fork has cut this process off from the device.
  virtual void checkIsReachable() {}

  /// With a seed, the module runs in checking mode if the back end has one.
  virtual std::unique_ptr<Module> load(const fb::Program &program,
                                       const OutsideOps &outsideOps,
                                       std::optional<uint64_t> checkSeed) = 0;

  /// Returns memory aligned to 256 bytes, or null.
  virtual void *allocate(size_t bytes) = 0;
  virtual void deallocate(void *memory) = 0;
  /// Returns host memory that kernels can reach at the same address.
  virtual std::shared_ptr<void> allocatePinned(size_t bytes) = 0;
  virtual bool isPinned(const void *hostMemory) = 0;

  virtual void copyRows(Rows to, Rows from, size_t width, size_t height,
                        Stream stream) = 0;
  virtual void fill(void *to, uint32_t word, size_t words, Stream stream) = 0;

  /// Does work and waits for it alone, even while a graph is running.
  virtual void runNow(const Work &work) = 0;
  void copyNow(void *to, const void *from, size_t bytes) {
    runNow([&](Queue &queue) { queue.copy(to, from, bytes); });
  }

  /// Whether work is done by the time the method that enqueues it returns.
  virtual bool isSynchronous() const = 0;
  /// Waits for all work, and ruins any capture that is under way.
  virtual void synchronize() = 0;
  /// Does the same more slowly, and leaves captures whole.
  virtual void synchronizeBesideCaptures() = 0;

  /// Returns what is equal only for one and the same queue of work, as a handle
  /// is not. It cannot be used as a stream.
  virtual const void *identify(Stream stream) { return stream; }
  virtual Stream createStream() = 0;
  virtual void destroyStream(Stream stream) = 0;
  virtual bool queryStream(Stream stream) = 0;
  virtual void synchronizeStream(Stream stream) = 0;
  virtual void waitForEvent(Stream stream, Event event) = 0;

  virtual Event createEvent(bool isTimed) = 0;
  virtual void destroyEvent(Event event) = 0;
  virtual void recordEvent(Event event, Stream stream) = 0;
  virtual bool queryEvent(Event event) = 0;
  virtual void synchronizeEvent(Event event) = 0;
  virtual double getMilliseconds(Event start, Event end) = 0;

  virtual std::unique_ptr<Gate> createGate() = 0;
  virtual Recording record(Work work) = 0;

  /// Whether the caller is capturing the stream's work into a graph of its own.
  virtual bool isCapturing(Stream stream) { return false; }
  /// Adds work to that graph, whose launches then take turns at the gates. It
  /// keeps `resources` until the graph is gone and `dropFinishedCaptures` runs.
  virtual void addToCapture(Stream stream, const Work &work, Gates gates,
                            std::shared_ptr<const void> resources) {}
  virtual void dropFinishedCaptures() {}
};

/// Enqueues each step at once.
class StreamQueue : public Queue {
public:
  StreamQueue(Backend &backend, Stream stream)
      : backend(backend), stream(stream) {}

  void copyRows(Rows to, Rows from, size_t width, size_t height) override {
    backend.copyRows(to, from, width, height, stream);
  }
  void fill(void *to, uint32_t word, size_t words) override {
    backend.fill(to, word, words, stream);
  }
  void call(Executable &executable, Bases bases) override {
    executable.launch(bases, stream);
  }

private:
  Backend &backend;
  Stream stream;
};

namespace cpu {
int countDevices();
std::unique_ptr<Backend> openDevice(int index);
} // namespace cpu

namespace cuda {
int countDevices();
std::unique_ptr<Backend> openDevice(int index);
} // namespace cuda

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_BACKEND_H
