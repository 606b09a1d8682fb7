//===- Pool.cpp - The caching allocator -----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A pool takes segments from its source and cuts them into blocks. A request
// takes the smallest free block that fits, and a freed block merges with its
// free neighbours. A block is reused only on the stream that it was last used
// on, so freeing never waits for the device.
//
// The source is the user's code, so it is never called under the lock.
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Device.h"

using namespace monograph;
using namespace monograph::runtime;

static constexpr size_t largestSmallRequest = 1 << 20;
static constexpr size_t segmentGranule = 2 << 20;

static size_t roundUp(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

static uint64_t takePoolId() {
  static std::atomic<uint64_t> next = 1;
  return next++;
}

Buffer::~Buffer() { pool->release(data); }

Arena::Arena(std::shared_ptr<Pool> pool)
    : turnstile(*pool->device.backend), pool(std::move(pool)) {}

Arena::~Arena() {
  ignoreErrors([&] { turnstile.gate->drain(); });
}

const std::shared_ptr<Buffer> &Arena::reserve(size_t bytes) {
  if (bytes > (buffer ? buffer->size : 0)) {
    turnstile.gate->drain();
    buffer.reset();
    buffer = pool->allocate(bytes);
  }
  return buffer;
}

Pool::Pool(Device &device, std::string name, const MgPoolSource *from)
    : device(device), name(std::move(name)), id(takePoolId()) {
  if (from && !from->memory == !from->allocate)
    fail(MG_INVALID_ARGUMENT,
         "a pool's source needs either memory or a function that allocates");
  if (from)
    source = *from;
  std::lock_guard lock(getBookkeepingMutex());
  device.ledger.pools.insert(this);
  if (!source || !source->memory)
    return;
  size_t skipped = -reinterpret_cast<uintptr_t>(source->memory) % alignment;
  if (skipped < source->memoryBytes)
    addSegment(static_cast<char *>(source->memory) + skipped,
               source->memoryBytes - skipped, /*isSmall=*/false, 0);
}

Pool::~Pool() {
  Ledger &ledger = device.ledger;
  {
    std::lock_guard lock(getBookkeepingMutex());
    ledger.pools.erase(this);
    for (auto [memory, size] : segments) {
      ledger.segments.remove(1);
      ledger.reservedBytes.remove(size);
      ledger.note({"segment_free", memory, size, {}, 0});
    }
  }
  ignoreErrors([&] {
    // The source may hand the memory to anyone.
    if (source && !segments.empty())
      device.backend->synchronizeBesideCaptures();
    if (source && source->memory)
      return releaseSegment(static_cast<char *>(source->memory));
    for (auto [memory, size] : segments)
      releaseSegment(memory);
  });
}

Pool::FreeKey Pool::getKey(const Blocks::value_type &block) {
  return {block.second.lane, block.second.isSmall, block.second.size,
          block.first};
}

bool Pool::isSmall(size_t bytes) const {
  return !source && bytes <= largestSmallRequest;
}

void Pool::addSegment(char *memory, size_t size, bool isSmall, uint64_t tag) {
  segments[memory] = size;
  markFree(blocks.emplace(memory, Block{memory, size, isSmall, {}}).first);
  device.ledger.segments.add(1);
  device.ledger.reservedBytes.add(size);
  device.ledger.note({"segment_alloc", memory, size, {}, tag});
}

void Pool::releaseSegment(char *memory) {
  if (!source)
    device.backend->deallocate(memory);
  else if (source->release)
    source->release(source->context, memory);
}

void Pool::markFree(Blocks::iterator block) {
  block->second.isFree = true;
  auto canMerge = [&](Blocks::iterator other) {
    return other->second.isFree &&
           other->second.segment == block->second.segment &&
           other->second.lane == block->second.lane;
  };
  if (auto next = std::next(block); next != blocks.end() && canMerge(next)) {
    freeBlocks.erase(getKey(*next));
    block->second.size += next->second.size;
    block->second.freedAt =
        std::max(block->second.freedAt, next->second.freedAt);
    blocks.erase(next);
  }
  if (block != blocks.begin() && canMerge(std::prev(block))) {
    auto previous = std::prev(block);
    freeBlocks.erase(getKey(*previous));
    previous->second.size += block->second.size;
    previous->second.freedAt =
        std::max(previous->second.freedAt, block->second.freedAt);
    blocks.erase(block);
    block = previous;
  }
  freeBlocks.insert(getKey(*block));
}

std::shared_ptr<Buffer> Pool::takeFreeBlock(size_t bytes, Lane lane,
                                            uint64_t tag) {
  // An empty buffer gets an address of its own too.
  size_t needed = std::max<size_t>(bytes, 1);
  auto findFit = [&](Lane in) {
    auto fit = freeBlocks.lower_bound({in, isSmall(bytes), needed, nullptr});
    bool isFit = fit != freeBlocks.end() && std::get<0>(*fit) == in &&
                 std::get<1>(*fit) == isSmall(bytes);
    return isFit ? fit : freeBlocks.end();
  };
  auto fit = findFit(lane);
  if (fit == freeBlocks.end())
    fit = findFit(std::nullopt);
  if (fit == freeBlocks.end())
    return nullptr;
  char *data = std::get<3>(*fit);
  freeBlocks.erase(fit);

  Block &block = blocks.at(data);
  block.isFree = false;
  block.lane = lane;
  if (size_t size = roundUp(needed, alignment); size < block.size) {
    Block rest = block;
    rest.size -= size;
    block.size = size;
    markFree(blocks.emplace(data + size, rest).first);
  }
  auto buffer = std::make_shared<Buffer>(shared_from_this(), data, bytes);
  block.requested = bytes;
  block.tag = tag;
  block.owner = buffer;

  Ledger &ledger = device.ledger;
  ledger.allocations.add(1);
  ledger.allocatedBytes.add(block.size);
  ledger.requestedBytes.add(bytes);
  ledger.note({"alloc", data, bytes, lane, tag});
  return buffer;
}

std::shared_ptr<Buffer> Pool::takeNewSegment(size_t bytes, Lane lane,
                                             uint64_t tag) {
  size_t size =
      roundUp(std::max<size_t>(bytes, 1), source ? alignment : segmentGranule);
  void *memory = nullptr;
  if (!source)
    memory = device.backend->allocate(size);
  else if (source->allocate)
    memory = source->allocate(source->context, size);
  if (reinterpret_cast<uintptr_t>(memory) % alignment != 0) {
    releaseSegment(static_cast<char *>(memory));
    fail(MG_INVALID_ARGUMENT, "the source of pool '", name,
         "' returned memory that is not aligned to ", alignment, " bytes");
  }
  std::lock_guard lock(getBookkeepingMutex());
  if (memory)
    addSegment(static_cast<char *>(memory), size, isSmall(bytes), tag);
  return takeFreeBlock(bytes, lane, tag);
}

std::shared_ptr<Buffer> Pool::allocate(size_t bytes,
                                       std::optional<Stream> stream) {
  Ledger &ledger = device.ledger;
  uint64_t (*makeTag)() = ledger.makeTag;
  uint64_t tag = makeTag ? makeTag() : 0;
  Lane lane = stream ? Lane(device.backend->identify(*stream)) : std::nullopt;
  if (bytes > maxByteSize)
    failToAllocate(bytes, lane, tag);
  auto take = [&] {
    std::unique_lock lock(getBookkeepingMutex());
    std::shared_ptr<Buffer> buffer = takeFreeBlock(bytes, lane, tag);
    lock.unlock();
    return buffer ? buffer : takeNewSegment(bytes, lane, tag);
  };
  if (auto buffer = take())
    return buffer;

  if (!stream || !device.backend->isCapturing(*stream))
    device.relieveShortage();
  {
    std::lock_guard lock(getBookkeepingMutex());
    ++ledger.retries;
  }
  if (auto buffer = take())
    return buffer;
  failToAllocate(bytes, lane, tag);
}

void Pool::failToAllocate(size_t bytes, Lane lane, uint64_t tag) {
  Ledger &ledger = device.ledger;
  size_t used = 0, reserved = 0, usedOnDevice;
  {
    std::lock_guard lock(getBookkeepingMutex());
    ++ledger.failures;
    ledger.note({"oom", nullptr, bytes, lane, tag});
    usedOnDevice = ledger.allocatedBytes.current;
    for (const auto &[data, block] : blocks) {
      reserved += block.size;
      used += block.isFree ? 0 : block.size;
    }
  }
  DeviceProperties properties = device.backend->getProperties();
  if (MgOutOfMemoryObserver observer = ledger.observer)
    observer(wrap(&device), bytes, usedOnDevice, properties.freeBytes);
  fail(MG_OUT_OF_MEMORY, "pool '", name, "' on ", device.name,
       " is out of memory: ", bytes, " bytes were asked for, and it uses ",
       used, " of the ", reserved, " bytes that it has; the device has ",
       properties.freeBytes, " of ", properties.totalBytes, " bytes free");
}

void Pool::release(char *data) {
  Ledger &ledger = device.ledger;
  std::lock_guard lock(getBookkeepingMutex());
  auto found = blocks.find(data);
  Block &block = found->second;
  ledger.allocations.remove(1);
  ledger.allocatedBytes.remove(block.size);
  ledger.requestedBytes.remove(block.requested);
  // PyTorch's memory viewer expects both.
  ledger.note({"free_requested", data, block.requested, block.lane, block.tag});
  ledger.note({"free_completed", data, block.requested, block.lane, block.tag});
  block.owner.reset();
  block.freedAt = ++ledger.releases;
  markFree(found);
}

void Pool::reclaim(size_t releases) {
  Ledger &ledger = device.ledger;
  std::vector<char *> unused;
  {
    std::lock_guard lock(getBookkeepingMutex());
    for (const FreeKey &key : std::set(freeBlocks)) {
      auto block = blocks.find(std::get<3>(key));
      if (!std::get<0>(key) || block->second.freedAt > releases)
        continue;
      freeBlocks.erase(key);
      block->second.lane.reset();
      markFree(block);
    }
    if (source && source->memory)
      return;
    for (auto [memory, size] : std::map(segments)) {
      auto block = blocks.find(memory);
      if (!block->second.isFree || block->second.lane ||
          block->second.size != size)
        continue;
      freeBlocks.erase(getKey(*block));
      blocks.erase(block);
      segments.erase(memory);
      ledger.segments.remove(1);
      ledger.reservedBytes.remove(size);
      ledger.note({"segment_free", memory, size, {}, 0});
      unused.push_back(memory);
    }
  }
  for (char *memory : unused)
    releaseSegment(memory);
}

std::shared_ptr<Arena> Pool::getSharedArena(const std::string &programPool) {
  // Making or dropping one calls the driver, so it is done outside the lock.
  auto spare = std::make_shared<Arena>(shared_from_this());
  std::lock_guard lock(getBookkeepingMutex());
  std::shared_ptr<Arena> arena = sharedArenas[programPool].lock();
  if (!arena)
    sharedArenas[programPool] = arena = spare;
  return arena;
}
