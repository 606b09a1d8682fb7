//===- SourceLocation.h - The user's line of an op --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_SOURCELOCATION_H
#define MONOGRAPH_ANALYSIS_SOURCELOCATION_H

#include "mlir/IR/Location.h"

#include <string>

namespace monograph {

/// Returns "file:line:column" for the first place in a file that `location`
/// holds: the callee of a call site, or the first part of a fused location.
/// Without one it returns the first name, or else the empty string.
std::string getSourcePosition(mlir::Location location);

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_SOURCELOCATION_H
