//===- Kernels.cpp - Hand-written host kernels ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each takes buffers of four floats, unless it says otherwise.
//
//===----------------------------------------------------------------------===//

#include "monograph/Program/KernelABI.h"

using namespace monograph::abi;

namespace {
struct Argument {
  // NOLINTNEXTLINE(google-explicit-constructor)
  template <typename T>
  operator T *() const {
    return static_cast<T *>(address);
  }
  void *address;
};
} // namespace

extern "C" {

/// (from, to). Each block has one element.
void increment(void *const *arguments, HostThread *self) {
  float *from = Argument{arguments[0]}, *to = Argument{arguments[1]};
  to[self->block] = from[self->block] + 1;
}

/// (limit, value, handle, status). Goes on while value[0] < limit[0].
void isBelow(void *const *arguments, HostThread *) {
  float *limit = Argument{arguments[0]}, *value = Argument{arguments[1]};
  uint32_t *handle = Argument{arguments[2]};
  volatile Status *status = Argument{arguments[3]};
  *handle = value[0] < limit[0] && !status->cancelled;
  if (!status->cancelled)
    return;
  status->record->value = 42;
  __atomic_store_n(&status->record->site, 1, __ATOMIC_RELEASE);
}

/// (from, to). Copies from[0] before it waits for earlier kernels, and after.
void readsEarly(void *const *arguments, HostThread *self) {
  volatile float *from = Argument{arguments[0]}, *to = Argument{arguments[1]};
  float early = from[0];
  self->wait(self);
  to[0] = early;
  to[1] = from[0];
}

/// (from, to). Sums 64 * from[0] and the numbers of 64 threads, as a GPU would.
void sumThreads(void *const *arguments, HostThread *self) {
  float *from = Argument{arguments[0]}, *to = Argument{arguments[1]};
  uint32_t *partial = Argument{self->shared};
  uint32_t sum = self->thread + uint32_t(from[0]);
  for (uint32_t distance = 16; distance != 0; distance /= 2)
    sum += self->shuffle(self, sum, (self->thread % 32) ^ distance);
  if (self->thread % 32 != 0)
    return;
  partial[self->thread / 32] = sum;
  self->barrier(self);
  if (self->thread == 0)
    to[self->block] = float(partial[0] + partial[1]);
}

/// (from, to).
void readsSharedMemoryFirst(void *const *arguments, HostThread *self) {
  float *to = Argument{arguments[1]}, *shared = Argument{self->shared};
  to[self->block] = *shared;
}

/// (from, to). Each block doubles what the next one has written.
void exchanges(void *const *arguments, HostThread *self) {
  float *from = Argument{arguments[0]}, *to = Argument{arguments[1]};
  to[self->block] = from[self->block];
  self->exchange(self);
  float next = to[(self->block + 1) % 4];
  self->exchange(self);
  to[self->block] = 2 * next;
}

void exchangesInOneBlock(void *const *, HostThread *self) {
  if (self->block == 2)
    self->exchange(self);
}

void pausesInOneBlock(void *const *, HostThread *self) {
  while (self->block == 2)
    self->pause(self);
}

void shufflesInOneLane(void *const *, HostThread *self) {
  if (self->thread == 3)
    self->shuffle(self, 0, 0);
  self->barrier(self);
}
}
