//===- Report.h - What a program needs, and why -----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TARGET_REPORT_H
#define MONOGRAPH_TARGET_REPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

namespace monograph {

/// Describes the nodes and the memory of a module at the Scheduled level, with
/// the keys that docs/memory.md lists.
llvm::json::Value buildReport(mlir::ModuleOp scheduled);

/// Draws a report as one HTML page that needs no other file.
void writeReportPage(const llvm::json::Value &report, llvm::raw_ostream &os);

} // namespace monograph

#endif // MONOGRAPH_TARGET_REPORT_H
