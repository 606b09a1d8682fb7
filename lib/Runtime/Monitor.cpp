//===- Monitor.cpp - An instance's faults and limits ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Monitor.h"

using namespace monograph;
using namespace monograph::runtime;

/// Functions that have mail take turns, so they share its memory.
static size_t getStatusBytes(const fb::Program &root) {
  size_t mailBytes = 0;
  for (const fb::Function *function : Items(root.code()->functions()))
    mailBytes = std::max<size_t>(mailBytes, function->mail_bytes());
  return mailBytes == 0 ? sizeof(abi::Status) : abi::mailOffset + mailBytes;
}

Monitor::Monitor(const Program &program)
    : program(program), status(program.device.defaultPool->allocate(
                            getStatusBytes(program.getRoot()))),
      record(program.device.backend->allocatePinned(sizeof(abi::FaultRecord))) {
  *getRecord() = {};
  writeStatus();
}

void Monitor::writeStatus() {
  std::lock_guard lock(mutex);
  abi::Status cleared = {};
  cleared.tripLimit = tripLimit;
  cleared.record = getRecord();
  program.device.backend->copyNow(getStatus(), &cleared, sizeof cleared);
  __atomic_store_n(&getRecord()->cancelled, 0, __ATOMIC_RELEASE);
}

void Monitor::cancel() {
  std::lock_guard lock(mutex);
  requestCancel();
  // A copy from plain memory would queue behind one that waits for the call.
  program.device.backend->copyNow(&getStatus()->cancelled,
                                  &getRecord()->cancelled, sizeof(uint32_t));
}

void Monitor::setTripLimit(int64_t trips) {
  if (trips < 0)
    fail(MG_INVALID_ARGUMENT, "a trip limit cannot be negative, got ", trips);
  tripLimit = trips;
  program.device.backend->copyNow(&getStatus()->tripLimit, &trips,
                                  sizeof trips);
}

static std::string describeFault(const fb::Program &root,
                                 const abi::FaultRecord &fault) {
  Items sites(root.fault_sites());
  if (fault.site > sites.size())
    return concat("a kernel recorded the unknown fault ", fault.site);
  const fb::FaultSite &site = *sites[fault.site - 1];
  return formatCheck(view(site.location()), view(site.message()), fault.value);
}

std::optional<std::string> Monitor::reset() {
  if (!needsReset())
    return std::nullopt;
  std::optional<std::string> message;
  if (hasFault())
    message = describeFault(program.getRoot(), *getRecord());
  __atomic_store_n(&getRecord()->site, 0, __ATOMIC_RELEASE);
  writeStatus();
  return message;
}
