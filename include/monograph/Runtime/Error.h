//===- Error.h - The runtime's exception ------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_ERROR_H
#define MONOGRAPH_RUNTIME_ERROR_H

#include "monograph-c/Runtime.h"

#include <sstream>
#include <stdexcept>

namespace monograph::runtime {

/// What the runtime throws. The C API turns it into a status and a message.
class Error : public std::runtime_error {
public:
  Error(MgStatus status, const std::string &message)
      : std::runtime_error(message), status(status) {}

  MgStatus status;
};

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn, gnu::cold]] void fail(MgStatus status, const Parts &...parts) {
  throw Error(status, concat(parts...));
}

/// Runs clean-up that has nobody to report to. It fails where the driver is
/// gone: at exit, in a forked child, or after another library has ruined the
/// context.
template <typename Action>
void ignoreErrors(Action action) noexcept {
  try {
    action();
  } catch (const std::exception &) {
    return;
  }
}

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_ERROR_H
