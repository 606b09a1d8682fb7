//===- Layout.h - Where the elements of a varying tensor lie ----*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_CONVERSION_BOUNDED_LAYOUT_H
#define MONOGRAPH_LIB_CONVERSION_BOUNDED_LAYOUT_H

#include "SizeAnalysis.h"

namespace monograph::bounded {

/// Two sizes, such as a batch and a length, whose pairs of indices are stored
/// end to end. Their cost then follows their product.
struct Packing {
  Size first, second;
};

struct Extent {
  Size size;
  int64_t capacity;
  /// Whether the size is sure to be the capacity.
  bool isFull;
  /// The size as an index, or null if it is a constant.
  mlir::Value value = {};
};

/// How a tensor or a domain lies in a static shape of the same rank. Each
/// dimension has its capacity, but for a packed pair. Of that, the outer has
/// extent 1, and the inner holds `outer index * inner size + inner index`.
/// The points that stand for no element are dead, and may hold anything.
struct Layout {
  struct Pair {
    unsigned outer, inner;
    int64_t capacity;

    bool contains(unsigned dim) const { return dim == outer || dim == inner; }
    friend bool operator==(const Pair &, const Pair &) = default;
  };

  /// A pair is not made across the start of the `numReduced` last dimensions.
  static Layout get(llvm::ArrayRef<Size> sizes, const SizeContext &context,
                    const std::optional<Packing> &packing,
                    size_t numReduced = 0);

  llvm::SmallVector<int64_t> getShape() const;
  mlir::RankedTensorType getType(mlir::Type element) const {
    return mlir::RankedTensorType::get(getShape(), element);
  }
  bool isStoredLike(const Layout &other) const {
    return pair == other.pair && getShape() == other.getShape();
  }
  /// Returns the layout in which `dim` is not part of a pair.
  Layout unpack(unsigned dim) const;
  /// Returns the layout without `dim`, which is not part of a pair.
  Layout drop(unsigned dim) const;

  llvm::SmallVector<Extent, 0> extents;
  std::optional<Pair> pair = std::nullopt;
};

/// A static tensor that stands for a varying one.
struct Stored {
  mlir::Value tensor;
  Layout layout;
};

/// Returns the room that a size needs.
int64_t getCapacity(const Size &size, const SizeContext &context);

/// Returns true if an attention can work on sequences that lie end to end.
bool staysPacked(AttentionOp op, const SizeAnalysis &analysis,
                 const std::optional<Packing> &packing);

} // namespace monograph::bounded

#endif // MONOGRAPH_LIB_CONVERSION_BOUNDED_LAYOUT_H
