//===- Buckets.h - Ranges of sizes that share a body ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_BUCKETS_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_BUCKETS_H

#include "Layout.h"

namespace monograph::bounded {

/// Divides the shapes that a function takes among copies of its body, so that
/// no call pays for much more than its own sizes.
class Buckets {
public:
  /// `count` is how many to make, or 0 to go by their cost.
  Buckets(mlir::func::FuncOp function, SizeAnalysis &analysis,
          llvm::ArrayRef<Sizes> arguments, unsigned count);

  size_t size() const { return boxes.size(); }
  const std::optional<Packing> &getPacking() const { return packing; }
  /// Returns `context` with what holds in a bucket.
  SizeContext narrow(SizeContext context, size_t bucket) const;
  /// Returns the number of a call's bucket.
  Size getSelector(SizeContext &context) const;

private:
  /// A range for each axis.
  using Box = llvm::SmallVector<Interval, 2>;
  using Cost = llvm::function_ref<double(const Box &)>;

  SizeContext narrow(SizeContext context, const Box &box) const;
  void choosePacking(mlir::func::FuncOp function, const SizeAnalysis &analysis,
                     llvm::ArrayRef<Sizes> arguments);
  void split(size_t bucket, Cost cost);

  std::optional<Packing> packing;
  /// The sizes that tell buckets apart. The first counts packed pairs, if any.
  Sizes axes;
  std::vector<Box> boxes;
};

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_BUCKETS_H
