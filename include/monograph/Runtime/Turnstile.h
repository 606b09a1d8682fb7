//===- Turnstile.h - Ordered use of device memory ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_TURNSTILE_H
#define MONOGRAPH_RUNTIME_TURNSTILE_H

#include "monograph/Runtime/Backend.h"

#include <mutex>

namespace monograph::runtime {

/// Makes the calls that use one piece of device memory take turns: on the host
/// by a mutex, and on the device by making a stream wait for the one before it.
/// While the stream stays the same, that costs nothing on the device.
class Turnstile {
public:
  explicit Turnstile(Backend &backend) : backend(backend) {}

  void lock() { mutex.lock(); }
  void unlock() { mutex.unlock(); }

  // The other methods need the lock.

  /// Orders the work that is enqueued on `stream` next after all earlier use.
  void enter(Stream stream) {
    if (last != stream)
      changeStream(stream);
  }

  /// Notes use by a captured graph, which may be launched on any stream.
  void enterCapture() { isCaptured = true; }

  bool isBusyElsewhere(Stream stream) const { return last && last != stream; }

  /// Waits until all use so far has finished.
  void drain();

private:
  void changeStream(Stream stream);

  Backend &backend;
  std::mutex mutex;
  std::optional<Stream> last;
  bool isCaptured = false;
};

/// Turnstiles that are locked together, always in order of address.
class TurnstileSet {
public:
  void insert(Turnstile &turnstile);
  void insert(const TurnstileSet &others);

  void lock() {
    for (Turnstile *member : members)
      member->lock();
  }
  void unlock() {
    for (Turnstile *member : members)
      member->unlock();
  }
  void enter(Stream stream, bool isCapturing) {
    for (Turnstile *member : members)
      isCapturing ? member->enterCapture() : member->enter(stream);
  }

private:
  std::vector<Turnstile *> members;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_TURNSTILE_H
