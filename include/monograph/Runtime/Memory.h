//===- Memory.h - Pools, buffers and arenas ---------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_MEMORY_H
#define MONOGRAPH_RUNTIME_MEMORY_H

#include "monograph/Runtime/Turnstile.h"

#include <atomic>
#include <deque>
#include <set>

namespace monograph::runtime {

class Device;
class Pool;

/// Memory from a pool, which gets it back when this is destroyed.
class Buffer {
public:
  Buffer(std::shared_ptr<Pool> pool, char *data, size_t size)
      : pool(std::move(pool)), data(data), size(size) {}
  Buffer(const Buffer &) = delete;
  ~Buffer();

  const std::shared_ptr<Pool> pool;
  char *const data;
  const size_t size;
};

/// The scratch memory of calls. Instances that share one take turns.
class Arena {
public:
  explicit Arena(std::shared_ptr<Pool> pool);
  ~Arena();

  /// Returns at least `bytes`, moving if it must grow. Lock the turnstile
  /// first.
  const std::shared_ptr<Buffer> &reserve(size_t bytes);

  Turnstile turnstile;

private:
  std::shared_ptr<Pool> pool;
  std::shared_ptr<Buffer> buffer;
};

/// A caching allocator. Create it with std::make_shared.
class Pool : public std::enable_shared_from_this<Pool> {
public:
  static constexpr size_t alignment = 256;

  Pool(Device &device, std::string name, const MgPoolSource *source = nullptr);
  ~Pool();

  /// Returns memory for work on `stream`, where it may be reused once dropped.
  std::shared_ptr<Buffer> allocate(size_t bytes, Stream stream);
  /// Returns memory for work on any stream, which must end before it is
  /// dropped.
  std::shared_ptr<Buffer> allocateIdle(size_t bytes);

  /// The arena that all programs' pools of this name share, when backed by
  /// this.
  std::shared_ptr<Arena> getSharedArena(const std::string &programPool);

  /// Waits for the device, lets `stream` use all free blocks, and gives back
  /// the segments that are wholly free.
  void reclaim(Stream stream);

  Device &device;
  const std::string name;
  const uint64_t id;

private:
  friend class Buffer;
  friend class Ledger;

  struct Block {
    char *segment;
    size_t size;
    /// Small requests have segments of their own, so as not to pin large ones.
    bool isSmall;
    Stream stream;
    bool isFree = true;
    size_t requested = 0;
    uint64_t tag = 0;
    std::weak_ptr<Buffer> owner = {};
  };
  using Blocks = std::map<char *, Block>;
  using FreeKey = std::tuple<Stream, bool, size_t, char *>;

  static FreeKey getKey(const Blocks::value_type &block);
  bool isSmall(size_t bytes) const;
  std::shared_ptr<Buffer> takeFreeBlock(size_t bytes, Stream stream,
                                        uint64_t tag);
  std::shared_ptr<Buffer> takeNewSegment(size_t bytes, Stream stream,
                                         uint64_t tag);
  void addSegment(char *memory, size_t size, bool isSmall, Stream stream,
                  uint64_t tag);
  void markFree(Blocks::iterator block);
  void release(char *data);
  void releaseSegment(char *memory);
  [[noreturn]] void failToAllocate(size_t bytes, Stream stream, uint64_t tag);

  std::optional<MgPoolSource> source;
  // The ledger's mutex guards these.
  std::map<char *, size_t> segments;
  Blocks blocks;
  std::set<FreeKey> freeBlocks;
  std::map<std::string, std::weak_ptr<Arena>> sharedArenas;
};

/// The accounts of all of a device's pools.
class Ledger {
public:
  std::string describeStatistics();
  std::string describeSnapshot();
  void resetPeaks();
  void recordHistory(size_t limit, uint64_t (*tag)());

  /// Calls Pool::reclaim on every pool.
  void reclaim(Stream stream);

  /// The buffer that holds this address, if any does.
  std::shared_ptr<Buffer> findBuffer(const void *address);

  std::atomic<MgOutOfMemoryObserver> observer = nullptr;

private:
  friend class Pool;

  struct Counter {
    void add(size_t amount);
    void remove(size_t amount);
    size_t current = 0, peak = 0, allocated = 0, freed = 0;
  };
  struct Action {
    const char *kind;
    const void *address;
    size_t size;
    Stream stream;
    uint64_t tag;
  };

  void note(Action action);

  std::mutex mutex;
  std::set<Pool *> pools;
  Counter allocations, allocatedBytes, requestedBytes, segments, reservedBytes;
  size_t retries = 0, failures = 0;
  std::deque<Action> history;
  size_t historyLimit = 0;
  std::atomic<uint64_t (*)()> makeTag = nullptr;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_MEMORY_H
