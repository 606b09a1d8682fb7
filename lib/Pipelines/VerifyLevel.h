//===- VerifyLevel.h - Checks that IR is at a level -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PIPELINES_VERIFYLEVEL_H
#define MONOGRAPH_LIB_PIPELINES_VERIFYLEVEL_H

#include "monograph/Pipelines/Pipelines.h"

namespace monograph {

/// Creates `mg-verify-level`, which refuses a module that is not at `level`.
std::unique_ptr<mlir::Pass> createVerifyLevel(Level level);

} // namespace monograph

#endif // MONOGRAPH_LIB_PIPELINES_VERIFYLEVEL_H
