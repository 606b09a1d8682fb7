//===- Profiler.cpp - A call driven from the host -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceModule.h"
#include "Range.h"
#include "monograph/Runtime/Walker.h"

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

namespace {
class Profiler : public Walker {
public:
  Profiler(EntryCode &code, Bases bases, CUstream stream)
      : Walker(code.entry), code(code), bases(bases), stream(stream),
        kernels(code.module.getHostDrivenKernels()),
        cells(code.module.context.allocatePinned(entry.handle_count() *
                                                 sizeof(uint32_t))),
        start(code.module.context.createEvent(CU_EVENT_DEFAULT)),
        end(code.module.context.createEvent(CU_EVENT_DEFAULT)) {
    for (uint32_t handle = 0; handle < entry.handle_count(); ++handle) {
      getCell(handle) = 0;
      handles.push_back(toDevicePointer(&getCell(handle)));
    }
  }

private:
  uint32_t &getCell(uint32_t handle) const {
    return static_cast<uint32_t *>(cells.get())[handle];
  }

  uint32_t readHandle(const fb::Node &node) override {
    return getCell(node.operation_as_ConditionalNode()->handle());
  }

  void run(const fb::Node &node) override { time(node); }

  double time(const fb::Node &node) override {
    Range range(node.location() ? node.location()->c_str() : "node");
    CALL_DRIVER(cuEventRecord, start.get(), stream);
    enqueue(node);
    CALL_DRIVER(cuEventRecord, end.get(), stream);
    if (CUresult result = TRY_DRIVER(cuEventSynchronize, end.get()))
      fail(MG_INTERNAL_ERROR, "the node at ", view(node.location()),
           " failed: ", describe(result));
    float milliseconds;
    CALL_DRIVER(cuEventElapsedTime, &milliseconds, start.get(), end.get());
    return milliseconds / 1e3;
  }

  void enqueue(const fb::Node &node) {
    if (!node.operation_as_KernelNode()) {
      LibraryCall &call = *code.module.libraryCalls.at(&node).call;
      return call.enqueue(call.locate(code.slots, bases), stream);
    }
    KernelLaunch launch(code, kernels, node, bases, handles);
    const CUDA_KERNEL_NODE_PARAMS &kernel = launch.parameters;
    CALL_DRIVER(cuLaunchKernel, kernel.func, kernel.gridDimX, 1, 1,
                kernel.blockDimX, 1, 1, kernel.sharedMemBytes, stream,
                kernel.kernelParams, nullptr);
  }

  EntryCode &code;
  Bases bases;
  CUstream stream;
  const Kernels &kernels;
  Owned<void *> cells;
  std::vector<cuuint64_t> handles;
  Owned<CUevent> start, end;
};
} // namespace

Profile cuda::profileEntry(EntryCode &code, Bases bases, CUstream stream) {
  ContextScope scope(code.module.context.handle);
  CALL_DRIVER(cuMemsetD32Async, toDevicePointer(&code.status->stopped), 0, 1,
              stream);
  Profile profile;
  Profiler(code, bases, stream).walk(&profile);
  return profile;
}
