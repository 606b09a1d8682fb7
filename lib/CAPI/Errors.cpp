//===- Errors.cpp - The C API's errors and text ---------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wrap.h"

using namespace monograph;
using namespace monograph::runtime;

static thread_local std::string lastError;

MgStatus runtime::recordException() noexcept {
  try {
    throw;
  } catch (const Error &error) {
    lastError = error.what();
    return error.status;
  } catch (const std::bad_alloc &) {
    lastError = "out of memory";
    return MG_OUT_OF_MEMORY;
  } catch (const std::exception &error) {
    lastError = error.what();
    return MG_INTERNAL_ERROR;
  }
}

const char *runtime::keepText(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

const char *mgLastError() { return lastError.c_str(); }

const char *mgVersion() { return MONOGRAPH_VERSION; }
