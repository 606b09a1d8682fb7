//===- Interrupt.cpp - Cancelling calls on SIGINT -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A signal handler may not call the driver, so it wakes a thread that does.
// That works wherever the interrupted thread is waiting, also in another
// library.
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Instance.h"

#include <cerrno>
#include <csignal>
#include <semaphore.h>
#include <thread>
#include <unistd.h>

using namespace monograph::runtime;

static sem_t interrupts;
static struct sigaction previous;

static void onInterrupt(int signal, siginfo_t *info, void *context) {
  // The previous handler may itself have been chained to this one.
  static std::atomic_flag isRunning;
  if (isRunning.test_and_set())
    return;
  int savedErrno = errno;
  if (previous.sa_flags & SA_SIGINFO)
    previous.sa_sigaction(signal, info, context);
  else
    previous.sa_handler(signal);
  sem_post(&interrupts);
  errno = savedErrno;
  isRunning.clear();
}

[[noreturn]] static void watch() {
  for (;;) {
    if (sem_wait(&interrupts) != 0)
      continue;
    std::vector<std::shared_ptr<Instance>> instances;
    for (Device *device : Device::getOpen())
      for (const auto &instance : device->getInstances())
        instances.emplace_back(instance)->requestCancel();
    for (const auto &instance : instances)
      ignoreErrors([&] { instance->cancel(); });
  }
}

void monograph::runtime::cancelOnInterrupt() {
  std::lock_guard lock(getBookkeepingMutex());

  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
    return;

  // A forked child has the handler, but not the thread.
  static pid_t watchedProcess = 0;
  if (watchedProcess != getpid()) {
    sem_init(&interrupts, 0, 0);
    std::thread(watch).detach();
    watchedProcess = getpid();
  }
  if (action.sa_sigaction == onInterrupt)
    return;
  previous = action;
  action.sa_sigaction = onInterrupt;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
}
