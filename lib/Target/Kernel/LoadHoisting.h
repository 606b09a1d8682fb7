//===- LoadHoisting.h - Starting loads early --------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_LOADHOISTING_H
#define MONOGRAPH_LIB_TARGET_KERNEL_LOADHOISTING_H

#include "Indexer.h"
#include "Machine.h"

namespace monograph {

/// A short kernel spends its time waiting for one load after another. This
/// starts them together, up to `freeBytes` of registers: those of settled
/// memory before `beforeWait`, while the previous kernel still runs, and the
/// others before `afterWait`. Loads in loops stay there. If it `prefetches`,
/// the settled memory that is left over, and not streamed, is brought into the
/// cache.
///
/// A kernel never reads what it has written to device memory, and its addresses
/// are always in range, so a load may move up past anything but the wait.
void hoistLoads(Machine &machine, const Indexer &indexer, int64_t freeBytes,
                mlir::Operation *beforeWait, mlir::Operation *afterWait,
                bool prefetches);

/// Moves those of `loads` that are in no loop after `point` to it, and takes
/// them off the list, for as long as `freeBytes` last.
void hoistLoadsOfRun(llvm::SmallVectorImpl<GlobalLoad> &loads,
                     int64_t &freeBytes, mlir::Operation *point);
/// Does the same for loads of settled memory, which also leave loops.
void hoistSettledLoads(llvm::SmallVectorImpl<GlobalLoad> &loads,
                       int64_t &freeBytes, mlir::Operation *point);

/// Emits an op that does nothing but serve as such a point.
inline mlir::Operation *emitMarker(KernelBuilder &builder) {
  return mlir::LLVM::PoisonOp::create(builder, builder.getI1Type());
}

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_LOADHOISTING_H
