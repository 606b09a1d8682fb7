//===- Translate.h - A planned module as an artifact ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TARGET_TRANSLATE_H
#define MONOGRAPH_TARGET_TRANSLATE_H

#include "mlir/IR/BuiltinOps.h"

namespace monograph {

enum class OutputKind { Artifact, LLVMIR, PTX };

/// Generates the kernels of a module at the Scheduled level, and writes them to
/// `os`: as an artifact that also holds `report`, or as text. Writes nothing if
/// it fails.
mlir::LogicalResult translate(mlir::ModuleOp scheduled, OutputKind kind,
                              llvm::StringRef report, llvm::raw_ostream &os);

} // namespace monograph

#endif // MONOGRAPH_TARGET_TRANSLATE_H
