//===- Ops.h - The mg dialect, its types and its ops ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_OPS_H
#define MONOGRAPH_DIALECT_OPS_H

#include "monograph/Dialect/Target.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace monograph {

/// The record of the first fault. Writing it keeps checks alive and in order.
struct FaultResource : mlir::SideEffects::Resource::Base<FaultResource> {
  llvm::StringRef getName() final { return "Fault"; }
};

} // namespace monograph

#include "monograph/Dialect/AttrInterfaces.h.inc"
#include "monograph/Dialect/Dialect.h.inc"
#include "monograph/Dialect/Enums.h.inc"
#include "monograph/Dialect/Interfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "monograph/Dialect/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "monograph/Dialect/Types.h.inc"

#define GET_OP_CLASSES
#include "monograph/Dialect/Ops.h.inc"

namespace monograph {

/// Returns true for the types that tensors and scalars may have.
bool isSupportedElementType(mlir::Type type);

inline bool isFloat8(mlir::Type type) {
  return llvm::isa<mlir::Float8E4M3FNType, mlir::Float8E5M2Type>(type);
}

inline bool isHalf(mlir::Type type) { return type.isF16() || type.isBF16(); }

/// Returns the bytes that a scalar, or all of a tensor or buffer, takes.
int64_t getByteSize(mlir::Type type);

/// Returns the shape of a tensor or buffer.
inline llvm::ArrayRef<int64_t> getShape(mlir::Value value) {
  return llvm::cast<mlir::ShapedType>(value.getType()).getShape();
}

inline int64_t getNumElements(mlir::Value value) {
  return mlir::ShapedType::getNumElements(getShape(value));
}

/// Returns true for a tensor that has a `?` extent.
inline bool isVarying(mlir::Value value) {
  auto type = llvm::dyn_cast<mlir::RankedTensorType>(value.getType());
  return type && !type.hasStaticShape();
}

/// Returns true if a tensor or a domain within `root` has a `?` extent.
bool holdsVaryingShapes(mlir::Operation *root);

/// Verifies that `sizes` has a value for each `?` in `shape`.
llvm::LogicalResult verifySizes(mlir::Operation *op,
                                llvm::ArrayRef<int64_t> shape,
                                mlir::ValueRange sizes);

/// Returns the tensor that `value` is an alias of, or else `value`.
mlir::Value lookThroughReshapes(mlir::Value value);

/// Returns the pool that `op` is annotated with, if any.
mlir::FlatSymbolRefAttr getPool(mlir::Operation *op);

/// Annotates `op` with `pool`, unless that is null.
void setPool(mlir::Operation *op, mlir::FlatSymbolRefAttr pool);

/// Returns the attribute of `op` that is named after its kind, or null.
template <typename Attr>
Attr getAnnotation(mlir::Operation *op) {
  return llvm::dyn_cast_if_present<Attr>(op->getDiscardableAttr(Attr::name));
}

/// Sets such an attribute, unless it is null.
template <typename Attr>
void annotate(mlir::Operation *op, Attr attribute) {
  if (attribute)
    op->setDiscardableAttr(Attr::name, attribute);
}

/// Returns the target of the module that is or holds `op`. For a module that
/// names none, it is a typical GPU.
Target getTarget(mlir::Operation *op);
void setTarget(mlir::ModuleOp module, const Target &target);

/// Verifies that `combiner` applies to elements of `type`.
llvm::LogicalResult verifyCombiner(mlir::Operation *op, Combiner combiner,
                                   mlir::Type type);

/// Returns how many windows of `size` fit along an `extent` that is padded at
/// both ends.
inline int64_t countWindows(int64_t extent, int64_t size, int64_t stride,
                            int64_t padding, int64_t dilation) {
  int64_t slack = extent + 2 * padding - (size - 1) * dilation - 1;
  return slack < 0 ? 0 : slack / stride + 1;
}

/// Returns the callee of `op` if that is a node for an outside op.
inline OutsideAttr getOutsideCallee(mlir::Operation *op) {
  auto call = llvm::dyn_cast<CallNodeOp>(op);
  return call ? llvm::dyn_cast<OutsideAttr>(call.getCallee()) : OutsideAttr();
}

/// Returns the mg dialect, which has accessors for its attributes.
inline MonographDialect *getMonographDialect(mlir::Operation *op) {
  return op->getContext()->getOrLoadDialect<MonographDialect>();
}

} // namespace monograph

#endif // MONOGRAPH_DIALECT_OPS_H
