//===- StageBuilder.cpp - Builds the body of a stage ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/StageBuilder.h"

#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/InputLimits.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/Utils/InferIntRangeCommon.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace monograph;

StageBuilder::StageBuilder(OpBuilder &outer, Location location,
                           ArrayRef<int64_t> domain)
    : outer(outer), builder(outer.getContext()), stageLocation(location),
      location(location), domain(domain), shape(domain) {
  builder.createBlock(&body);
  llvm::replace(this->domain, ShapedType::kDynamic, limits::maxVaryingExtent);
}

StageBuilder::StageBuilder(ShapeAndSizes extents, OpBuilder &outer,
                           Location location)
    : StageBuilder(outer, location, ArrayRef(extents.first)) {
  sizes = std::move(extents.second);
}

void StageBuilder::remember(Fingerprint key, Value value) {
  history.push_back(key);
  known.try_emplace(std::move(key), value);
}

void StageBuilder::buildIn(Block *block, function_ref<void()> fill) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(block);
  size_t numOutside = history.size();
  fill();
  for (; history.size() > numOutside; history.pop_back())
    known.erase(history.back());
}

Value StageBuilder::foldComparison(Operation *op) {
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  if (!comparison)
    return {};
  SmallVector<ConstantIntRanges, 2> ranges;
  for (Value operand : op->getOperands()) {
    AffineExpr expr = matchIndex(operand);
    if (!expr)
      return {};
    IndexRange range = getIndexRange(expr, domain);
    ranges.push_back(
        ConstantIntRanges::fromSigned(APInt(64, range.min, /*isSigned=*/true),
                                      APInt(64, range.max, /*isSigned=*/true)));
  }
  std::optional<bool> holds = intrange::evaluatePred(
      static_cast<intrange::CmpPredicate>(comparison.getPredicate()), ranges[0],
      ranges[1]);
  return holds ? constant(builder.getBoolAttr(*holds)) : Value();
}

Value StageBuilder::intern(Operation *op) {
  Value equal = foldComparison(op);
  SmallVector<OpFoldResult, 1> folded;
  // A fold in place, which puts constants last, may allow another.
  auto isFoldedInPlace = [&] {
    return folded.empty() || folded.front() == OpFoldResult(op->getResult(0));
  };
  while (!equal && !isa<arith::ConstantOp>(op) && succeeded(op->fold(folded)) &&
         isFoldedInPlace())
    folded.clear();
  if (!folded.empty()) {
    equal = dyn_cast<Value>(folded.front());
    auto attribute = dyn_cast<Attribute>(folded.front());
    if (isa_and_present<IntegerAttr, FloatAttr>(attribute))
      equal = constant(cast<TypedAttr>(attribute));
  }
  if (!equal) {
    Fingerprint key(op);
    equal = known.lookup(key);
    if (!equal) {
      remember(std::move(key), op->getResult(0));
      // Matching each value as it is made keeps the recursion shallow.
      matchIndex(op->getResult(0));
      return op->getResult(0);
    }
  }
  op->erase();
  return equal;
}

Value StageBuilder::constant(TypedAttr value) {
  return create<arith::ConstantOp>(value);
}

Value StageBuilder::integer(Type type, int64_t value) {
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  return constant(builder.getIntegerAttr(
      type, APInt(width, value, /*isSigned=*/true, /*implicitTrunc=*/true)));
}

Value StageBuilder::real(Type type, double value) {
  return constant(builder.getFloatAttr(type, value));
}

Value StageBuilder::convertFloat(Value value, Type type) {
  if (value.getType() == type)
    return value;
  unsigned from = value.getType().getIntOrFloatBitWidth();
  if (from < type.getIntOrFloatBitWidth())
    return create<arith::ExtFOp>(type, value);
  if (from == type.getIntOrFloatBitWidth())
    value = create<arith::ExtFOp>(builder.getF32Type(), value);
  return create<arith::TruncFOp>(type, value);
}

/// Returns true if an expression is far from overflow, so that algebra on it
/// agrees with the ops that it stands for.
static bool isModest(const LinearForm &form) {
  return llvm::isInt<32>(form.constant) && form.terms.size() <= 16 &&
         llvm::all_of(form.terms, [](const LinearForm::Term &term) {
           return llvm::isInt<32>(term.factor);
         });
}

