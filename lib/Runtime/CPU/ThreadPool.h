//===- ThreadPool.h - Work spread over the processors -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CPU_THREADPOOL_H
#define MONOGRAPH_LIB_RUNTIME_CPU_THREADPOOL_H

#include <cstddef>
#include <functional>

namespace monograph::runtime::cpu {

/// The processors that this process may use, or MONOGRAPH_CPU_THREADS.
int countThreads();

/// Calls `body` with each number below `count`, on as many threads as are idle.
/// `body` must not throw.
void parallelFor(size_t count, const std::function<void(size_t)> &body);

} // namespace monograph::runtime::cpu

#endif // MONOGRAPH_LIB_RUNTIME_CPU_THREADPOOL_H
