//===- Context.cpp - What all code on one GPU shares ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Context.h"
#include "monograph/Runtime/Backend.h"

#include <array>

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

Owned<void *> Context::allocate(size_t bytes) const {
  RelaxedScope scope(handle);
  void *memory;
  CALL_DRIVER(cuMemAlloc, reinterpret_cast<CUdeviceptr *>(&memory), bytes);
  return own<void *>(handle, memory, [](void *owned) {
    return TRY_DRIVER(cuMemFree, toDevicePointer(owned));
  });
}

Owned<CUevent> Context::createEvent(unsigned flags) const {
  ContextScope scope(handle);
  CUevent event;
  CALL_DRIVER(cuEventCreate, &event, flags);
  return own(handle, event, Driver::get().cuEventDestroyPointer);
}

Owned<CUgraph> Context::createGraph() const {
  CUgraph graph;
  CALL_DRIVER(cuGraphCreate, &graph, 0);
  return own(handle, graph, Driver::get().cuGraphDestroyPointer);
}

CUgraphNode Context::addFill(CUgraph graph,
                             std::span<const CUgraphNode> dependencies,
                             void *to, uint32_t word, size_t words) const {
  CUDA_MEMSET_NODE_PARAMS fill = {};
  fill.dst = toDevicePointer(to);
  fill.value = word;
  fill.elementSize = sizeof word;
  fill.width = words;
  fill.height = 1;
  CUgraphNode node;
  CALL_DRIVER(cuGraphAddMemsetNode, &node, graph, dependencies.data(),
              dependencies.size(), &fill, handle);
  return node;
}

/// A thread that synchronizes the primary context ruins the captures in it, and
/// may crash. It spares those in a green context, which shares the primary's
/// modules and addresses. Not every GPU or mode can have one.
CUstream Context::createCaptureStream() const {
  CUdevResource processors;
  CUdevResourceDesc resources;
  CUgreenCtx green;
  CUcontext context = handle;
  if (!TRY_DRIVER(cuDeviceGetDevResource, device, &processors,
                  CU_DEV_RESOURCE_TYPE_SM) &&
      !TRY_DRIVER(cuDevResourceGenerateDesc, &resources, &processors, 1) &&
      !TRY_DRIVER(cuGreenCtxCreate, &green, resources, device,
                  CU_GREEN_CTX_DEFAULT_STREAM))
    CALL_DRIVER(cuCtxFromGreenCtx, &context, green);
  ContextScope scope(context);
  CUstream stream;
  CALL_DRIVER(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
  return stream;
}

Owned<CUgraph> Context::capture(const std::function<void(CUstream)> &work) {
  RelaxedScope scope(handle);
  std::lock_guard lock(captureMutex);
  if (!captureStream)
    captureStream = createCaptureStream();
  return capture(captureStream, work);
}

Owned<CUgraph>
Context::capture(CUstream stream,
                 const std::function<void(CUstream)> &work) const {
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

Owned<CUmodule> Context::loadImage(const void *image,
                                   std::string &reason) const {
  std::array<char, 1024> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(),
                                  reinterpret_cast<void *>(log.size() - 1)};
  CUmodule module = nullptr;
  CUresult result = TRY_DRIVER(cuModuleLoadDataEx, &module, image,
                               options.size(), options.data(), values.data());
  if (result == CUDA_SUCCESS)
    return own(handle, module, Driver::get().cuModuleUnloadPointer);
  reason = concat(describe(result), log[0] ? ": " : "", log.data());
  return nullptr;
}

CUfunction Context::getFunction(CUmodule module, const char *symbol,
                                uint32_t sharedBytes) const {
  CUfunction function;
  CALL_DRIVER(cuModuleGetFunction, &function, module, symbol);
  if (sharedBytes == 0)
    return function;
  uint32_t limit =
      getAttribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  if (sharedBytes > limit)
    fail(MG_UNAVAILABLE, "kernel ", symbol, " needs ", sharedBytes,
         " bytes of shared memory, and this GPU has ", limit,
         "; compile the program for this GPU");
  CALL_DRIVER(cuFuncSetAttribute, function,
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes);
  return function;
}
