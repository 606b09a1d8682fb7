//===- HostDriver.cpp - A call driven from the host -----------------------===//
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
class HostDriver : public EntryCode, private Walker {
public:
  HostDriver(DeviceModule &module, const fb::Entry &source,
             abi::Status *status);

  void launch(Bases addresses, Stream queue) override {
    call(addresses, queue, nullptr);
  }
  Profile profile(Bases addresses, Stream queue) override {
    Profile times;
    call(addresses, queue, &times);
    return times;
  }

private:
  void call(Bases addresses, Stream queue, Profile *times);
  uint32_t &getCell(uint32_t handle) const {
    return static_cast<uint32_t *>(cells.get())[handle];
  }

  uint32_t readHandle(const fb::Node &node) override {
    CALL_DRIVER(cuStreamSynchronize, stream);
    return getCell(node.operation_as_ConditionalNode()->handle());
  }
  void run(const fb::Node &node) override;
  double time(const fb::Node &node) override;

  const Kernels &kernels;
  Owned<void *> cells;
  std::vector<cuuint64_t> handles;
  Owned<CUevent> start, end;
  Bases bases;
  CUstream stream = nullptr;
};
} // namespace

HostDriver::HostDriver(DeviceModule &module, const fb::Entry &source,
                       abi::Status *status)
    : EntryCode(module, source, status), Walker(source),
      kernels(module.getHostDrivenKernels()),
      cells(module.context.allocatePinned(source.handle_count() *
                                          sizeof(uint32_t))),
      start(module.context.createEvent(CU_EVENT_DEFAULT)),
      end(module.context.createEvent(CU_EVENT_DEFAULT)) {
  for (uint32_t handle = 0; handle < source.handle_count(); ++handle) {
    getCell(handle) = 0;
    handles.push_back(toDevicePointer(&getCell(handle)));
  }
}

void HostDriver::call(Bases addresses, Stream queue, Profile *times) {
  ContextScope scope(module.context.handle);
  bases = addresses;
  stream = static_cast<CUstream>(queue);
  CALL_DRIVER(cuMemsetD32Async, toDevicePointer(&status->stopped), 0, 1,
              stream);
  walk(times);
}

void HostDriver::run(const fb::Node &node) {
  if (node.operation_as_KernelNode())
    return KernelLaunch(*this, kernels, node, bases, handles).enqueue(stream);
  if (getSuppliedOp(node)) {
    module.outsideOps.run(node, getAddresses(Walker::entry, node, slots, bases),
                          stream);
    return;
  }
  LibraryCall &library = *module.libraryCalls.at(&node).call;
  library.enqueue(library.locate(slots, bases), stream);
}

double HostDriver::time(const fb::Node &node) {
  Range range(node.location() ? node.location()->c_str() : "node");
  CALL_DRIVER(cuEventRecord, start.get(), stream);
  run(node);
  CALL_DRIVER(cuEventRecord, end.get(), stream);
  if (CUresult result = TRY_DRIVER(cuEventSynchronize, end.get()))
    fail(MG_INTERNAL_ERROR, "the node at ", view(node.location()),
         " failed: ", describe(result));
  float milliseconds;
  CALL_DRIVER(cuEventElapsedTime, &milliseconds, start.get(), end.get());
  return milliseconds / 1e3;
}

std::unique_ptr<Executable> cuda::driveFromHost(DeviceModule &module,
                                                const fb::Entry &entry,
                                                abi::Status *status) {
  return std::make_unique<HostDriver>(module, entry, status);
}
