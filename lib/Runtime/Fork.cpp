//===- Fork.cpp - Locks that a fork cannot leave held ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Fork.h"

#include <pthread.h>

using namespace monograph;
using namespace monograph::runtime;

static constinit std::mutex bookkeeping;
static constinit uint32_t generation = 1;

[[gnu::constructor]] static void watchForks() {
  auto enterChild = [] {
    ++generation;
    bookkeeping.unlock();
  };
  pthread_atfork([] { bookkeeping.lock(); }, [] { bookkeeping.unlock(); },
                 enterChild);
}

std::mutex &runtime::getBookkeepingMutex() { return bookkeeping; }

uint32_t runtime::getProcessGeneration() { return generation; }

void OrphanableMutex::lock() {
  uint32_t previous;
  while ((previous = holder.exchange(generation, std::memory_order_acquire)) ==
         generation)
    holder.wait(generation, std::memory_order_relaxed);
  isOrphan |= previous != 0;
}
