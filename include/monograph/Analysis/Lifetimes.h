//===- Lifetimes.h - Which memory is needed when ----------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_LIFETIMES_H
#define MONOGRAPH_ANALYSIS_LIFETIMES_H

#include "monograph/Planner/Buffer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph {

/// One op, at one of the places where the program runs it. The body of a loop
/// is listed once, and that of a function once for each call.
///
/// Time is one line, on which the arms of a branch take turns. An op spans at
/// least three times: before it, during it and after it.
struct Step {
  mlir::Operation *op;
  /// The branches, loops and calls around it.
  unsigned depth;
  /// Includes the steps nested in it.
  planner::Interval time;

  /// Returns the time at which the op does its work, or enters its bodies.
  int64_t getWorkTime() const;
};

/// Memory that one or more tensors or buffers own, and their views share.
struct Storage {
  enum class Kind { Temporary, Input, Result, Weight, State };

  Kind kind;
  /// The first value to own it.
  mlir::Value value;
  int64_t bytes;
  /// Ascending and disjoint. Only temporaries are ever freed.
  std::vector<planner::Interval> lifetime = {};
  /// The ops that take the owner or an alias, in order. The last is its last
  /// use.
  llvm::SmallVector<mlir::Operation *> uses = {};

  /// Returns true for memory that is kept between calls.
  bool isResident() const {
    return kind == Kind::Weight || kind == Kind::State;
  }
};

/// Returns "temporary", "input" and so on.
llvm::StringRef stringifyKind(Storage::Kind kind);

struct Lifetimes {
  /// The ops that touch a tensor or a buffer, or steer those that do, in order.
  std::vector<Step> steps;
  std::vector<Storage> storage;
  /// The time at which the function has returned.
  int64_t end = 0;
};

/// Finds the memory of a function on tensors or on buffers.
///
/// A buffer is live between its first access and its last on each path, so it
/// may have gaps in the arms of a branch. It is live for the whole of a loop
/// that uses it, unless it is allocated in that loop. Temporaries whose
/// lifetimes are disjoint may share bytes if the ops run in their order.
///
/// Reports an error for recursion, unstructured control flow, and a tensor that
/// needs memory but has no static size.
llvm::FailureOr<Lifetimes> computeLifetimes(mlir::func::FuncOp function);

} // namespace monograph

#endif // MONOGRAPH_ANALYSIS_LIFETIMES_H
