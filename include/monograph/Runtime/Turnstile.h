//===- Turnstile.h - Ordered use of device memory ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_TURNSTILE_H
#define MONOGRAPH_RUNTIME_TURNSTILE_H

#include "monograph/Runtime/Backend.h"
#include "monograph/Runtime/Fork.h"

#include <algorithm>

namespace monograph::runtime {

/// Held while a shared gate is passed. The caller holds it while it launches a
/// graph of its own, since the driver does not make a launch atomic: two that
/// are made at the same moment could both find the gate open.
OrphanableMutex &getReplayMutex();

/// Makes the calls that use one piece of device memory take turns: on the host
/// by its mutex, and on the device by its gate.
class Turnstile : public OrphanableMutex {
public:
  explicit Turnstile(Backend &backend) : gate(backend.createGate()) {}

  /// Waits for all use so far, and keeps out the caller's graphs for as long as
  /// the result lasts. The turnstile must be locked.
  [[nodiscard]] std::unique_lock<OrphanableMutex> takeOver();

  const std::unique_ptr<Gate> gate;
};

/// Turnstiles that are passed together, always in order of address.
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

  Gates getGates() const { return gates; }

  /// Puts what `enqueue` gives the stream after all earlier use, and before all
  /// later use. The set must be locked.
  template <typename Enqueue>
  void pass(Stream stream, Enqueue enqueue) {
    std::unique_lock replays(getReplayMutex(), std::defer_lock);
    if (std::ranges::any_of(gates, &Gate::isShared))
      replays.lock();
    for (Gate *gate : gates)
      gate->enter(stream);
    try {
      enqueue();
    } catch (...) {
      ignoreErrors([&] { leave(stream); });
      throw;
    }
    leave(stream);
  }

private:
  void leave(Stream stream) {
    for (Gate *gate : gates)
      gate->leave(stream);
  }

  std::vector<Turnstile *> members;
  std::vector<Gate *> gates;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_TURNSTILE_H
