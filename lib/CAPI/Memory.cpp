//===- Memory.cpp - Pools and buffers in C --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wrap.h"

using namespace monograph::runtime;

MgStatus mgPoolCreate(MgDevice *device, const char *name,
                      const MgPoolSource *source, MgPool **pool) {
  return guard([&] {
    REQUIRE(pool);
    *pool = new MgPool{
        std::make_shared<Pool>(unwrap(device), REQUIRE(name), source)};
  });
}

MgStatus mgPoolGetDefault(MgDevice *device, MgPool **pool) {
  return guard([&] {
    REQUIRE(pool);
    *pool = new MgPool{unwrap(device).defaultPool};
  });
}

void mgPoolRelease(MgPool *pool) { delete pool; }

uint64_t mgPoolId(const MgPool *pool) { return pool ? pool->object->id : 0; }

size_t mgPoolUseCount(const MgPool *pool) {
  return pool ? pool->object.use_count() : 0;
}

MgStatus mgBufferAllocate(MgPool *pool, size_t bytes, MgStream stream,
                          MgBuffer **buffer) {
  return guard([&] {
    REQUIRE(buffer);
    *buffer = new MgBuffer{REQUIRE(pool)->object->allocate(bytes, stream)};
  });
}

void mgBufferRelease(MgBuffer *buffer) { delete buffer; }

void *mgBufferData(const MgBuffer *buffer) {
  return buffer ? buffer->object->data : nullptr;
}

namespace {
struct Export {
  DLManagedTensor managed;
  std::shared_ptr<Buffer> buffer;
  std::vector<int64_t> shape;
};
} // namespace

MgStatus mgBufferExport(MgBuffer *buffer, const DLTensor *like,
                        DLManagedTensor **tensor) {
  return guard([&] {
    REQUIRE(tensor);
    const std::shared_ptr<Buffer> &memory = REQUIRE(buffer)->object;
    auto shape =
        requireArray(REQUIRE(like)->shape, std::max(like->ndim, 0), "shape");
    auto count = monograph::getByteSize(monograph::fb::ElementType::I8, shape);
    if (!count ||
        *count * (like->dtype.bits / 8) * like->dtype.lanes > memory->size)
      fail(MG_INVALID_ARGUMENT, formatType(*like),
           " does not fit in a buffer of ", memory->size, " bytes");

    DLDevice device = memory->pool->device.id;
    if (device.device_type == kDLCPU)
      device.device_id = 0;
    DLTensor dense = {
        memory->data, device, int(shape.size()), like->dtype, nullptr,
        nullptr,      0};
    auto destroy = [](DLManagedTensor *self) {
      delete static_cast<Export *>(self->manager_ctx);
    };
    auto *exported = new Export{
        {dense, nullptr, destroy}, memory, {shape.begin(), shape.end()}};
    exported->managed.manager_ctx = exported;
    exported->managed.dl_tensor.shape = exported->shape.data();
    *tensor = &exported->managed;
  });
}

MgStatus mgMemoryStatistics(MgDevice *device, const char **json) {
  return guard([&] {
    *REQUIRE(json) = keepText(unwrap(device).ledger.describeStatistics());
  });
}

MgStatus mgMemoryResetPeaks(MgDevice *device) {
  return guard([&] { unwrap(device).ledger.resetPeaks(); });
}

MgStatus mgMemoryEmptyCache(MgDevice *device) {
  return guard([&] { unwrap(device).emptyCache(); });
}

MgStatus mgMemoryRecordHistory(MgDevice *device, size_t limit,
                               uint64_t (*tag)()) {
  return guard([&] { unwrap(device).ledger.recordHistory(limit, tag); });
}

MgStatus mgMemorySnapshot(MgDevice *device, const char **json) {
  return guard([&] {
    *REQUIRE(json) = keepText(unwrap(device).ledger.describeSnapshot());
  });
}

MgStatus mgMemorySetObserver(MgDevice *device, MgOutOfMemoryObserver observer) {
  return guard([&] { unwrap(device).ledger.observer = observer; });
}

MgStatus mgMemorySetCacheReleaser(MgDevice *device, MgCacheReleaser release) {
  return guard([&] { unwrap(device).ledger.releaseOtherCaches = release; });
}
