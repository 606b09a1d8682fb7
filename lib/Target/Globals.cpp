//===- Globals.cpp - Weights and state in an artifact ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Globals.h"

#include "monograph/Dialect/Ops.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;
using namespace monograph;

static fb::ElementType serializeElement(Type type, bool isUnsigned) {
  using enum fb::ElementType;
  if (isFloat8(type))
    return isa<Float8E5M2Type>(type) ? F8E5M2 : F8E4M3FN;
  if (isa<FloatType>(type))
    return type.isF16() ? F16 : type.isBF16() ? BF16 : type.isF32() ? F32 : F64;
  switch (getByteSize(type)) {
  case 1:
    return type.isInteger(1) ? I1 : isUnsigned ? U8 : I8;
  case 2:
    return isUnsigned ? U16 : I16;
  case 4:
    return isUnsigned ? U32 : I32;
  default:
    return isUnsigned ? U64 : I64;
  }
}

std::unique_ptr<fb::TensorTypeT> monograph::serializeType(Type type,
                                                          bool isUnsigned) {
  auto result = std::make_unique<fb::TensorTypeT>();
  result->element = serializeElement(getElementTypeOrSelf(type), isUnsigned);
  result->shape = cast<ShapedType>(type).getShape();
  return result;
}

static Bytes asBytes(ArrayRef<char> data) {
  return {reinterpret_cast<const uint8_t *>(data.data()), data.size()};
}

/// A line of MLIR can ask for terabytes of one value.
constexpr size_t maxExpandedBytes = size_t{1} << 32;

LogicalResult EmbeddedTensors::add(ml_program::GlobalOp global) {
  Attribute value = global.getValueAttr();
  if (isa_and_present<ml_program::ExternAttr>(value) ||
      (!value && !global.getIsMutable()))
    return success();

  size_t size = getByteSize(global.getType());
  Bytes bytes;
  auto dense = dyn_cast_if_present<DenseIntOrFPElementsAttr>(value);
  if (!value || (dense && dense.isSplat()))
    expandedBytes += size;
  if (expandedBytes > maxExpandedBytes)
    return global.emitOpError()
           << "takes the globals that repeat one value over "
           << maxExpandedBytes
           << " bytes, which is the limit; make it #ml_program.extern, and "
              "give it when the program is loaded";
  if (!value) {
    bytes = expanded.emplace_back(size);
  } else if (dense && dense.getElementType().isInteger(1)) {
    auto bits = dense.getValues<bool>();
    bytes = expanded.emplace_back(bits.begin(), bits.end());
  } else if (dense && dense.isSplat()) {
    std::vector<uint8_t> &repeated = expanded.emplace_back();
    while (repeated.size() < size)
      llvm::append_range(repeated, dense.getRawData());
    bytes = repeated;
  } else if (dense) {
    bytes = asBytes(dense.getRawData());
  } else if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    bytes = asBytes(resource.getData());
  }
  if (bytes.size() != size)
    return global.emitOpError()
           << "expected " << size << " bytes of dense or dense_resource data, "
           << "but has " << bytes.size();

  std::unique_ptr<fb::TensorTypeT> type = serializeType(
      global.getType(), global->hasAttr(MonographDialect::unsignedAttrName));
  tensors.push_back(
      {global.getSymName().str(), type->element, type->shape, bytes});
  return success();
}
