//===- Devices.cpp - Devices, streams and events in C ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wrap.h"

using namespace monograph::runtime;

static Backend &getBackend(MgDevice *device) { return *unwrap(device).backend; }

MgStatus mgDeviceCount(DLDeviceType type, int *count) {
  return guard([&] { *REQUIRE(count) = Device::count(type); });
}

MgStatus mgDeviceGet(DLDevice id, MgDevice **device) {
  return guard([&] { *REQUIRE(device) = wrap(&Device::get(id)); });
}

MgStatus mgDeviceDescribe(MgDevice *device, const char **json) {
  return guard([&] { *REQUIRE(json) = keepText(unwrap(device).describe()); });
}

MgStatus mgDeviceHasCudnn(MgDevice *device, bool *answer) {
  return guard([&] { *REQUIRE(answer) = getBackend(device).hasCudnn(); });
}

MgStatus mgDeviceSynchronize(MgDevice *device) {
  return guard([&] { unwrap(device).synchronize(); });
}

MgStatus mgDeviceCopy(MgDevice *device, void *to, const void *from,
                      size_t bytes, MgStream stream) {
  return guard([&] {
    if (bytes != 0)
      StreamQueue(getBackend(device), stream)
          .copy(REQUIRE(to), REQUIRE(from), bytes);
  });
}

MgStatus mgDeviceGetRandomState(MgDevice *device, MgRandomState *state) {
  return guard([&] { *REQUIRE(state) = unwrap(device).getRandomState(); });
}

MgStatus mgDeviceSetRandomState(MgDevice *device, MgRandomState state) {
  return guard([&] { unwrap(device).setRandomState(state); });
}

MgStatus mgStreamCreate(MgDevice *device, MgStream *stream) {
  return guard([&] {
    REQUIRE(stream);
    *stream = getBackend(device).createStream();
  });
}

void mgStreamRelease(MgDevice *device, MgStream stream) {
  if (stream)
    ignoreErrors([&] { getBackend(device).destroyStream(stream); });
}

MgStatus mgStreamQuery(MgDevice *device, MgStream stream, bool *isIdle) {
  return guard(
      [&] { *REQUIRE(isIdle) = getBackend(device).queryStream(stream); });
}

MgStatus mgStreamWait(MgDevice *device, MgStream stream, MgEvent event) {
  return guard(
      [&] { getBackend(device).waitForEvent(stream, REQUIRE(event)); });
}

MgStatus mgStreamSynchronize(MgDevice *device, MgStream stream) {
  return guard([&] { unwrap(device).synchronize(stream); });
}

MgStatus mgEventCreate(MgDevice *device, bool isTimed, MgEvent *event) {
  return guard([&] {
    REQUIRE(event);
    *event = getBackend(device).createEvent(isTimed);
  });
}

void mgEventRelease(MgDevice *device, MgEvent event) {
  if (event)
    ignoreErrors([&] { getBackend(device).destroyEvent(event); });
}

MgStatus mgEventRecord(MgDevice *device, MgEvent event, MgStream stream) {
  return guard([&] { getBackend(device).recordEvent(REQUIRE(event), stream); });
}

MgStatus mgEventQuery(MgDevice *device, MgEvent event, bool *isDone) {
  return guard([&] {
    *REQUIRE(isDone) = getBackend(device).queryEvent(REQUIRE(event));
  });
}

MgStatus mgEventSynchronize(MgDevice *device, MgEvent event) {
  return guard([&] { getBackend(device).synchronizeEvent(REQUIRE(event)); });
}

MgStatus mgEventElapsed(MgDevice *device, MgEvent start, MgEvent end,
                        double *milliseconds) {
  return guard([&] {
    *REQUIRE(milliseconds) =
        getBackend(device).getMilliseconds(REQUIRE(start), REQUIRE(end));
  });
}

MgStatus mgCancelOnInterrupt() { return guard(cancelOnInterrupt); }
