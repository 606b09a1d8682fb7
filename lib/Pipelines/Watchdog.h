//===- Watchdog.h - A limit on processor time -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PIPELINES_WATCHDOG_H
#define MONOGRAPH_LIB_PIPELINES_WATCHDOG_H

#include <ctime>
#include <functional>
#include <future>
#include <thread>

namespace monograph {

/// Calls `expire` on another thread if the process uses more than `seconds` of
/// processor time while this lives. A busy machine does not set it off.
class Watchdog {
public:
  Watchdog(double seconds, std::function<void()> expire) {
    auto watch = [=, start = std::clock(), end = finished.get_future()] {
      while (end.wait_for(std::chrono::milliseconds(100)) ==
             std::future_status::timeout)
        if (std::clock() - start > seconds * CLOCKS_PER_SEC)
          return expire();
    };
    thread = std::jthread(std::move(watch));
  }
  ~Watchdog() { finished.set_value(); }

private:
  std::promise<void> finished;
  std::jthread thread;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_PIPELINES_WATCHDOG_H
