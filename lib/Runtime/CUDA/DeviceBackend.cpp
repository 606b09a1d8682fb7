//===- DeviceBackend.cpp - A GPU as a device ------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cudnn.h"
#include "DeviceModule.h"
#include "GraphQueue.h"

#include <array>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static CUstream unwrap(Stream stream) { return static_cast<CUstream>(stream); }
static CUevent unwrapEvent(Event event) { return static_cast<CUevent>(event); }

namespace {
class DeviceBackend : public Backend {
public:
  explicit DeviceBackend(int index) : context(index) {}

  DeviceProperties getProperties() override;
  bool hasCudnn() override { return cuda::hasCudnn(); }
  void checkIsReachable() override { Driver::get(); }

  std::unique_ptr<Module> load(const fb::Program &program,
                               const OutsideOps &outsideOps,
                               std::optional<uint64_t>) override {
    return std::make_unique<DeviceModule>(context, program, outsideOps);
  }

  void *allocate(size_t bytes) override {
    RelaxedScope scope(context.handle);
    void *memory = nullptr;
    CUresult result =
        TRY_DRIVER(cuMemAlloc, reinterpret_cast<CUdeviceptr *>(&memory), bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
      return nullptr;
    check(result, "cuMemAlloc");
    return memory;
  }
  void deallocate(void *memory) override {
    RelaxedScope scope(context.handle);
    CALL_DRIVER(cuMemFree, toDevicePointer(memory));
  }
  std::shared_ptr<void> allocatePinned(size_t bytes) override {
    return context.allocatePinned(bytes);
  }
  bool isPinned(const void *memory) override {
    ContextScope scope(context.handle);
    CUdeviceptr mapped = 0;
    return TRY_DRIVER(cuPointerGetAttribute, &mapped,
                      CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                      toDevicePointer(memory)) == CUDA_SUCCESS &&
           mapped == toDevicePointer(memory);
  }

  void copyRows(Rows to, Rows from, size_t width, size_t height,
                Stream stream) override;
  void fill(void *to, uint32_t word, size_t words, Stream stream) override {
    ContextScope scope(context.handle);
    if (words != 0)
      CALL_DRIVER(cuMemsetD32Async, toDevicePointer(to), word, words,
                  unwrap(stream));
  }
  void runNow(const Work &work) override;

  bool isSynchronous() const override { return false; }
  void synchronize() override {
    RelaxedScope scope(context.handle);
    check(Driver::get().cuCtxSynchronizePointer(), "cuCtxSynchronize");
  }
  void synchronizeBesideCaptures() override {
    // The driver waits for all work before it frees pinned memory.
    context.allocatePinned(1);
  }

  const void *identify(Stream stream) override;
  Stream createStream() override { return context.createStream(); }
  void destroyStream(Stream stream) override {
    RelaxedScope scope(context.handle);
    CALL_DRIVER(cuStreamDestroy, unwrap(stream));
  }
  bool queryStream(Stream stream) override {
    RelaxedScope scope(context.handle);
    return isReady(TRY_DRIVER(cuStreamQuery, unwrap(stream)), "cuStreamQuery");
  }
  void synchronizeStream(Stream stream) override {
    RelaxedScope scope(context.handle);
    CALL_DRIVER(cuStreamSynchronize, unwrap(stream));
  }
  void waitForEvent(Stream stream, Event event) override {
    ContextScope scope(context.handle);
    CALL_DRIVER(cuStreamWaitEvent, unwrap(stream), unwrapEvent(event), 0);
  }

  Event createEvent(bool isTimed) override {
    ContextScope scope(context.handle);
    CUevent event;
    CALL_DRIVER(cuEventCreate, &event,
                isTimed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
    return event;
  }
  void destroyEvent(Event event) override {
    ContextScope scope(context.handle);
    CALL_DRIVER(cuEventDestroy, unwrapEvent(event));
  }
  void recordEvent(Event event, Stream stream) override {
    ContextScope scope(context.handle);
    CALL_DRIVER(cuEventRecord, unwrapEvent(event), unwrap(stream));
  }
  bool queryEvent(Event event) override {
    RelaxedScope scope(context.handle);
    return isReady(TRY_DRIVER(cuEventQuery, unwrapEvent(event)),
                   "cuEventQuery");
  }
  void synchronizeEvent(Event event) override {
    RelaxedScope scope(context.handle);
    CALL_DRIVER(cuEventSynchronize, unwrapEvent(event));
  }
  double getMilliseconds(Event start, Event end) override {
    ContextScope scope(context.handle);
    float milliseconds;
    CALL_DRIVER(cuEventElapsedTime, &milliseconds, unwrapEvent(start),
                unwrapEvent(end));
    return milliseconds;
  }

  std::unique_ptr<Gate> createGate() override {
    return std::make_unique<DeviceGate>(context);
  }
  Recording record(Work work) override;
  bool isCapturing(Stream stream) override;
  void addToCapture(Stream stream, const Work &work, Gates gates,
                    std::shared_ptr<const void> resources) override;
  void dropFinishedCaptures() override;

private:
  struct Retained {
    DeviceBackend *backend;
    std::shared_ptr<const void> resource;
  };

  void retain(CUgraph graph, std::shared_ptr<const void> resource);

  Context context;
  std::mutex mutex;
  std::vector<std::unique_ptr<Retained>> finished;
};
} // namespace

DeviceProperties DeviceBackend::getProperties() {
  RelaxedScope scope(context.handle);
  std::array<char, 256> name = {};
  CALL_DRIVER(cuDeviceGetName, name.data(), name.size(), context.device);
  DeviceProperties properties = {
      name.data(),
      context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
      context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      context.getAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
  CALL_DRIVER(cuMemGetInfo, &properties.freeBytes, &properties.totalBytes);
  properties.supportsBF16 = properties.major >= 8;
  return properties;
}

void DeviceBackend::copyRows(Rows to, Rows from, size_t width, size_t height,
                             Stream stream) {
  RelaxedScope scope(context.handle);
  if (height == 1)
    return CALL_DRIVER(cuMemcpyAsync, toDevicePointer(to.first),
                       toDevicePointer(from.first), width, unwrap(stream));
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization)
  CUDA_MEMCPY2D rows = {};
  describeRows(rows, to, from, width, height);
  CALL_DRIVER(cuMemcpy2DAsync, &rows, unwrap(stream));
}

void DeviceBackend::runNow(const Work &work) {
  StreamQueue queue(*this, context.sideStream);
  work(queue);
  synchronizeStream(context.sideStream);
}

const void *DeviceBackend::identify(Stream stream) {
  if (unwrap(stream) == CU_STREAM_LEGACY)
    return nullptr;
  if (unwrap(stream) != CU_STREAM_PER_THREAD)
    return stream;
  // The stream's work may outlast its thread, so the address is never reused.
  thread_local const void *thisThread = new char;
  return thisThread;
}

Recording DeviceBackend::record(Work work) {
  return [graph = OwnGraph(context, work)](Stream stream) {
    graph.launch(stream);
  };
}

bool DeviceBackend::isCapturing(Stream stream) {
  if (!stream || unwrap(stream) == CU_STREAM_LEGACY)
    return false;
  // Any other stream knows its context.
  std::optional<ContextScope> scope;
  if (unwrap(stream) == CU_STREAM_PER_THREAD)
    scope.emplace(context.handle);
  CUstreamCaptureStatus status;
  CALL_DRIVER(cuStreamIsCapturing, unwrap(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void DeviceBackend::addToCapture(Stream stream, const Work &work, Gates gates,
                                 std::shared_ptr<const void> resources) {
  RelaxedScope scope(context.handle);
  CUstreamCaptureStatus status;
  cuuint64_t capture;
  CUgraph graph;
  const CUgraphNode *dependencies;
  const CUgraphEdgeData *edges;
  size_t count;
  CALL_DRIVER(cuStreamGetCaptureInfo, unwrap(stream), &status, &capture, &graph,
              &dependencies, &edges, &count);
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    fail(MG_INVALID_ARGUMENT,
         "an earlier error has ended the stream's capture");

  retain(graph, std::move(resources));
  GraphQueue queue(context, graph, {dependencies, dependencies + count});
  for (Gate *gate : gates)
    static_cast<DeviceGate *>(gate)->enter(graph, capture, queue.frontier);
  work(queue);
  for (Gate *gate : gates)
    static_cast<DeviceGate *>(gate)->leave(graph, queue.frontier);
  CALL_DRIVER(cuStreamUpdateCaptureDependencies, unwrap(stream),
              queue.frontier.data(), nullptr, queue.frontier.size(),
              CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

void DeviceBackend::retain(CUgraph graph,
                           std::shared_ptr<const void> resource) {
  // This may not call the driver, as dropping the resource would.
  auto setAside = [](void *data) {
    auto *retained = static_cast<Retained *>(data);
    std::lock_guard lock(retained->backend->mutex);
    retained->backend->finished.emplace_back(retained);
  };
  CUuserObject object;
  CALL_DRIVER(cuUserObjectCreate, &object,
              new Retained{this, std::move(resource)}, setAside, 1,
              CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  CALL_DRIVER(cuGraphRetainUserObject, graph, object, 1,
              CU_GRAPH_USER_OBJECT_MOVE);
}

void DeviceBackend::dropFinishedCaptures() {
  std::vector<std::unique_ptr<Retained>> dropped;
  std::lock_guard lock(mutex);
  dropped.swap(finished);
}

std::unique_ptr<Backend> cuda::openDevice(int index) {
  return std::make_unique<DeviceBackend>(index);
}
