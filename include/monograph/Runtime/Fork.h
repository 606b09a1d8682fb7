//===- Fork.h - Locks that a fork cannot leave held -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_FORK_H
#define MONOGRAPH_RUNTIME_FORK_H

#include <atomic>
#include <cstdint>
#include <mutex>

namespace monograph::runtime {

/// Guards the runtime's tables. A fork waits for it, so the child finds them
/// whole. Nothing may wait for a device or call the user's code under it.
std::mutex &getBookkeepingMutex();

/// Differs from that of each process that this one was forked from, and is
/// never 0.
uint32_t getProcessGeneration();

/// A mutex that may be held for too long for a fork to wait. In the child, the
/// first thread that asks for it takes it from the holder, which is not there.
class OrphanableMutex {
public:
  void lock();
  void unlock() {
    holder.store(0, std::memory_order_release);
    holder.notify_one();
  }

  /// Whether a fork has caught it held. The caller must hold it.
  bool wasOrphaned() const { return isOrphan; }

private:
  /// The generation of the process whose thread holds it, or 0.
  std::atomic<uint32_t> holder = 0;
  bool isOrphan = false;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_FORK_H
