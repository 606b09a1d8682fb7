//===- Mailbox.h - Sends slices between blocks ------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_MAILBOX_H
#define MONOGRAPH_LIB_TARGET_KERNEL_MAILBOX_H

#include "Indexer.h"
#include "Machine.h"
#include "monograph/Analysis/Window.h"

namespace monograph {

/// Emits the mail of one held buffer. It counts rounds from 1, so it must be
/// cleared, and all blocks must meet, before the first.
class Mailbox {
public:
  /// The values are the addresses of the window, of the mailbox, and of an i32
  /// that each thread has for itself.
  Mailbox(Machine &machine, Scope scope, const Window &window,
          mlir::Value contents, mlir::Value packets, mlir::Value counter);

  void emitClear();
  /// Starts a round. The block's threads must have met since they wrote. If it
  /// `isExchange`, its receivers also see all else that they wrote.
  void emitSend(bool isExchange);
  /// Ends it. They must meet again before they read.
  void emitReceive(bool isExchange);

private:
  /// Calls `body` for each of this thread's numbers below `count`.
  void emitEach(int64_t count, llvm::function_ref<void(mlir::AffineExpr)> body);
  /// Returns the address of one of a round's packets for `receiver`.
  mlir::Value getPacket(mlir::AffineExpr receiver, mlir::AffineExpr slot,
                        mlir::AffineExpr number);
  std::pair<mlir::Value, mlir::AffineExpr> readRound();

  Machine &machine;
  KernelBuilder &builder;
  Indexer indexer;
  Scope scope;
  Window window;
  /// The window and the mailbox, as arrays of payloads and of packets.
  Storage payloads, packets;
  mlir::Value counter;
  /// These count payloads.
  int64_t slice, halo, numPackets;
  mlir::AffineExpr block, thread;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_MAILBOX_H
