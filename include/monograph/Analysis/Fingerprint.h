//===- Fingerprint.h - Structural equality of ops ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_ANALYSIS_FINGERPRINT_H
#define MONOGRAPH_ANALYSIS_FINGERPRINT_H

#include "mlir/IR/Operation.h"

#include <vector>

namespace monograph {

/// Equal for two ops if and only if they have the same structure and use the
/// same outside values. Symbol names are left out, and so are locations, except
/// those that a fault would report.
class Fingerprint {
public:
  enum class FaultLocations { Compare, Ignore };

  Fingerprint() = default;
  explicit Fingerprint(mlir::Operation *op,
                       FaultLocations locations = FaultLocations::Compare);

  /// Extends the fingerprint with something else that must be equal.
  void append(uintptr_t word) { words.push_back(word); }
  void append(const void *address) {
    append(reinterpret_cast<uintptr_t>(address));
  }

  bool operator==(const Fingerprint &) const = default;

private:
  friend llvm::DenseMapInfo<Fingerprint>;

  std::vector<uintptr_t> words;
};

} // namespace monograph

template <>
struct llvm::DenseMapInfo<monograph::Fingerprint> {
  using Fingerprint = monograph::Fingerprint;

  static Fingerprint getEmptyKey() { return getReserved(UINTPTR_MAX); }
  static Fingerprint getTombstoneKey() { return getReserved(UINTPTR_MAX - 1); }
  static unsigned getHashValue(const Fingerprint &key) {
    return llvm::hash_combine_range(key.words);
  }
  static bool isEqual(const Fingerprint &a, const Fingerprint &b) {
    return a == b;
  }

private:
  static Fingerprint getReserved(uintptr_t word) {
    Fingerprint key;
    key.append(word);
    return key;
  }
};

#endif // MONOGRAPH_ANALYSIS_FINGERPRINT_H
