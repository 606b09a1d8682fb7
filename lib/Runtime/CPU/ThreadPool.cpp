//===- ThreadPool.cpp - Work spread over the processors -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The caller posts a job and starts on it at once. Workers that wake in time
// join it, and all take chunks from one counter. So the caller never waits for
// a worker to wake, and if another job is under way it just works alone.
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <pthread.h>
#include <sched.h>
#include <thread>

using namespace monograph::runtime;

/// Kernels follow each other closely, so a worker looks out for the next for a
/// moment before it sleeps.
static constexpr std::chrono::microseconds spinTime(100);
static constexpr int maxDefaultThreads = 16;
static constexpr size_t chunksPerThread = 8;

namespace {
struct Job {
  void work() {
    for (size_t first; (first = next.fetch_add(chunk)) < count;)
      for (size_t i = first; i < std::min(first + chunk, count); ++i)
        body(i);
  }

  const std::function<void(size_t)> &body;
  size_t count, chunk;
  std::atomic<size_t> next = 0;
  std::atomic<int> helpers = 0;
};

class ThreadPool {
public:
  void run(Job &job);

private:
  [[noreturn]] void serve();

  std::mutex mutex;
  std::condition_variable wakeUp;
  Job *current = nullptr;
  std::atomic<uint64_t> posted = 0;
  int workers = 0;
};
} // namespace

void ThreadPool::serve() {
  for (uint64_t seen = 0;;) {
    auto deadline = std::chrono::steady_clock::now() + spinTime;
    while (posted == seen && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();

    std::unique_lock lock(mutex);
    wakeUp.wait(lock, [&] { return posted != seen; });
    seen = posted;
    if (Job *job = current) {
      ++job->helpers;
      lock.unlock();
      job->work();
      --job->helpers;
    }
  }
}

void ThreadPool::run(Job &job) {
  std::unique_lock lock(mutex);
  if (current) {
    lock.unlock();
    return job.work();
  }
  for (; workers < cpu::countThreads() - 1; ++workers)
    std::thread([this] { serve(); }).detach();
  current = &job;
  ++posted;
  lock.unlock();
  wakeUp.notify_all();

  job.work();
  lock.lock();
  current = nullptr;
  lock.unlock();
  while (job.helpers != 0)
    std::this_thread::yield();
}

/// The workers never end, so it is never destroyed. A forked child, which has
/// none of them, starts another.
static ThreadPool &getPool() {
  static ThreadPool *pool = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&getPool()) ThreadPool; });
    return new ThreadPool;
  }();
  return *pool;
}

int cpu::countThreads() {
  static const int count = [] {
    const char *text = std::getenv("MONOGRAPH_CPU_THREADS");
    if (long wanted = text ? std::strtol(text, nullptr, 10) : 0; wanted > 0)
      return int(std::min<long>(wanted, CPU_SETSIZE));
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
      return 1;
    return std::min(CPU_COUNT(&allowed), maxDefaultThreads);
  }();
  return count;
}

void cpu::parallelFor(size_t count, const std::function<void(size_t)> &body) {
  size_t threads = countThreads();
  Job job = {body, count,
             std::max<size_t>(1, count / (threads * chunksPerThread))};
  if (count < 2 || threads < 2)
    return job.work();
  getPool().run(job);
}