AffineExpr StageBuilder::matchIndex(Value value) {
  if (auto found = indices.find(value); found != indices.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  if (!op || !(value.getType().isIndex() || value.getType().isInteger(64)))
    return {};

  AffineExpr expr;
  if (APInt number; matchPattern(value, m_ConstantInt(&number))) {
    expr = builder.getAffineConstantExpr(number.getSExtValue());
  } else if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    expr = matchIndex(op->getOperand(0));
  } else if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp,
                 arith::DivUIOp, arith::FloorDivSIOp, arith::RemSIOp,
                 arith::RemUIOp>(op)) {
    AffineExpr lhs = matchIndex(op->getOperand(0));
    AffineExpr rhs = matchIndex(op->getOperand(1));
    auto factor = dyn_cast_if_present<AffineConstantExpr>(rhs);
    if (!lhs || !rhs)
      expr = {};
    else if (isa<arith::AddIOp>(op))
      expr = lhs + rhs;
    else if (isa<arith::SubIOp>(op))
      expr = lhs - rhs;
    else if (factor && isa<arith::MulIOp>(op))
      expr = lhs * rhs;
    else if (factor && factor.getValue() > 0 &&
             getIndexRange(lhs, domain).min >= 0)
      expr = isa<arith::RemSIOp, arith::RemUIOp>(op) ? lhs % rhs
                                                     : lhs.floorDiv(rhs);
  }
  if (expr) {
    LinearForm form = getLinearForm(expr, domain);
    expr = isModest(form) ? form.getExpr(builder.getContext()) : AffineExpr();
  }
  return indices[value] = expr;
}

AffineExpr StageBuilder::asIndex(Value value) {
  if (AffineExpr expr = matchIndex(value))
    return expr;

  // Keep what is affine out of the symbol, so that accesses can be vectorized.
  AffineExpr offset = builder.getAffineConstantExpr(0);
  while (value.getType().isIndex() || value.getType().isInteger(64)) {
    Operation *op = value.getDefiningOp();
    if (isa_and_present<arith::IndexCastOp>(op)) {
      value = op->getOperand(0);
      continue;
    }
    if (!isa_and_present<arith::AddIOp>(op))
      break;
    AffineExpr lhs = matchIndex(op->getOperand(0));
    AffineExpr term = lhs ? lhs : matchIndex(op->getOperand(1));
    if (!term)
      break;
    offset = simplifyIndex(offset + term, domain);
    value = op->getOperand(lhs ? 1 : 0);
  }

  if (!value.getType().isIndex())
    value = create<arith::IndexCastOp>(builder.getIndexType(), value);
  size_t position = llvm::find(symbols, value) - symbols.begin();
  if (position == symbols.size())
    symbols.push_back(value);
  return builder.getAffineSymbolExpr(position) + offset;
}

AffineMap StageBuilder::getMap(Point exprs, SmallVectorImpl<Value> &used) {
  DenseMap<AffineExpr, AffineExpr> renamed;
  SmallVector<AffineExpr> results;
  for (AffineExpr expr : exprs) {
    expr.walk([&](AffineExpr leaf) {
      auto symbol = dyn_cast<AffineSymbolExpr>(leaf);
      if (symbol &&
          renamed.try_emplace(symbol, builder.getAffineSymbolExpr(used.size()))
              .second)
        used.push_back(symbols[symbol.getPosition()]);
    });
    results.push_back(expr.replace(renamed));
  }
  return AffineMap::get(domain.size(), used.size(), results,
                        builder.getContext());
}

Value StageBuilder::index(AffineExpr expr) {
  expr = simplifyIndex(expr, domain);
  if (auto number = dyn_cast<AffineConstantExpr>(expr))
    return integer(builder.getIndexType(), number.getValue());
  SmallVector<Value> used;
  AffineMap map = getMap(expr, used);
  Value value = create<IndexOp>(builder.getIndexType(), map, used);
  indices[value] = expr;
  return value;
}

Value StageBuilder::load(Value tensor, Point point) {
  Value source = lookThroughReshapes(tensor);
  SmallVector<AffineExpr> place(point);
  if (source.getType() != tensor.getType())
    place =
        delinearizeIndex(simplifyIndex(linearizeIndex(point, getShape(tensor),
                                                      builder.getContext()),
                                       domain),
                         getShape(source));

  Fingerprint key;
  key.append(source.getAsOpaquePointer());
  for (AffineExpr &expr : place) {
    expr = simplifyIndex(expr, domain);
    key.append(expr.getAsOpaquePointer());
  }
  if (Value element = known.lookup(key))
    return element;

  Value element;
  if (llvm::is_contained(getShape(source), 0))
    element = constant(builder.getZeroAttr(getElementTypeOrSelf(source)));
  else if (loadHook)
    element = loadHook(source, place);
  if (!element) {
    SmallVector<Value> used;
    AffineMap map = getMap(place, used);
    element = LoadOp::create(builder, location, getElementTypeOrSelf(source),
                             source, map, used);
  }
  remember(std::move(key), element);
  return element;
}

