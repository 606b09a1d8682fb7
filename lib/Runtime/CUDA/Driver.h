//===- Driver.h - The CUDA driver, opened on first use ----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_DRIVER_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_DRIVER_H

#include "monograph/Runtime/Error.h"

#include <cuda.h>
#include <memory>

// The driver is asked for each function as CUDA 12.4 had it. The second name is
// the one that the headers of every later toolkit declare with that signature.
#define MONOGRAPH_DRIVER_FUNCTIONS(X)                                          \
  X(cuCtxFromGreenCtx, cuCtxFromGreenCtx)                                      \
  X(cuCtxGetCurrent, cuCtxGetCurrent)                                          \
  X(cuCtxGetStreamPriorityRange, cuCtxGetStreamPriorityRange)                  \
  X(cuCtxSetCurrent, cuCtxSetCurrent)                                          \
  X(cuCtxSynchronize, cuCtxSynchronize)                                        \
  X(cuDevResourceGenerateDesc, cuDevResourceGenerateDesc)                      \
  X(cuDeviceGet, cuDeviceGet)                                                  \
  X(cuDeviceGetAttribute, cuDeviceGetAttribute)                                \
  X(cuDeviceGetCount, cuDeviceGetCount)                                        \
  X(cuDeviceGetDevResource, cuDeviceGetDevResource)                            \
  X(cuDeviceGetName, cuDeviceGetName)                                          \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain)                        \
  X(cuEventCreate, cuEventCreate)                                              \
  X(cuEventDestroy, cuEventDestroy_v2)                                         \
  X(cuEventElapsedTime, cuEventElapsedTime)                                    \
  X(cuEventQuery, cuEventQuery)                                                \
  X(cuEventRecord, cuEventRecord)                                              \
  X(cuEventSynchronize, cuEventSynchronize)                                    \
  X(cuFuncGetParamInfo, cuFuncGetParamInfo)                                    \
  X(cuFuncSetAttribute, cuFuncSetAttribute)                                    \
  X(cuGetErrorString, cuGetErrorString)                                        \
  X(cuGraphAddDependencies, cuGraphAddDependencies_v2)                         \
  X(cuGraphAddEmptyNode, cuGraphAddEmptyNode)                                  \
  X(cuGraphAddEventRecordNode, cuGraphAddEventRecordNode)                      \
  X(cuGraphAddEventWaitNode, cuGraphAddEventWaitNode)                          \
  X(cuGraphAddKernelNode, cuGraphAddKernelNode_v2)                             \
  X(cuGraphAddMemcpyNode, cuGraphAddMemcpyNode)                                \
  X(cuGraphAddMemsetNode, cuGraphAddMemsetNode)                                \
  X(cuGraphAddNode, cuGraphAddNode_v2)                                         \
  X(cuGraphConditionalHandleCreate, cuGraphConditionalHandleCreate)            \
  X(cuGraphCreate, cuGraphCreate)                                              \
  X(cuGraphDestroy, cuGraphDestroy)                                            \
  X(cuGraphExecDestroy, cuGraphExecDestroy)                                    \
  X(cuGraphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2)         \
  X(cuGraphExecMemcpyNodeSetParams, cuGraphExecMemcpyNodeSetParams)            \
  X(cuGraphExecMemsetNodeSetParams, cuGraphExecMemsetNodeSetParams)            \
  X(cuGraphGetNodes, cuGraphGetNodes)                                          \
  X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags)                  \
  X(cuGraphKernelNodeGetAttribute, cuGraphKernelNodeGetAttribute)              \
  X(cuGraphKernelNodeGetParams, cuGraphKernelNodeGetParams_v2)                 \
  X(cuGraphKernelNodeSetAttribute, cuGraphKernelNodeSetAttribute)              \
  X(cuGraphLaunch, cuGraphLaunch)                                              \
  X(cuGraphMemcpyNodeGetParams, cuGraphMemcpyNodeGetParams)                    \
  X(cuGraphMemsetNodeGetParams, cuGraphMemsetNodeGetParams)                    \
  X(cuGraphNodeGetDependencies, cuGraphNodeGetDependencies_v2)                 \
  X(cuGraphNodeGetType, cuGraphNodeGetType)                                    \
  X(cuGraphRetainUserObject, cuGraphRetainUserObject)                          \
  X(cuGraphUpload, cuGraphUpload)                                              \
  X(cuGreenCtxCreate, cuGreenCtxCreate)                                        \
  X(cuInit, cuInit)                                                            \
  X(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel)                      \
  X(cuLaunchKernel, cuLaunchKernel)                                            \
  X(cuMemAlloc, cuMemAlloc_v2)                                                 \
  X(cuMemFree, cuMemFree_v2)                                                   \
  X(cuMemFreeHost, cuMemFreeHost)                                              \
  X(cuMemGetInfo, cuMemGetInfo_v2)                                             \
  X(cuMemHostAlloc, cuMemHostAlloc)                                            \
  X(cuMemcpy2DAsync, cuMemcpy2DAsync_v2)                                       \
  X(cuMemcpyAsync, cuMemcpyAsync)                                              \
  X(cuMemsetD32Async, cuMemsetD32Async)                                        \
  X(cuModuleGetFunction, cuModuleGetFunction)                                  \
  X(cuModuleLoadDataEx, cuModuleLoadDataEx)                                    \
  X(cuModuleUnload, cuModuleUnload)                                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor,                               \
    cuOccupancyMaxActiveBlocksPerMultiprocessor)                               \
  X(cuOccupancyMaxActiveClusters, cuOccupancyMaxActiveClusters)                \
  X(cuPointerGetAttribute, cuPointerGetAttribute)                              \
  X(cuStreamBeginCapture, cuStreamBeginCapture_v2)                             \
  X(cuStreamCreateWithPriority, cuStreamCreateWithPriority)                    \
  X(cuStreamDestroy, cuStreamDestroy_v2)                                       \
  X(cuStreamEndCapture, cuStreamEndCapture)                                    \
  X(cuStreamGetCaptureInfo, cuStreamGetCaptureInfo_v3)                         \
  X(cuStreamIsCapturing, cuStreamIsCapturing)                                  \
  X(cuStreamQuery, cuStreamQuery)                                              \
  X(cuStreamSynchronize, cuStreamSynchronize)                                  \
  X(cuStreamUpdateCaptureDependencies, cuStreamUpdateCaptureDependencies_v2)   \
  X(cuStreamWaitEvent, cuStreamWaitEvent)                                      \
  X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode)      \
  X(cuUserObjectCreate, cuUserObjectCreate)

