//===- Monitor.h - An instance's faults and limits --------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_MONITOR_H
#define MONOGRAPH_RUNTIME_MONITOR_H

#include "monograph/Runtime/Program.h"

namespace monograph::runtime {

/// The host's side of abi::Status.
class Monitor {
public:
  static constexpr int64_t defaultTripLimit = 1'000'000'000;

  explicit Monitor(const Program &program);

  abi::Status *getStatus() const {
    return reinterpret_cast<abi::Status *>(status->data);
  }

  // These four may be called while the instance runs.

  bool hasFault() const {
    return __atomic_load_n(&getRecord()->site, __ATOMIC_ACQUIRE) != 0;
  }
  bool needsReset() const {
    return __atomic_load_n(&getRecord()->cancelled, __ATOMIC_ACQUIRE) != 0 ||
           hasFault();
  }
  /// Ends loops within some trips. Unlike `cancel`, it never waits for the
  /// driver.
  void requestCancel() {
    __atomic_store_n(&getRecord()->cancelled, 1, __ATOMIC_RELEASE);
  }
  void cancel();

  /// Clears any fault or cancellation, and returns the fault's message. This
  /// and setTripLimit need the instance's calls to have finished.
  std::optional<std::string> reset();
  void setTripLimit(int64_t trips);

private:
  abi::FaultRecord *getRecord() const {
    return static_cast<abi::FaultRecord *>(record.get());
  }
  void writeStatus();

  const Program &program;
  std::shared_ptr<Buffer> status;
  std::shared_ptr<void> record;
  int64_t tripLimit = defaultTripLimit;
  /// Keeps the record's and the status's `cancelled` in step.
  OrphanableMutex mutex;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_MONITOR_H
