//===- Faults.h - Recording faults and ending loops -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_FAULTS_H
#define MONOGRAPH_LIB_TARGET_KERNEL_FAULTS_H

#include "Primitives.h"

#include "llvm/ADT/MapVector.h"

namespace monograph {

/// Numbers the places in a program where a fault can be recorded.
class FaultSites {
public:
  using Site = std::pair<mlir::StringAttr, mlir::Location>;

  unsigned getNumber(mlir::StringAttr message, mlir::Location location) {
    return numbers.try_emplace({message, location}, numbers.size())
        .first->second;
  }
  auto getSites() const { return numbers.keys(); }

private:
  llvm::MapVector<Site, unsigned> numbers;
};

/// Emits the accesses to an instance's abi::Status.
class FaultEmitter {
public:
  /// The fields of the status that decide whether a loop goes on.
  struct LoopStatus {
    mlir::Value stopped, cancelled, tripLimit;
  };

  FaultEmitter(KernelBuilder &builder, FaultSites &sites, mlir::Value status)
      : builder(builder), sites(sites), status(status) {}

  /// Records a fault if `isFault`. The value is an i64, or null.
  void emitFault(mlir::Value isFault, const llvm::Twine &message,
                 mlir::Location location, mlir::Value value);

  /// Makes each later fault set the i32 at `address` too.
  void addFlag(mlir::Value address) { flag = address; }

  /// Returns the address of the field at `offset` in the status.
  mlir::Value getField(size_t offset) {
    return emitOffset(builder, status, offset);
  }

  LoopStatus loadLoopStatus();
  /// Returns whether a loop that has run `trips` times, and `wantsTrip`, gets
  /// another. If it is cancelled or over the limit, this records why not.
  mlir::Value emitMayGoOn(mlir::Value wantsTrip, mlir::Value trips,
                          const LoopStatus &loopStatus,
                          mlir::Location location);
  /// The same for a loop inside a kernel, which can afford to look only now and
  /// then. `tripLimit` is from before the loop.
  mlir::Value emitMayGoOnPolling(mlir::Value wantsTrip, mlir::Value trips,
                                 mlir::Value tripLimit,
                                 mlir::Location location);
  /// Like emitMayGoOn for a loop that wants a trip, but it asks the host at
  /// once.
  mlir::Value emitMayGoOnNow(mlir::Value trips, mlir::Value tripLimit,
                             mlir::Location location);

private:
  void emitHostPoll(mlir::Value trips, int64_t period);
  mlir::Value emitChecks(mlir::Value wantsTrip, mlir::Value trips,
                         const LoopStatus &loopStatus, mlir::Location location);

  KernelBuilder &builder;
  FaultSites &sites;
  mlir::Value status, flag;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_FAULTS_H