/// Calls the driver and returns its result.
#define TRY_DRIVER(function, ...)                                              \
  ::monograph::runtime::cuda::Driver::get().function##Pointer(__VA_ARGS__)

/// Calls the driver, and throws if that fails.
#define CALL_DRIVER(function, ...)                                             \
  ::monograph::runtime::cuda::check(                                           \
      ::monograph::runtime::cuda::Driver::get().function##Pointer(             \
          __VA_ARGS__),                                                        \
      #function)

namespace monograph::runtime::cuda {

struct Driver {
  /// Throws if there is no driver, or if this process was forked after it
  /// started.
  static const Driver &get();
  static bool isAvailable();

  /// Throws unless the driver supports CUDA `wanted`, such as 12080.
  void requireVersion(int wanted, const char *purpose) const;

  int version = 0;
#define MONOGRAPH_DECLARE(function, declaration)                               \
  decltype(&::declaration) function##Pointer = nullptr;
  MONOGRAPH_DRIVER_FUNCTIONS(MONOGRAPH_DECLARE)
#undef MONOGRAPH_DECLARE
};

std::string describe(CUresult result);

inline void check(CUresult result, const char *function) {
  if (result != CUDA_SUCCESS)
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? MG_OUT_OF_MEMORY
                                            : MG_INTERNAL_ERROR,
         function, " failed: ", describe(result));
}

inline bool isReady(CUresult result, const char *function) {
  if (result != CUDA_ERROR_NOT_READY)
    check(result, function);
  return result == CUDA_SUCCESS;
}

inline CUdeviceptr toDevicePointer(const void *address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

/// Makes a context current, and then restores the one that was.
class ContextScope {
public:
  explicit ContextScope(CUcontext context) : context(context) {
    CALL_DRIVER(cuCtxGetCurrent, &previous);
    if (previous != context)
      CALL_DRIVER(cuCtxSetCurrent, context);
  }
  ContextScope(const ContextScope &) = delete;
  ~ContextScope() {
    if (previous != context)
      ignoreErrors([&] { CALL_DRIVER(cuCtxSetCurrent, previous); });
  }

private:
  CUcontext context, previous = nullptr;
};

/// Also permits the calls, such as allocation, that would otherwise end a
/// capture that the caller is making.
class RelaxedScope : ContextScope {
public:
  explicit RelaxedScope(CUcontext context) : ContextScope(context) {
    CALL_DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
  }
  ~RelaxedScope() {
    ignoreErrors(
        [&] { CALL_DRIVER(cuThreadExchangeStreamCaptureMode, &mode); });
  }

private:
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// Takes over a handle, which `destroy` will end in its context.
template <typename Handle>
Owned<Handle> own(CUcontext context, Handle handle,
                  CUresult (*destroy)(Handle)) {
  return Owned<Handle>(handle, [=](Handle owned) {
    ignoreErrors([&] {
      RelaxedScope scope(context);
      destroy(owned);
    });
  });
}

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_DRIVER_H
