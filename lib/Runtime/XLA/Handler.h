//===- Handler.h - Programs as XLA's custom calls ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// What libmonograph-xla.so exports to the Python package.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_XLA_HANDLER_H
#define MONOGRAPH_LIB_RUNTIME_XLA_HANDLER_H

#include "monograph-c/Runtime.h"

#include <xla/ffi/api/c_api.h>

extern "C" {

/// Lets custom calls launch the first entry of an instance of `program`, which
/// must last until it is removed. If `waits`, each waits for its own fault.
MG_API MgStatus mgXlaAddCallee(const MgProgram *program, MgInstance *instance,
                               bool isOnGpu, bool waits,
                               int64_t *number) noexcept;

/// Waits for a launch that is being made. Later ones fail.
MG_API void mgXlaRemoveCallee(int64_t number) noexcept;

/// The custom call's only attribute is a callee's number. Its buffers must have
/// the entry's types, be dense and row-major, and lie on the program's device.
/// An error's text holds `Monograph error STATUS <<MESSAGE>>`.
MG_API XLA_FFI_Error *mgXlaHandler(XLA_FFI_CallFrame *frame) noexcept;
}

#endif // MONOGRAPH_LIB_RUNTIME_XLA_HANDLER_H
