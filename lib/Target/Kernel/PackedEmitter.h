//===- PackedEmitter.h - Widens packed weights in pairs ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_PACKEDEMITTER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_PACKEDEMITTER_H

#include "BodyEmitter.h"
#include "monograph/Analysis/PackedWeights.h"

namespace monograph {

/// An integer's bits, set into the fraction of a power of two, are that float
/// plus the integer. So two fields that lie 16 bits apart are widened by a mask
/// and a subtraction, as in Kim et al., "Who Says Elephants Can't Run" (2022).
class PackedEmitter {
public:
  PackedEmitter(Machine &machine, Indexer &indexer, BodyEmitter &body,
                const PackedFields &fields)
      : machine(machine), builder(machine.builder), indexer(indexer),
        body(body), fields(fields), type(fields.path.front().getType()) {}

  /// Returns which two fields of a run a pair holds.
  static std::array<int64_t, 2> getLanes(const PackedFields &fields,
                                         int64_t pair);

  /// Returns the words of the run that starts at `point`.
  llvm::SmallVector<mlir::Value> load(llvm::ArrayRef<mlir::AffineExpr> point);
  /// Returns the pairs of floats for those words. `point` has the run's lanes.
  llvm::SmallVector<mlir::Value> widen(mlir::ValueRange words,
                                       llvm::ArrayRef<mlir::AffineExpr> point);

private:
  /// Converts the fields in the lowest bits of each half of `word`.
  mlir::Value convert(mlir::Value word);

  Machine &machine;
  KernelBuilder &builder;
  Indexer &indexer;
  BodyEmitter &body;
  const PackedFields &fields;
  mlir::Type type;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_PACKEDEMITTER_H
