//===- Emulator.cpp - GPU threads as fibers -------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each GPU thread has a stack of its own, and runs until it returns or must
// wait at a barrier or a shuffle. The last thread to arrive there makes the
// others ready again. If threads are waiting and none is ready, the kernel
// would hang on a GPU. Blocks that wait for each other take turns, each getting
// as far ahead as it can. A thread that waits for mail looks once in each turn.
//
// swapcontext makes a system call, and a test makes millions of switches, so
// they are written here. Sanitizers cannot follow them, and are off for this
// file.
//
//===----------------------------------------------------------------------===//

#include "Emulator.h"
#include "monograph/Runtime/Error.h"

#include <algorithm>
#include <array>
#include <deque>
#include <sys/mman.h>
#include <vector>

using namespace monograph;
using namespace monograph::runtime;

#ifndef __x86_64__
#error "The CPU back end supports only x86-64."
#endif

/// Saves the registers that a callee must keep, stores the stack pointer in
/// `from`, and resumes the fiber that stored `to`. A new one gets `argument` as
/// its first.
[[gnu::naked, gnu::noinline]] static void switchStack(void *argument,
                                                      void **from, void *to) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
      "mov %rsp, (%rsi); mov %rdx, %rsp\n"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
      "ret");
}
static constexpr size_t savedRegisters = 6;

static constexpr uint32_t warpSize = 32;
static constexpr size_t stackBytes = 256 << 10, pageBytes = 4 << 10;

