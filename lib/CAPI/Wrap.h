//===- Wrap.h - Between the C API and the runtime ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CAPI_WRAP_H
#define MONOGRAPH_LIB_CAPI_WRAP_H

#include "monograph/Runtime/Graph.h"

// A handle is one counted reference to its object.
struct MgPool {
  std::shared_ptr<monograph::runtime::Pool> object;
};
struct MgBuffer {
  std::shared_ptr<monograph::runtime::Buffer> object;
};
struct MgArtifact {
  std::shared_ptr<const monograph::runtime::Artifact> object;
};
struct MgProgram {
  std::shared_ptr<monograph::runtime::Program> object;
};
struct MgInstance {
  std::shared_ptr<monograph::runtime::Instance> object;
};
struct MgGraph {
  std::unique_ptr<monograph::runtime::Graph> object;
};

/// Throws if a parameter is null, and otherwise stands for it.
#define REQUIRE(parameter) ::monograph::runtime::require(parameter, #parameter)

namespace monograph::runtime {

template <typename T>
T *require(T *pointer, const char *name) {
  if (!pointer)
    fail(MG_INVALID_ARGUMENT, '\'', name, "' is a null pointer");
  return pointer;
}

template <typename T>
std::span<T> requireArray(T *items, size_t count, const char *name) {
  return {count == 0 ? items : require(items, name), count};
}

inline Device &unwrap(MgDevice *device) {
  return *reinterpret_cast<Device *>(REQUIRE(device));
}

/// Keeps the exception that is being handled for mgLastError.
MgStatus recordException() noexcept;

template <typename Body>
MgStatus guard(Body body) noexcept {
  try {
    body();
    return MG_OK;
  } catch (const std::exception &) {
    return recordException();
  }
}

/// Keeps text until the thread's next call of this.
const char *keepText(std::string text);

} // namespace monograph::runtime

#endif // MONOGRAPH_LIB_CAPI_WRAP_H
