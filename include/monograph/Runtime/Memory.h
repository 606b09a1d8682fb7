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
  /// With none, it is for work on any stream, which must end before then.
  std::shared_ptr<Buffer> allocate(size_t bytes,
                                   std::optional<Stream> stream = {});

  /// The arena that all programs' pools of this name share, when backed by
  /// this.
  std::shared_ptr<Arena> getSharedArena(const std::string &programPool);

  Device &device;
  const std::string name;
  const uint64_t id;

private:
  friend class Buffer;
  friend class Ledger;

  /// The stream that may still be using a block, as the back end identifies it.
  /// A block with none is idle, and serves any request.
  using Lane = std::optional<const void *>;

  struct Block {
    char *segment;
    size_t size;
    /// Small requests have segments of their own, so as not to pin large ones.
    bool isSmall;
    Lane lane;
    bool isFree = true;
    /// The ledger's count of releases when it was last freed.
    size_t freedAt = 0;
    size_t requested = 0;
    uint64_t tag = 0;
    std::weak_ptr<Buffer> owner = {};
  };
  using Blocks = std::map<char *, Block>;
  using FreeKey = std::tuple<Lane, bool, size_t, char *>;

  static FreeKey getKey(const Blocks::value_type &block);
  bool isSmall(size_t bytes) const;
  std::shared_ptr<Buffer> takeFreeBlock(size_t bytes, Lane lane, uint64_t tag);
  std::shared_ptr<Buffer> takeNewSegment(size_t bytes, Lane lane, uint64_t tag);
  void addSegment(char *memory, size_t size, bool isSmall, uint64_t tag);
  void markFree(Blocks::iterator block);
  void release(char *data);
  void releaseSegment(char *memory);
  /// Makes idle the blocks that the first `releases` freed, and gives back the
  /// segments that are wholly idle.
  void reclaim(size_t releases);
  [[noreturn]] void failToAllocate(size_t bytes, Lane lane, uint64_t tag);

  std::optional<MgPoolSource> source;
  // The bookkeeping mutex guards these.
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

  /// Waits for the device, lets any stream use the blocks that were free, and
  /// gives back the segments that are wholly free.
  void reclaim();

  /// The buffer that holds this address, if any does.
  std::shared_ptr<Buffer> findBuffer(const void *address);

  std::atomic<MgOutOfMemoryObserver> observer = nullptr;
  std::atomic<MgCacheReleaser> releaseOtherCaches = nullptr;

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
    Pool::Lane lane;
    uint64_t tag;
  };

  void note(Action action);

  // The bookkeeping mutex guards these.
  std::set<Pool *> pools;
  Counter allocations, allocatedBytes, requestedBytes, segments, reservedBytes;
  size_t releases = 0, retries = 0, failures = 0;
  std::deque<Action> history;
  size_t historyLimit = 0;
  std::atomic<uint64_t (*)()> makeTag = nullptr;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_MEMORY_H
