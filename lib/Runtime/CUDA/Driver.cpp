//===- Driver.cpp - The CUDA driver, opened on first use ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver.h"
#include "monograph/Runtime/Fork.h"

#include <dlfcn.h>
#include <optional>

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

/// The first version with conditional nodes that may hold all that ours do.
static constexpr int oldestVersion = 12040;

static constexpr const char *forkAdvice =
    "CUDA cannot be used in a process that was forked after CUDA had started; "
    "with multiprocessing, use the 'spawn' start method";

static std::string formatVersion(int version) {
  return concat(version / 1000, '.', version % 1000 / 10);
}

void Driver::requireVersion(int wanted, const char *purpose) const {
  if (version < wanted)
    fail(MG_UNAVAILABLE, "the driver supports CUDA ", formatVersion(version),
         ", and CUDA ", formatVersion(wanted), " is needed for ", purpose);
}

static Driver openDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(MG_UNAVAILABLE, "no GPU can be used: the CUDA driver was not found (",
         dlerror(), ')');

  Driver driver;
  auto getVersion = reinterpret_cast<decltype(&cuDriverGetVersion)>(
      dlsym(library, "cuDriverGetVersion"));
  if (getVersion)
    getVersion(&driver.version);
  driver.requireVersion(oldestVersion, "conditional graph nodes");

  auto lookUp = reinterpret_cast<decltype(&cuGetProcAddress_v2)>(
      dlsym(library, "cuGetProcAddress_v2"));
  auto resolve = [&](const char *name, auto &pointer) {
    if (lookUp)
      lookUp(name, reinterpret_cast<void **>(&pointer), oldestVersion,
             CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    if (!pointer)
      fail(MG_UNAVAILABLE, "no GPU can be used: the CUDA driver has no ", name);
  };
#define MONOGRAPH_RESOLVE(function, declaration)                               \
  resolve(#function, driver.function##Pointer);
  MONOGRAPH_DRIVER_FUNCTIONS(MONOGRAPH_RESOLVE)
#undef MONOGRAPH_RESOLVE

  CUresult result = driver.cuInitPointer(0);
  if (result == CUDA_SUCCESS)
    return driver;
  const char *reason = nullptr;
  driver.cuGetErrorStringPointer(result, &reason);
  // This is also the answer when a parent had started CUDA by another library.
  bool mayBeForked = result == CUDA_ERROR_NOT_INITIALIZED;
  fail(MG_UNAVAILABLE,
       "no GPU can be used: ", reason ? reason : "unknown error",
       mayBeForked ? concat(" (", forkAdvice, ')') : "");
}

namespace {
struct Attempt {
  std::optional<Driver> driver;
  std::string failure;
  uint32_t generation = getProcessGeneration();
};
} // namespace

/// A static's own guard would hang a child that was forked during the attempt.
static const Attempt &getAttempt() {
  static constinit std::atomic<const Attempt *> finished = nullptr;
  static constinit OrphanableMutex mutex;
  if (const Attempt *attempt = finished.load(std::memory_order_acquire))
    return *attempt;
  std::lock_guard lock(mutex);
  if (!finished) {
    auto *attempt = new Attempt;
    try {
      if (mutex.wasOrphaned())
        fail(MG_UNAVAILABLE, forkAdvice);
      attempt->driver = openDriver();
    } catch (const Error &error) {
      attempt->failure = error.what();
    }
    finished = attempt;
  }
  return *finished;
}

const Driver &Driver::get() {
  const Attempt &attempt = getAttempt();
  if (!attempt.driver)
    fail(MG_UNAVAILABLE, attempt.failure);
  if (attempt.generation != getProcessGeneration())
    fail(MG_UNAVAILABLE, forkAdvice);
  return *attempt.driver;
}

bool Driver::isAvailable() {
  const Attempt &attempt = getAttempt();
  return attempt.driver && attempt.generation == getProcessGeneration();
}

std::string cuda::describe(CUresult result) {
  const char *reason = nullptr;
  TRY_DRIVER(cuGetErrorString, result, &reason);
  return concat(reason ? reason : "unknown error", " (", int(result), ')');
}
