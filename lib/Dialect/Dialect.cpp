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
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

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

/// The operands of a reduction are its result's sizes, and then its extents'.
static void printReducedExtents(OpAsmPrinter &printer, Operation *op,
                                OperandRange sizes, ArrayRef<int64_t> extents) {
  size_t numReduced = llvm::count_if(extents, ShapedType::isDynamic);
  if (sizes.size() > numReduced)
    printer << '(' << sizes.drop_back(numReduced) << ") ";
  printDynamicIndexList(printer, op, sizes.take_back(numReduced), extents);
}

static ParseResult
parseReducedExtents(OpAsmParser &parser,
                    SmallVectorImpl<OpAsmParser::UnresolvedOperand> &sizes,
                    DenseI64ArrayAttr &extents) {
  return failure(
      parser.parseOperandList(sizes, AsmParser::Delimiter::OptionalParen) ||
      parseDynamicIndexList(parser, sizes, extents));
}

static void printSizeOperand(AsmPrinter &printer, Attribute operand) {
  printer.printAttributeWithoutType(operand);
}

static ParseResult parseSizeOperand(AsmParser &parser, Attribute &operand) {
  return parser.parseAttribute(operand);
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
  // Verifiers ask before a type that is too large has been refused.
  if (auto shaped = dyn_cast<ShapedType>(type))
    return llvm::checkedMul(shaped.getNumElements(),
                            getByteSize(shaped.getElementType()))
        .value_or(INT64_MAX);
  return type.isIndex() ? 8 : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}

Value monograph::lookThroughReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>()) {
    if (isVarying(value) || isVarying(reshape.getSource()))
      break;
    value = reshape.getSource();
  }
  return value;
}

bool monograph::holdsVaryingShapes(Operation *root) {
  auto anyVaries = [](ValueRange values) {
    return llvm::any_of(values, isVarying);
  };
  return root
      ->walk([&](Operation *op) {
        auto stage = dyn_cast<StageOp>(op);
        bool found =
            anyVaries(op->getResults()) || (stage && !stage.getSizes().empty());
        for (Region &region : op->getRegions())
          found |= anyVaries(region.getArguments());
        return found ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

LogicalResult monograph::verifySizes(Operation *op, ArrayRef<int64_t> shape,
                                     ValueRange sizes) {
  size_t expected = llvm::count_if(shape, ShapedType::isDynamic);
  if (sizes.size() == expected)
    return success();
  return op->emitOpError() << "expected a size for each of " << expected
                           << " '?' extents, but got " << sizes.size();
}

FlatSymbolRefAttr monograph::getPool(Operation *op) {
  return op->getAttrOfType<FlatSymbolRefAttr>(MonographDialect::poolAttrName);
}

void monograph::setPool(Operation *op, FlatSymbolRefAttr pool) {
  if (pool)
    op->setDiscardableAttr(MonographDialect::poolAttrName, pool);
}
