//===- ChannelsLast.h - Carries a layout through stages ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_FUSION_CHANNELSLAST_H
#define MONOGRAPH_LIB_TRANSFORMS_FUSION_CHANNELSLAST_H

#include "monograph/Transforms/Expander.h"

namespace monograph {

/// Keeps the views that put the channels of a tensor second again.
class ChannelsLast {
public:
  /// Returns such a view of a tensor whose channels are last.
  mlir::Value buildView(Expander &expander, mlir::Value tensor);

  /// Makes each stage that reads a view channel by channel compute its own
  /// result with channels last, behind a new view.
  void carryThrough(mlir::Operation *root);

private:
  bool shouldFollow(StageOp stage) const;

  llvm::DenseSet<mlir::Value> views;
};

/// Moves the second item to the end.
template <typename T>
llvm::SmallVector<T> putChannelsLast(llvm::ArrayRef<T> items) {
  llvm::SmallVector<T> moved(items);
  std::rotate(moved.begin() + 1, moved.begin() + 2, moved.end());
  return moved;
}

template <typename T>
llvm::SmallVector<T> putChannelsSecond(llvm::ArrayRef<T> items) {
  llvm::SmallVector<T> moved(items);
  std::rotate(moved.begin() + 1, moved.end() - 1, moved.end());
  return moved;
}

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_FUSION_CHANNELSLAST_H
