//===- Handler.cpp - Programs as XLA's custom calls -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Launches a program on XLA's stream, with XLA's buffers as its tensors. This
// library uses only the C API, and links to nothing of XLA's.
//
// A custom call names its instance by a number that is never used again, since
// XLA's caches may keep an executable for longer than the instance lasts.
//
//===----------------------------------------------------------------------===//

#include "Handler.h"

#include <algorithm>
#include <cfenv>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace {
/// What a custom call launches.
struct Callee {
  /// Held throughout a call.
  std::mutex mutex;
  /// Null once it has been removed.
  MgInstance *instance;
  bool isOnGpu, waits;
  /// A call changes only their addresses.
  std::vector<DLTensor> inputs, results;
};

class Registry {
public:
  /// It is never destroyed, as XLA's threads may still run at exit.
  static Registry &get() {
    static auto *registry = new Registry;
    return *registry;
  }

  int64_t add(std::shared_ptr<Callee> callee) {
    std::lock_guard lock(mutex);
    callees.emplace(++lastNumber, std::move(callee));
    return lastNumber;
  }

  std::shared_ptr<Callee> find(int64_t number) {
    std::lock_guard lock(mutex);
    auto found = callees.find(number);
    return found == callees.end() ? nullptr : found->second;
  }

  void erase(int64_t number) {
    std::lock_guard lock(mutex);
    callees.erase(number);
  }

private:
  std::mutex mutex;
  std::unordered_map<int64_t, std::shared_ptr<Callee>> callees;
  int64_t lastNumber = 0;
};

/// XLA flushes subnormal numbers to zero on the CPU. A program does not, and
/// the threads that it starts would keep that mode for all later programs.
class DefaultFloatScope {
public:
  DefaultFloatScope() {
    std::fegetenv(&previous);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatScope(const DefaultFloatScope &) = delete;
  ~DefaultFloatScope() { std::fesetenv(&previous); }

private:
  std::fenv_t previous;
};
} // namespace

/// XLA adds text on both sides of a message, so its ends are marked.
static XLA_FFI_Error *makeError(const XLA_FFI_CallFrame &frame, MgStatus status,
                                const char *message) {
  std::string text =
      "Monograph error " + std::to_string(status) + " <<" + message + ">>";
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE,
                                     nullptr, text.c_str(),
                                     XLA_FFI_Error_Code_ABORTED};
  return frame.api->XLA_FFI_Error_Create(&error);
}

static void describeHandler(const XLA_FFI_Api &api,
                            XLA_FFI_Metadata &metadata) {
  // XLA refuses a handler that is newer than itself, but all that this one uses
  // is in the oldest JAX that the package supports.
  metadata.api_version = {
      XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
      std::min(XLA_FFI_API_MINOR, api.api_version.minor_version)};
  // With no traits it stays out of XLA's command buffers, which would replay a
  // call without reporting its faults.
  metadata.traits = 0;
}

static std::shared_ptr<Callee> findCallee(const XLA_FFI_Attrs &attributes) {
  if (attributes.size != 1 || attributes.types[0] != XLA_FFI_AttrType_SCALAR)
    return nullptr;
  const auto &number = *static_cast<XLA_FFI_Scalar *>(attributes.attrs[0]);
  if (number.dtype != XLA_FFI_DataType_S64)
    return nullptr;
  return Registry::get().find(*static_cast<int64_t *>(number.value));
}

static void setAddresses(std::vector<DLTensor> &tensors, void **buffers) {
  for (size_t index = 0; index < tensors.size(); ++index)
    tensors[index].data = static_cast<XLA_FFI_Buffer *>(buffers[index])->data;
}

static XLA_FFI_Error *launch(Callee &callee, const XLA_FFI_CallFrame &frame) {
  if (frame.args.size != std::ssize(callee.inputs) ||
      frame.rets.size != std::ssize(callee.results))
    return makeError(frame, MG_INVALID_ARGUMENT,
                     "the custom call has the wrong number of buffers");
  setAddresses(callee.inputs, frame.args.args);
  setAddresses(callee.results, frame.rets.rets);

  XLA_FFI_Stream_Get_Args query = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr,
                                   frame.ctx, nullptr};
  if (callee.isOnGpu)
    if (XLA_FFI_Error *error = frame.api->XLA_FFI_Stream_Get(&query))
      return error;

  MgCall call = {.instance = callee.instance,
                 .entry = 0,
                 .inputs = callee.inputs.data(),
                 .inputCount = callee.inputs.size(),
                 .results = callee.results.data(),
                 .resultCount = callee.results.size()};
  DefaultFloatScope scope;
  MgStatus status = mgLaunch(&call, query.stream);
  if (status == MG_OK && callee.waits)
    status = mgInstanceCheck(callee.instance);
  return status == MG_OK ? nullptr : makeError(frame, status, mgLastError());
}

XLA_FFI_Error *mgXlaHandler(XLA_FFI_CallFrame *frame) noexcept {
  auto *extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) {
    auto *request = reinterpret_cast<XLA_FFI_Metadata_Extension *>(extension);
    describeHandler(*frame->api, *request->metadata);
    return nullptr;
  }
  if (std::shared_ptr<Callee> callee = findCallee(frame->attrs)) {
    std::lock_guard lock(callee->mutex);
    if (callee->instance)
      return launch(*callee, *frame);
  }
  return makeError(*frame, MG_INVALID_ARGUMENT,
                   "the custom call names no program that is still loaded");
}

MgStatus mgXlaAddCallee(const MgProgram *program, MgInstance *instance,
                        bool isOnGpu, bool waits, int64_t *number) noexcept {
  MgSignature types;
  if (MgStatus status = mgProgramSignature(program, /*entry=*/0, &types))
    return status;
  auto callee = std::make_shared<Callee>();
  callee->instance = instance;
  callee->isOnGpu = isOnGpu;
  callee->waits = waits;
  callee->inputs.assign(types.inputs, types.inputs + types.inputCount);
  callee->results.assign(types.results, types.results + types.resultCount);
  *number = Registry::get().add(std::move(callee));
  return MG_OK;
}

void mgXlaRemoveCallee(int64_t number) noexcept {
  if (std::shared_ptr<Callee> callee = Registry::get().find(number)) {
    Registry::get().erase(number);
    std::lock_guard lock(callee->mutex);
    callee->instance = nullptr;
  }
}
