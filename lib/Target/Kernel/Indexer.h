//===- Indexer.h - Index arithmetic and memory accesses ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_INDEXER_H
#define MONOGRAPH_LIB_TARGET_KERNEL_INDEXER_H

#include "Primitives.h"
#include "monograph/Analysis/IndexMath.h"

namespace monograph {

/// Where the elements of a tensor are while a kernel runs.
struct Storage {
  enum class Kind {
    Global,
    /// Device memory that no kernel that may still be running writes.
    Settled,
    Shared,
    /// Shared memory in which each output of a block has its own element.
    Tile,
  };

  Kind kind = Kind::Global;
  mlir::Value pointer;
  /// The register type of an element.
  mlir::Type element;
  int64_t size = 0;
  /// The position in the tensor of the first element that is held, if not 0.
  mlir::AffineExpr origin = {};
  /// For a buffer that a resident node holds: what each block has of it.
  enum class Share { None, Slice, Whole } share = Share::None;
  /// The elements that it holds on either side of a slice.
  int64_t halo = 0;
};

using GlobalLoad = std::pair<mlir::LLVM::LoadOp, Storage>;

/// Emits affine expressions over a block's variables, such as the thread's
/// number, and the accesses at them. It knows the range of each expression, so
/// it works in 32 bits, and leaves out bounds checks, wherever it can.
class Indexer {
public:
  explicit Indexer(KernelBuilder &builder) : builder(builder) {}

  /// Returns a dimension for an integer from 0 to `extent` - 1.
  mlir::AffineExpr addVariable(mlir::Value value, int64_t extent);
  /// Returns a dimension that numbers the points that a thread evaluates
  /// together. An expression that is emitted must have it replaced first.
  mlir::AffineExpr getLaneVariable(int64_t numLanes);
  /// Returns a symbol for an i64.
  mlir::AffineExpr getSymbol(mlir::Value value);
  mlir::AffineExpr getConstant(int64_t value) {
    return builder.getAffineConstantExpr(value);
  }
  mlir::AffineExpr simplify(mlir::AffineExpr expr);

  mlir::Value emit(mlir::AffineExpr expr, mlir::Type type);
  /// Returns whether 0 <= `expr` < `extent`, or null if that is always so.
  mlir::Value emitIsWithin(mlir::AffineExpr expr, int64_t extent);
  /// Returns `expr` with the lane variable of `numLanes` replaced by `lane`.
  mlir::AffineExpr atLane(mlir::AffineExpr expr, int64_t numLanes,
                          int64_t lane);
  /// Returns true if the lanes of `position` are an aligned run of elements.
  bool isVector(mlir::AffineExpr position, int64_t numLanes);

  /// Reads one lane's element. A position out of range reads another element.
  mlir::Value load(const Storage &storage, mlir::AffineExpr position,
                   int64_t numLanes = 1, int64_t lane = 0);
  /// Makes later loads read memory again, and so frees the earlier ones'
  /// registers.
  void forgetLoads() { loaded = {}; }
  /// Writes a run of elements, which starts at a multiple of its length.
  void store(const Storage &storage, mlir::AffineExpr position,
             mlir::ValueRange elements);
  mlir::Value getAddress(const Storage &storage, mlir::AffineExpr position);

  /// The loads from device memory so far.
  llvm::SmallVector<GlobalLoad> globalLoads;

private:
  /// Emits an expression as an i32 if it fits in one, and else as an i64.
  mlir::Value emitNatural(mlir::AffineExpr expr);
  mlir::Value emitDivision(mlir::AffineBinaryOpExpr expr);
  mlir::Value loadRun(const Storage &storage, mlir::AffineExpr position,
                      int64_t length);

  KernelBuilder &builder;
  llvm::SmallVector<int64_t> extents;
  llvm::SmallVector<mlir::Value> variables;
  llvm::MapVector<mlir::Value, mlir::AffineExpr> symbols;
  llvm::DenseMap<int64_t, mlir::AffineExpr> laneVariables;
  llvm::DenseMap<mlir::AffineExpr, mlir::AffineExpr> simplified;
  ValueCache<mlir::AffineExpr> emitted;
  ValueCache<std::tuple<mlir::Value, mlir::AffineExpr, mlir::Type>> loaded;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_INDEXER_H
