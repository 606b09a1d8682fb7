//===- Dialect.cpp - The mg dialect and its generated code ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;

/// Prints a map in full, as an alias after a value would read as the number of
/// a result.
static void printIndexMap(OpAsmPrinter &printer, Operation *,
                          AffineMapAttr map) {
  printer.getStream() << "affine_map<" << map.getValue() << ">";
}

static ParseResult parseIndexMap(OpAsmParser &parser, AffineMapAttr &map) {
  return parser.parseAttribute(map);
}

#include "monograph/Dialect/AttrInterfaces.cpp.inc"
#include "monograph/Dialect/Dialect.cpp.inc"
#include "monograph/Dialect/Enums.cpp.inc"
#include "monograph/Dialect/Interfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "monograph/Dialect/Attributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "monograph/Dialect/Types.cpp.inc"

#define GET_OP_CLASSES
#include "monograph/Dialect/Ops.cpp.inc"

namespace {
/// Keeps a stage's constants in its body.
struct FoldInterface : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  bool shouldMaterializeInto(Region *region) const final {
    return isa<StageOp>(region->getParentOp());
  }
};
} // namespace

void MonographDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "monograph/Dialect/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "monograph/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "monograph/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<FoldInterface>();
}

bool monograph::isSupportedElementType(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                              type.getIntOrFloatBitWidth());
  return isFloat8(type) || isHalf(type) ||
         isa<IndexType, Float32Type, Float64Type>(type);
}

int64_t monograph::getByteSize(Type type) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    return shaped.getNumElements() * getByteSize(shaped.getElementType());
  return type.isIndex() ? 8 : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

Value monograph::lookThroughReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getSource();
  return value;
}

FlatSymbolRefAttr monograph::getPool(Operation *op) {
  return op->getAttrOfType<FlatSymbolRefAttr>(MonographDialect::poolAttrName);
}

void monograph::setPool(Operation *op, FlatSymbolRefAttr pool) {
  if (pool)
    op->setDiscardableAttr(MonographDialect::poolAttrName, pool);
}
