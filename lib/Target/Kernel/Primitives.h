//===- Primitives.h - Small pieces of kernel code ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In a kernel's code an index is an i64, and a float of 8 or 16 bits is an
// integer. In memory an i1 is an i8.
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_KERNEL_PRIMITIVES_H
#define MONOGRAPH_LIB_TARGET_KERNEL_PRIMITIVES_H

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

namespace monograph {

using KernelBuilder = mlir::ImplicitLocOpBuilder;

/// Returns true for a float that is held as bits, and computed with in f32.
inline bool isNarrowFloat(mlir::Type type) {
  return isHalf(type) || isFloat8(type);
}

/// Returns the type that holds a scalar of the program in a register.
mlir::Type getRegisterType(mlir::Type type);
/// Returns the type that holds a value of a register type in memory.
mlir::Type getMemoryType(mlir::Type type);

mlir::Value emitInteger(KernelBuilder &builder, mlir::Type type, int64_t value);
/// Emits a scalar constant of the program in its register type.
mlir::Value emitConstant(KernelBuilder &builder, mlir::TypedAttr value);
/// Truncates or extends an integer.
mlir::Value emitResize(KernelBuilder &builder, mlir::Value value,
                       mlir::Type type, bool isSigned);
mlir::Value emitCompare(KernelBuilder &builder,
                        mlir::arith::CmpIPredicate predicate, mlir::Value value,
                        int64_t constant);
/// Null stands for true, in the operands and the result.
mlir::Value emitAnd(KernelBuilder &builder, mlir::Value a, mlir::Value b);

mlir::Value emitVector(KernelBuilder &builder, mlir::ValueRange elements);
/// Returns two i16 values as an i32.
mlir::Value emitPair(KernelBuilder &builder, mlir::ValueRange halves);
mlir::Value emitExtract(KernelBuilder &builder, mlir::Value vector,
                        int64_t lane);

/// Emits `body` under `condition`, unless that is null.
void emitIf(KernelBuilder &builder, mlir::Value condition,
            llvm::function_ref<void()> body);
/// The same for a body with results, which are zeros if it does not run.
llvm::SmallVector<mlir::Value>
emitIfOrZeros(KernelBuilder &builder, mlir::Value condition,
              llvm::function_ref<llvm::SmallVector<mlir::Value>()> body);

/// Returns the address `offset` bytes after `pointer`.
mlir::Value emitOffset(KernelBuilder &builder, mlir::Value pointer,
                       int64_t offset);
/// Load and store one value of a register type.
mlir::Value emitLoad(KernelBuilder &builder, mlir::Type type,
                     mlir::Value pointer, bool isVolatile = false);
void emitStore(KernelBuilder &builder, mlir::Value value, mlir::Value pointer,
               bool isVolatile = false);
/// Convert between a register type and its memory type.
mlir::Value toMemoryType(KernelBuilder &builder, mlir::Value value);
mlir::Value fromMemoryType(KernelBuilder &builder, mlir::Value value,
                           mlir::Type type);

/// Values that were emitted before, by some key. Code is only ever appended, so
/// a value can be used again wherever its region is in scope. That region must
/// be part of an op, which it is not yet while the op's builder runs.
template <typename Key>
class ValueCache {
public:
  mlir::Value get(const Key &key, mlir::OpBuilder &builder,
                  llvm::function_ref<mlir::Value()> emit) {
    mlir::Value value = values.lookup(key);
    if (value && value.getParentRegion()->isAncestor(
                     builder.getInsertionBlock()->getParent()))
      return value;
    value = emit();
    return values[key] = value;
  }

private:
  llvm::DenseMap<Key, mlir::Value> values;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_KERNEL_PRIMITIVES_H
