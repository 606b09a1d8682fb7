//===- Ledger.cpp - The accounts of a device's pools ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Statistics and snapshots use the keys that torch.cuda does, so that PyTorch's
// tools can read them.
//
//===----------------------------------------------------------------------===//

#include "JSON.h"
#include "monograph/Runtime/Device.h"

using namespace monograph::runtime;

static uintptr_t toNumber(const void *address) {
  return reinterpret_cast<uintptr_t>(address);
}

void Ledger::Counter::add(size_t amount) {
  allocated += amount;
  current += amount;
  peak = std::max(peak, current);
}

void Ledger::Counter::remove(size_t amount) {
  freed += amount;
  current -= amount;
}

void Ledger::note(Action action) {
  if (historyLimit == 0)
    return;
  if (history.size() == historyLimit)
    history.pop_front();
  history.push_back(action);
}

void Ledger::resetPeaks() {
  std::lock_guard lock(getBookkeepingMutex());
  for (Counter *counter : {&allocations, &allocatedBytes, &requestedBytes,
                           &segments, &reservedBytes})
    counter->peak = counter->current;
}

void Ledger::recordHistory(size_t limit, uint64_t (*tag)()) {
  std::lock_guard lock(getBookkeepingMutex());
  historyLimit = limit;
  makeTag = limit ? tag : nullptr;
  while (history.size() > limit)
    history.pop_front();
}

void Ledger::reclaim() {
  std::vector<std::shared_ptr<Pool>> alive;
  size_t releasesBefore;
  {
    std::lock_guard lock(getBookkeepingMutex());
    releasesBefore = releases;
    for (Pool *pool : pools)
      if (auto strong = pool->weak_from_this().lock())
        alive.push_back(std::move(strong));
  }
  if (alive.empty())
    return;
  alive.front()->device.backend->synchronizeBesideCaptures();
  for (const auto &pool : alive)
    pool->reclaim(releasesBefore);
}

std::shared_ptr<Buffer> Ledger::findBuffer(const void *address) {
  char *byte = static_cast<char *>(const_cast<void *>(address));
  std::lock_guard lock(getBookkeepingMutex());
  for (Pool *pool : pools) {
    auto after = pool->blocks.upper_bound(byte);
    if (after == pool->blocks.begin())
      continue;
    const auto &[data, block] = *std::prev(after);
    if (!block.isFree && byte < data + block.size)
      return block.owner.lock();
  }
  return nullptr;
}

std::string Ledger::describeStatistics() {
  std::lock_guard lock(getBookkeepingMutex());
  JSON statistics = {{"num_alloc_retries", retries}, {"num_ooms", failures}};
  auto add = [&](const std::string &name, const Counter &counter) {
    statistics[name + ".all.current"] = counter.current;
    statistics[name + ".all.peak"] = counter.peak;
    statistics[name + ".all.allocated"] = counter.allocated;
    statistics[name + ".all.freed"] = counter.freed;
  };
  add("allocation", allocations);
  add("allocated_bytes", allocatedBytes);
  add("requested_bytes", requestedBytes);
  add("segment", segments);
  add("reserved_bytes", reservedBytes);
  return print(statistics);
}

std::string Ledger::describeSnapshot() {
  std::lock_guard lock(getBookkeepingMutex());
  auto describeSegment = [](const Pool &pool, char *memory, size_t size) {
    JSON blocks = JSON::array();
    size_t allocated = 0, requested = 0;
    auto first = pool.blocks.find(memory);
    for (auto next = first; next != pool.blocks.end(); ++next) {
      const auto &[data, block] = *next;
      if (block.segment != memory)
        break;
      allocated += block.isFree ? 0 : block.size;
      requested += block.isFree ? 0 : block.requested;
      blocks.push_back(
          {{"address", toNumber(data)},
           {"size", block.size},
           {"requested_size", block.isFree ? 0 : block.requested},
           {"state", block.isFree ? "inactive" : "active_allocated"},
           {"tag", block.isFree ? 0 : block.tag}});
    }
    return JSON{{"device", pool.device.id.device_id},
                {"address", toNumber(memory)},
                {"total_size", size},
                {"allocated_size", allocated},
                {"active_size", allocated},
                {"requested_size", requested},
                {"stream", toNumber(first->second.lane.value_or(nullptr))},
                {"segment_type", first->second.isSmall ? "small" : "large"},
                {"segment_pool_id", {0, pool.id}},
                {"pool", pool.name},
                {"blocks", std::move(blocks)}};
  };

  JSON snapshot = {{"segments", JSON::array()}, {"history", JSON::array()}};
  for (const Pool *pool : pools)
    for (auto [memory, size] : pool->segments)
      snapshot["segments"].push_back(describeSegment(*pool, memory, size));
  for (const Action &action : history)
    snapshot["history"].push_back(
        {{"action", action.kind},
         {"addr", toNumber(action.address)},
         {"size", action.size},
         {"stream", toNumber(action.lane.value_or(nullptr))},
         {"tag", action.tag}});
  return print(snapshot);
}
