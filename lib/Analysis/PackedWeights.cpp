//===- PackedWeights.cpp - Weights that are stored small ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/PackedWeights.h"

#include "monograph/Analysis/Schedule.h"
#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace monograph;

constexpr int64_t byteBits = 8, nibbleBits = 4;

bool monograph::widensWeight(MapOp map) {
  constexpr size_t mostOps = 48;
  auto isCheap = [](Operation &op) {
    return isa<MonographDialect, arith::ArithDialect>(op.getDialect()) &&
           !isa<arith::DivFOp, arith::RemFOp>(op);
  };
  if (map.getNumResults() != 1 ||
      !isa<FloatType>(getElementTypeOrSelf(map.getResult(0))) ||
      map.getBody()->getOperations().size() > mostOps ||
      !llvm::all_of(*map.getBody(), isCheap))
    return false;
  int64_t count = getNumOutputs(map), bytes = 0;
  bool hasWeight = false;
  for (LoadOp load : getLoads(map)) {
    Value tensor = load.getTensor();
    int64_t size = getByteSize(tensor.getType());
    bytes += size;
    // Under torch.compile, a weight is an argument.
    bool mayBeWeight =
        tensor.getDefiningOp<ml_program::GlobalLoadConstOp>() ||
        (isa<BlockArgument>(tensor) && getShape(tensor).size() == 2);
    hasWeight |= mayBeWeight && size * (byteBits / nibbleBits) >= count &&
                 (isFloat8(load.getType()) || load.getType().isInteger(8) ||
                  load.getType().isInteger(32));
  }
  return hasWeight && bytes <= count + count / 2;
}

int64_t PackedFields::getRunLength() const {
  return vectorBytes * byteBits / bits;
}

static std::optional<PackedFields> matchConversion(Operation *conversion) {
  PackedFields fields;
  Value field = conversion->getOperand(0);
  fields.load = field.getDefiningOp<LoadOp>();
  if (fields.load) {
    fields.position = getPosition(fields.load);
    fields.bits = byteBits;
    fields.isSigned = isa<arith::SIToFPOp>(conversion);
    return field.getType().isInteger(8) ? std::optional(fields) : std::nullopt;
  }

  auto mask = field.getDefiningOp<arith::AndIOp>();
  auto shift = mask ? mask.getLhs().getDefiningOp<arith::ShRUIOp>() : nullptr;
  auto cast =
      shift ? shift.getRhs().getDefiningOp<arith::IndexCastOp>() : nullptr;
  auto amount = cast ? cast.getIn().getDefiningOp<IndexOp>() : nullptr;
  fields.load = amount ? shift.getLhs().getDefiningOp<LoadOp>() : nullptr;
  if (!fields.load || getConstantIntValue(mask.getRhs()) != 15 ||
      !amount.getSymbols().empty())
    return std::nullopt;
  SmallVector<int64_t> domain = amount->getParentOfType<StageOp>().getDomain();
  AffineExpr offset = amount.getMap().getResult(0);
  int64_t width = field.getType().getIntOrFloatBitWidth();
  if (simplifyIndex(offset % nibbleBits, domain) != 0 ||
      !getIndexRange(offset, domain).isWithin(width))
    return std::nullopt;
  fields.position = getPosition(fields.load) * (width / nibbleBits) +
                    offset.floorDiv(nibbleBits);
  fields.bits = nibbleBits;
  return fields;
}

static bool liesInRuns(PackedFields &fields) {
  SmallVector<int64_t> domain =
      fields.load->getParentOfType<StageOp>().getDomain();
  Value tensor = fields.load.getTensor();
  AffineExpr last = getAffineDimExpr(domain.size() - 1, tensor.getContext());
  fields.position = simplifyIndex(fields.position, domain);
  AffineExpr start = simplifyIndex(fields.position - last, domain);
  return !tensor.getDefiningOp<StageOp>() && fields.load.getSymbols().empty() &&
         getByteSize(tensor.getType()) % vectorBytes == 0 &&
         domain.back() % fields.getRunLength() == 0 &&
         !start.isFunctionOfDim(domain.size() - 1) &&
         simplifyIndex(start % fields.getRunLength(), domain) == 0;
}

static std::optional<PackedFields> matchPath(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  std::optional<PackedFields> fields;
  if (isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    fields = matchConversion(op);
    if (fields && !liesInRuns(*fields))
      return std::nullopt;
  } else if (depth > 0 &&
             isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op)) {
    for (Value operand : op->getOperands())
      fields = fields ? fields : matchPath(operand, depth - 1);
  }
  if (fields)
    fields->path.push_back(value);
  return fields;
}

std::optional<PackedFields> PackedFields::match(Value value) {
  constexpr int mostSteps = 4;
  return isHalf(value.getType()) ? matchPath(value, mostSteps) : std::nullopt;
}
