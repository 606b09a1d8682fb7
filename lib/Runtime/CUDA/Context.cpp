//===- Context.cpp - What all code on one GPU shares ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"
#include "monograph/Runtime/Backend.h"

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

int cuda::countDevices() {
  int count = 0;
  if (Driver::isAvailable())
    CALL_DRIVER(cuDeviceGetCount, &count);
  return count;
}

Context::Context(int index) {
  if (TRY_DRIVER(cuDeviceGet, &device, index) != CUDA_SUCCESS)
    fail(MG_UNAVAILABLE, "there is no device cuda:", index,
         "; the last is cuda:", countDevices() - 1);
  CALL_DRIVER(cuDevicePrimaryCtxRetain, &handle, device);
  sideStream = createStream(/*isUrgent=*/true);
}

int Context::getAttribute(CUdevice_attribute attribute) const {
  int value;
  CALL_DRIVER(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

CUstream Context::createStream(bool isUrgent) const {
  RelaxedScope scope(handle);
  int least, greatest;
  CALL_DRIVER(cuCtxGetStreamPriorityRange, &least, &greatest);
  CUstream stream;
  CALL_DRIVER(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING,
              isUrgent ? greatest : 0);
  return stream;
}

Owned<void *> Context::allocatePinned(size_t bytes) const {
  RelaxedScope scope(handle);
  void *memory;
  CALL_DRIVER(cuMemHostAlloc, &memory, std::max<size_t>(bytes, 1),
              CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE);
  return own(handle, memory, Driver::get().cuMemFreeHostPointer);
}

Owned<CUgraph> Context::capture(const std::function<void(CUstream)> &work) {
  RelaxedScope scope(handle);
  std::unique_lock lock(mutex);
  if (idleStreams.empty())
    idleStreams.push_back(createStream());
  CUstream stream = idleStreams.back();
  idleStreams.pop_back();
  lock.unlock();

  std::exception_ptr failure;
  CALL_DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    work(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  CUresult result = TRY_DRIVER(cuStreamEndCapture, stream, &graph);
  Owned<CUgraph> owned =
      own(handle, graph, Driver::get().cuGraphDestroyPointer);

  lock.lock();
  idleStreams.push_back(stream);
  if (failure)
    std::rethrow_exception(failure);
  check(result, "cuStreamEndCapture");
  return owned;
}

Owned<CUgraphExec> Context::instantiate(CUgraph graph) const {
  RelaxedScope scope(handle);
  CUgraphExec executable;
  CALL_DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0);
  auto owned = own(handle, executable, Driver::get().cuGraphExecDestroyPointer);
  CALL_DRIVER(cuGraphUpload, executable, sideStream);
  CALL_DRIVER(cuStreamSynchronize, sideStream);
  return owned;
}
