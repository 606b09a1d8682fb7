//===- Scheduling.h - The order of tensor ops -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_SCHEDULING_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_SCHEDULING_H

#include "KernelAliasing.h"

namespace monograph {

/// Pairs a value that a block yields with the value whose buffer it replaces.
using Update = std::pair<mlir::Value, mlir::Value>;

/// The flow of data between the ops of a block, but for its terminator. What is
/// nested in an op counts as part of it.
struct Dependences {
  explicit Dependences(mlir::Block &block);

  struct Node {
    mlir::Operation *op;
    /// The tensors from outside the op that it takes, each once.
    llvm::SmallVector<mlir::Value> reads = {};
    /// The nodes that must come before it.
    llvm::SmallVector<unsigned> predecessors = {};
  };

  /// Returns the node that defines `value`, if there is one.
  std::optional<unsigned> findProducer(mlir::Value value) const;

  /// In the order of the block.
  std::vector<Node> nodes;

private:
  llvm::DenseMap<mlir::Operation *, unsigned> positions;
};

/// Reorders independent ops in `block`, and in the blocks in it, to allow
/// updates in place and to lower the peak of memory. Returns an estimate of
/// that peak.
int64_t schedule(mlir::Block &block, llvm::ArrayRef<Update> updates,
                 const KernelAliasing &aliasing);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_BUFFERIZE_SCHEDULING_H
