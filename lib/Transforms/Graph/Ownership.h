//===- Ownership.h - What the blocks of a resident node share ---*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_GRAPH_OWNERSHIP_H
#define MONOGRAPH_LIB_TRANSFORMS_GRAPH_OWNERSHIP_H

#include "monograph/Analysis/Window.h"

#include "llvm/ADT/MapVector.h"

namespace monograph {

/// Decides which buffers of a loop stay on chip, and where its blocks must
/// meet for the others.
class Ownership {
public:
  /// `root` is a resident node, or a loop that may become one.
  Ownership(mlir::Operation *root, llvm::ArrayRef<SharedRun> runs, Scope scope,
            int64_t numBlocks);
  /// Foresees the holds and exchanges of kernels that have no schedule yet.
  static Ownership forecast(mlir::Operation *root,
                            const mlir::SymbolTable &symbols, Scope scope,
                            int64_t numBlocks);

  using CanHold = llvm::function_ref<bool(mlir::Value buffer, bool isWritten)>;
  /// Adds to `held` as much as fits in `room` bytes of each block.
  void chooseHolds(CanHold canHold, int64_t room);
  void placeExchanges();

  /// Returns the windows that are sent after `launch`.
  llvm::SmallVector<Window> getMail(LaunchOp launch) const;

  llvm::MapVector<mlir::Value, Window> held;
  /// The launches, branches, loops and ends of loops that an exchange precedes,
  /// the launches whose signals one does, and those whose mail serves as one.
  llvm::DenseSet<mlir::Operation *> beforeOps, beforeSignals, inMail;

private:
  /// The buffers, slices and writes since the last exchange, each with the
  /// latest launch that has since sent mail to all, if any.
  using Pending =
      llvm::SetVector<std::tuple<mlir::Value, int64_t, int, mlir::Operation *>>;

  llvm::DenseSet<mlir::Value> getWhole() const;
  void dropUnrepeatable();
  llvm::SmallVector<Window> findWindows() const;
  std::optional<Window> findWindow(llvm::ArrayRef<Reach> reaches) const;
  void step(mlir::Operation *op, llvm::DenseSet<mlir::Operation *> &exchanges,
            llvm::ArrayRef<Reach> reaches, Pending &pending);
  void hearFromAll(LaunchOp launch, Pending &pending) const;
  void visit(mlir::Operation *op, Pending &pending);
  void visitLoop(mlir::Operation *loop, Pending &pending);

  mlir::Operation *root;
  Scope scope;
  int64_t numBlocks;
  llvm::MapVector<mlir::Operation *, SharedRun> runs;
  llvm::DenseSet<mlir::Value> whole;
  /// What may be pending at the start of each loop's trips.
  llvm::DenseMap<mlir::Operation *, Pending> atTripStart;
};

/// Returns true if `buffer` has all the bytes of its type, and the host does
/// not watch it while the call runs, as it may an input or a global.
bool isPrivateToCall(mlir::Value buffer);

/// Returns the rows that each of `numBlocks` gets. Kernels over the same
/// elements then mostly agree on who owns them. A light kernel is not shared:
/// each block repeats it, and so needs no mail for its results.
int64_t getEvenShare(KernelOp kernel, int64_t numBlocks);

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_GRAPH_OWNERSHIP_H
