//===- CostModel.h - How time grows with capacities -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_COSTMODEL_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_COSTMODEL_H

#include "Layout.h"

namespace monograph::bounded {

/// Estimates the microseconds that a function takes. Only ratios matter.
class CostModel {
public:
  CostModel(mlir::func::FuncOp function, const SizeAnalysis &analysis,
            std::optional<Packing> packing);

  /// Returns the time with room for the largest sizes that `context` allows.
  double estimate(const SizeContext &context) const;
  /// Returns the part of that time which is not for starting work.
  double estimateWork(const SizeContext &context) const;

private:
  struct Work {
    Sizes domain;
    size_t numReduced;
    bool canBePacked;

    friend bool operator<(const Work &a, const Work &b) {
      return std::tie(a.domain, a.numReduced, a.canBePacked) <
             std::tie(b.domain, b.numReduced, b.canBePacked);
    }
  };

  std::optional<Packing> packing;
  /// The time that each point takes.
  std::map<Work, double> rates;
  /// By the varying extents of their rows, the time that products take to
  /// start.
  std::map<Sizes, double> starts;
  double fixedTime;
};

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_COSTMODEL_H