cpu::GuardedMemory::GuardedMemory(size_t bytes, size_t guardBytes)
    : mappedBytes(bytes + -bytes % pageBytes + 2 * guardBytes),
      mapping(static_cast<char *>(
          mmap(nullptr, mappedBytes, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (mapping == MAP_FAILED)
    throw std::bad_alloc();
  end = mapping + mappedBytes - guardBytes;
  mprotect(mapping, guardBytes, PROT_NONE);
  mprotect(end, guardBytes, PROT_NONE);
}

cpu::GuardedMemory::~GuardedMemory() { munmap(mapping, mappedBytes); }

namespace {
class Scheduler;

struct Fiber : abi::HostThread {
  Scheduler *scheduler;
  void *stackPointer;
};

struct Warp {
  /// Two sets, as a lane may reach the next shuffle before the others read
  /// this.
  std::array<std::array<uint32_t, warpSize>, 2> values;
  uint32_t round = 0;
  uint32_t arrived = 0;
};

class Scheduler {
public:
  /// A process has too few mappings to guard the stacks of every block.
  explicit Scheduler(bool guardsStacks) : guardsStacks(guardsStacks) {}

  void begin(const cpu::Block &block);
  /// Runs the threads until none can go on. Returns false if all that they did
  /// was to look for mail again.
  bool advance(std::mt19937_64 *random);
  bool isFinished() const { return unfinished == 0; }
  bool isAtExchange() const { return atExchange.size() == block->threads; }
  void openExchange() { ready.swap(atExchange); }
  std::string describeHang() const;

private:
  static Fiber &getFiber(abi::HostThread *thread) {
    return *static_cast<Fiber *>(thread);
  }
  static void start(Fiber *fiber);
  static void barrier(abi::HostThread *thread);
  static void wait(abi::HostThread *thread);
  static void exchange(abi::HostThread *thread);
  static void pause(abi::HostThread *thread);
  static uint32_t shuffle(abi::HostThread *thread, uint32_t value,
                          uint32_t lane);

  void prepare(Fiber &fiber, uint32_t thread);
  void openBarrierIfFull();
  void suspend(Fiber &fiber) {
    switchStack(nullptr, &fiber.stackPointer, stackPointer);
  }

  bool guardsStacks;
  const cpu::Block *block = nullptr;
  std::deque<cpu::GuardedMemory> stacks;
  std::vector<Fiber> fibers;
  std::vector<Warp> warps;
  std::vector<Fiber *> running, ready, atBarrier, atExchange, atPause;
  uint32_t unfinished = 0;
  void *stackPointer = nullptr;
};
} // namespace

void Scheduler::openBarrierIfFull() {
  if (atBarrier.size() != unfinished)
    return;
  ready.insert(ready.end(), atBarrier.begin(), atBarrier.end());
  atBarrier.clear();
}

void Scheduler::start(Fiber *fiber) {
  Scheduler &self = *fiber->scheduler;
  self.block->function(self.block->arguments, fiber);
  --self.unfinished;
  self.openBarrierIfFull();
  self.suspend(*fiber);
}

void Scheduler::barrier(abi::HostThread *thread) {
  Fiber &fiber = getFiber(thread);
  Scheduler &self = *fiber.scheduler;
  self.atBarrier.push_back(&fiber);
  self.openBarrierIfFull();
  self.suspend(fiber);
}

void Scheduler::wait(abi::HostThread *thread) {
  Scheduler &self = *getFiber(thread).scheduler;
  if (!self.block->finishEarlierKernels)
    return;
  if (self.atBarrier.size() + 1 == self.unfinished)
    self.block->finishEarlierKernels();
  barrier(thread);
}

void Scheduler::exchange(abi::HostThread *thread) {
  Fiber &fiber = getFiber(thread);
  fiber.scheduler->atExchange.push_back(&fiber);
  fiber.scheduler->suspend(fiber);
}

void Scheduler::pause(abi::HostThread *thread) {
  Fiber &fiber = getFiber(thread);
  fiber.scheduler->atPause.push_back(&fiber);
  fiber.scheduler->suspend(fiber);
}

uint32_t Scheduler::shuffle(abi::HostThread *thread, uint32_t value,
                            uint32_t lane) {
  Fiber &fiber = getFiber(thread);
  Scheduler &self = *fiber.scheduler;
  uint32_t first = fiber.thread / warpSize * warpSize;
  uint32_t lanes = std::min(warpSize, self.block->threads - first);
  Warp &warp = self.warps[first / warpSize];
  auto &values = warp.values[warp.round % 2];
  values[fiber.thread - first] = value;
  if (++warp.arrived == lanes) {
    warp.arrived = 0;
    ++warp.round;
    for (uint32_t other = first; other < first + lanes; ++other)
      self.ready.push_back(&self.fibers[other]);
  }
  self.suspend(fiber);
  // On a GPU, the value of a lane that does not exist is undefined.
  return lane % warpSize < lanes ? values[lane % warpSize] : ~0u;
}

void Scheduler::prepare(Fiber &fiber, uint32_t thread) {
  // Stacks whose tops were all alike would share a few sets of the cache.
  char *top = stacks[thread].getEnd() - thread % 64 * 64;
  // As if `start` had been called, by nobody, and had then suspended itself.
  auto *frame = reinterpret_cast<void **>(top) - 2;
  frame[0] = reinterpret_cast<void *>(&start);
  frame[1] = nullptr;
  fiber = {{block->index, thread, block->shared, barrier, shuffle, wait,
            exchange, pause, block->sharedPitch},
           this,
           static_cast<void *>(frame - savedRegisters)};
}

void Scheduler::begin(const cpu::Block &next) {
  block = &next;
  unfinished = next.threads;
  while (stacks.size() < next.threads)
    stacks.emplace_back(stackBytes, guardsStacks ? pageBytes : 0);
  fibers.resize(next.threads);
  warps.assign((next.threads + warpSize - 1) / warpSize, {});
  atBarrier.clear();
  atExchange.clear();
  atPause.clear();
  for (uint32_t thread = 0; thread < next.threads; ++thread) {
    prepare(fibers[thread], thread);
    ready.push_back(&fibers[thread]);
  }
}

bool Scheduler::advance(std::mt19937_64 *random) {
  bool hadWork = !ready.empty();
  size_t numPaused = atPause.size(), numTurns = 0;
  ready.insert(ready.end(), atPause.begin(), atPause.end());
  atPause.clear();
  while (!ready.empty()) {
    running.swap(ready);
    ready.clear();
    if (random)
      std::shuffle(running.begin(), running.end(), *random);
    for (Fiber *fiber : running)
      switchStack(fiber, &stackPointer, fiber->stackPointer);
    numTurns += running.size();
  }
  return hadWork || numTurns != numPaused || atPause.size() != numPaused;
}

std::string Scheduler::describeHang() const {
  size_t numWaiting = atExchange.size() + atPause.size();
  return concat(
      "block ", block->index, " can never finish: ", atBarrier.size(),
      " threads wait at a barrier, ",
      unfinished - atBarrier.size() - numWaiting, " wait at a shuffle, ",
      numWaiting == 0 ? "" : concat(numWaiting, " wait for other blocks, "),
      "and ", block->threads - unfinished, " have returned");
}

std::optional<std::string> cpu::emulateBlocks(std::span<const Block> blocks,
                                              std::mt19937_64 *random) {
  thread_local Scheduler first(/*guardsStacks=*/true);
  std::deque<Scheduler> others;
  std::vector<Scheduler *> all;
  for (const Block &block : blocks) {
    all.push_back(all.empty() ? &first
                              : &others.emplace_back(/*guardsStacks=*/false));
    all.back()->begin(block);
  }
  while (true) {
    if (random)
      std::ranges::shuffle(all, *random);
    bool hasMoved = false;
    for (Scheduler *scheduler : all)
      hasMoved |= scheduler->advance(random);
    if (std::ranges::all_of(all, &Scheduler::isAtExchange))
      std::ranges::for_each(all, &Scheduler::openExchange);
    else if (!hasMoved)
      break;
  }
  auto stuck = std::ranges::find_if_not(all, &Scheduler::isFinished);
  if (stuck == all.end())
    return std::nullopt;
  return (*stuck)->describeHang();
}
