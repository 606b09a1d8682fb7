//===- DeviceGate.cpp - Turns on a GPU ------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Work waits for an event, and records it again when it is done. A caller's
// graph does that with event nodes. Nothing is kept of a stream, which may
// since have been destroyed, or be in a capture, or be another thread's.
//
// A lock on the device would need no help from the caller, but it deadlocks:
// the holder's later nodes can be behind the waiter's in one of the GPU's
// queues.
//
//===----------------------------------------------------------------------===//

#include "DeviceGate.h"

#include <algorithm>

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

DeviceGate::DeviceGate(Context &context)
    : context(context), done(context.createEvent(CU_EVENT_DISABLE_TIMING)) {}

void DeviceGate::enter(Stream stream) {
  ContextScope scope(context.handle);
  CALL_DRIVER(cuStreamWaitEvent, static_cast<CUstream>(stream), done.get(), 0);
}

void DeviceGate::leave(Stream stream) {
  ContextScope scope(context.handle);
  CALL_DRIVER(cuEventRecord, done.get(), static_cast<CUstream>(stream));
}

bool DeviceGate::isIdle() {
  RelaxedScope scope(context.handle);
  return isReady(TRY_DRIVER(cuEventQuery, done.get()), "cuEventQuery");
}

void DeviceGate::drain() {
  RelaxedScope scope(context.handle);
  CALL_DRIVER(cuEventSynchronize, done.get());
}

void DeviceGate::enter(CUgraph graph, cuuint64_t capture, Frontier &frontier) {
  wasCaptured = true;
  // The graph's branches may be parallel, so an edge orders its own passes.
  if (lastCapture == capture) {
    if (!std::count(frontier.begin(), frontier.end(), exit))
      frontier.push_back(exit);
    return;
  }
  CALL_DRIVER(cuGraphAddEventWaitNode, &exit, graph, frontier.data(),
              frontier.size(), done.get());
  frontier = {exit};
  lastCapture = capture;
}

void DeviceGate::leave(CUgraph graph, Frontier &frontier) {
  CALL_DRIVER(cuGraphAddEventRecordNode, &exit, graph, frontier.data(),
              frontier.size(), done.get());
  frontier = {exit};
}