SmallVector<AffineExpr> StageBuilder::substitute(AffineMap map,
                                                 ValueRange operands,
                                                 IRMapping &mapping,
                                                 Point point) {
  auto symbolExprs = llvm::map_to_vector(operands, [&](Value operand) {
    return asIndex(mapping.lookupOrDefault(operand));
  });
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
    return expr.replaceDimsAndSymbols(point, symbolExprs);
  });
}

void StageBuilder::clone(Operation &op, IRMapping &mapping, Point point) {
  llvm::SaveAndRestore restoreLocation(location, op.getLoc());
  auto getPlace = [&](auto access) {
    return substitute(access.getMap(), access.getSymbols(), mapping, point);
  };
  if (auto read = dyn_cast<LoadOp>(op))
    return mapping.map(
        read.getResult(),
        load(mapping.lookupOrDefault(read.getTensor()), getPlace(read)));
  if (auto indexOp = dyn_cast<IndexOp>(op))
    return mapping.map(indexOp.getResult(), index(getPlace(indexOp).front()));
  if (auto check = dyn_cast<CheckOp>(op);
      check &&
      matchPattern(mapping.lookupOrDefault(check.getCondition()), m_One()))
    return;

  Operation *copy = builder.cloneWithoutRegions(op, mapping);
  if (op.getNumRegions() == 0 && op.getNumResults() == 1 &&
      isMemoryEffectFree(&op))
    return mapping.map(op.getResult(0), intern(copy));
  for (auto [from, to] : llvm::zip_equal(op.getRegions(), copy->getRegions())) {
    if (from.empty())
      continue;
    Block &block = to.emplaceBlock();
    for (BlockArgument argument : from.getArguments())
      mapping.map(argument,
                  block.addArgument(argument.getType(), argument.getLoc()));
    buildIn(&block, [&] {
      for (Operation &nested : from.front())
        clone(nested, mapping, point);
    });
  }
}

SmallVector<Value> StageBuilder::evaluate(StageOp stage, Point point) {
  IRMapping mapping;
  for (Operation &op : stage.getBlock().without_terminator())
    clone(op, mapping, point);
  return llvm::map_to_vector(stage.getYieldedValues(), [&](Value value) {
    return mapping.lookupOrDefault(value);
  });
}

Value StageBuilder::evaluateValue(Value value, Point point) {
  IRMapping mapping;
  for (Operation *op : getOpsBehind(value))
    clone(*op, mapping, point);
  return mapping.lookup(value);
}

static void eraseDeadOps(Region &region) {
  for (Block &block : region) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (isOpTriviallyDead(&op))
        op.erase();
      else
        llvm::for_each(op.getRegions(), eraseDeadOps);
    }
  }
}

void StageBuilder::replaceBody(StageOp stage, ValueRange yielded) {
  YieldOp::create(builder, location, yielded);
  eraseDeadOps(body);
  stage->getRegion(0).takeBody(body);
}

MapOp StageBuilder::buildMap(ValueRange elements) {
  auto types = llvm::map_to_vector(elements, [&](Value element) -> Type {
    return RankedTensorType::get(shape, element.getType());
  });
  auto map = MapOp::create(outer, stageLocation, types, shape, sizes);
  replaceBody(map, elements);
  return map;
}

ReduceOp StageBuilder::buildReduce(Combiner combiner, unsigned numReduced,
                                   Value element) {
  auto type = RankedTensorType::get(ArrayRef(shape).drop_back(numReduced),
                                    element.getType());
  auto reduce = ReduceOp::create(outer, stageLocation, type, combiner,
                                 ArrayRef(shape).take_back(numReduced), sizes);
  replaceBody(reduce, element);
  return reduce;
}

ScatterOp StageBuilder::buildScatter(Value destination, Value element,
                                     ValueRange place, bool accumulate) {
  auto scatter =
      ScatterOp::create(outer, stageLocation, destination.getType(), shape,
                        destination, accumulate, sizes, /*combiner=*/nullptr);
  SmallVector<Value> yielded = {element};
  llvm::append_range(yielded, place);
  replaceBody(scatter, yielded);
  return scatter;
}
