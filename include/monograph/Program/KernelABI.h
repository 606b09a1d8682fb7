//===- KernelABI.h - What generated kernels expect --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The contract between the code generator and the runtime. It is part of the
// artifact format, so released layouts never change.
//
// A kernel's arguments are 64 bits each: the address of each of its buffers,
// then each of its handles, then the address of the Status if it takes one. On
// the host a handle is the address of a uint32_t.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_PROGRAM_KERNELABI_H
#define MONOGRAPH_PROGRAM_KERNELABI_H

#include <cstdint>

namespace monograph::abi {

/// The first fault since the host last looked, in memory that both sides see.
struct FaultRecord {
  /// One more than the index of the fault site, or 0.
  uint32_t site;
  /// Set by the host, which cannot reach Status while another thread is blocked
  /// in the driver. It is slow to read, so now and then a loop copies it there.
  uint32_t cancelled;
  /// It may arrive after `site`, so the host reads it once the call has ended.
  int64_t value;
};

/// One instance's state in device memory.
struct Status {
  /// Set by any fault, to end all loops. The graph of an entry that has loops
  /// clears it before its first node.
  uint32_t stopped;
  /// Set by the host. A loop that sees it ends with a fault.
  uint32_t cancelled;
  /// Taken by the fault that writes `record`. The host clears both.
  uint32_t recordClaimed;
  /// A loop that wants more trips than this ends with a fault.
  int64_t tripLimit;
  FaultRecord *record;
  /// Counts the blocks of a grid that wait for each other. Its top bit flips,
  /// and the rest is 0 again, when all have come.
  uint32_t arrivals;
  /// What the first block of a resident node has decided for all.
  uint32_t verdict;
};

/// The mailboxes of a grid's blocks lie this far after the Status, so that they
/// share no cache line with it. A kernel clears those that it uses.
constexpr uint32_t mailOffset = 256;
constexpr uint32_t maxMailBytes = 1 << 28;

/// Where a host function runs. Only emulated GPU threads make the calls.
struct HostThread {
  uint32_t block;
  uint32_t thread;
  /// The block's shared memory, aligned to 64 bytes.
  void *shared;
  /// Waits for every thread of the block that has not returned.
  void (*barrier)(HostThread *self);
  /// Waits for the 32 threads of the warp, and returns the `value` of `lane`.
  uint32_t (*shuffle)(HostThread *self, uint32_t value, uint32_t lane);
  /// Waits for the kernels before this one, if edges are programmatic.
  void (*wait)(HostThread *self);
  /// Waits for every thread of every block.
  void (*exchange)(HostThread *self);
  /// Lets the others run, as this thread is waiting for mail.
  void (*pause)(HostThread *self);
  /// How far the next block's shared memory is, if blocks wait for each other.
  int64_t sharedPitch;
};

using HostFunction = void (*)(void *const *arguments, HostThread *thread);

} // namespace monograph::abi

#endif // MONOGRAPH_PROGRAM_KERNELABI_H
