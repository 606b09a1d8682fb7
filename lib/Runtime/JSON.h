//===- JSON.h - The JSON that the runtime writes ----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_JSON_H
#define MONOGRAPH_LIB_RUNTIME_JSON_H

#include <nlohmann/json.hpp>

namespace monograph::runtime {

using JSON = nlohmann::ordered_json;

/// Names come from the user's program, so they need not be valid UTF-8.
inline std::string print(const JSON &value, int indent = -1) {
  return value.dump(indent, ' ', false, JSON::error_handler_t::replace);
}

} // namespace monograph::runtime

#endif // MONOGRAPH_LIB_RUNTIME_JSON_H
