//===- Stages.cpp - What a stage reads and costs --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace monograph;

SmallVector<int64_t> monograph::getOutputShape(StageOp stage) {
  if (auto reduce = dyn_cast<ReduceOp>(*stage))
    return llvm::to_vector(reduce.getType().getShape());
  return stage.getDomain();
}

AffineExpr monograph::getPosition(LoadOp load) {
  return simplifyIndex(linearizeIndex(load.getMap().getResults(),
                                      getShape(load.getTensor()),
                                      load.getContext()),
                       load->getParentOfType<StageOp>().getDomain());
}

bool monograph::isContiguous(LoadOp load, size_t begin, size_t end) {
  StageOp stage = load->getParentOfType<StageOp>();
  SmallVector<int64_t> domain = stage.getDomain();
  while (end > begin && domain[end - 1] == 1)
    --end;
  if (end == begin || llvm::any_of(load.getSymbols(), [&](Value symbol) {
        return getUsedDims(symbol, stage).test(end - 1);
      }))
    return false;
  // Compare an even point with the next, to see through remainders.
  AffineExpr position = getPosition(load);
  AffineExpr dim = getAffineDimExpr(end - 1, load.getContext());
  return areEqualIndices(position.replace(dim, dim * 2 + 1),
                         position.replace(dim, dim * 2) + 1, domain);
}

bool monograph::isInOwnRow(StageOp stage, AffineExpr position, int64_t size,
                           int64_t rows) {
  int64_t computed = getNumOutputs(stage);
  if (size == 0 || computed == 0)
    return true;
  return size % rows == 0 && computed % rows == 0 &&
         areEqualIndices(
             position.floorDiv(size / rows),
             getIdentityPosition(getOutputShape(stage), stage.getContext())
                 .floorDiv(computed / rows),
             stage.getDomain());
}

SmallVector<LoadOp> monograph::getLoads(StageOp stage) {
  SmallVector<LoadOp> loads;
  stage->walk([&](LoadOp load) { loads.push_back(load); });
  return loads;
}

/// Returns the load that moves the most bytes, if any moves more than a scalar.
static LoadOp getMainLoad(StageOp stage) {
  LoadOp main;
  int64_t most = 0;
  for (LoadOp load : getLoads(stage)) {
    int64_t count =
        std::min(getNumElements(load.getTensor()), getNumPoints(stage));
    int64_t bytes = count * getByteSize(load.getType());
    if (count > 1 && bytes > most)
      std::tie(main, most) = std::pair(load, bytes);
  }
  return main;
}

bool monograph::isColumnWise(StageOp stage) {
  LoadOp load = getMainLoad(stage);
  if (!load || !isa<ReduceOp>(*stage))
    return false;
  size_t rank = getOutputShape(stage).size();
  return isContiguous(load, 0, rank) &&
         !isContiguous(load, rank, stage.getDomain().size());
}

int64_t monograph::getElementBytes(StageOp stage) {
  if (LoadOp load = getMainLoad(stage))
    return getByteSize(load.getType());
  return stage->getNumResults() == 0
             ? 4
             : getByteSize(getElementTypeOrSelf(stage->getResult(0)));
}

SmallVector<Operation *> monograph::getOpsBehind(Value value) {
  SetVector<Operation *> ops;
  auto visit = [&](auto &self, Value needed) -> void {
    Operation *op = needed.getDefiningOp();
    if (needed.getParentBlock() != value.getParentBlock() || ops.contains(op))
      return;
    for (Value operand : op->getOperands())
      self(self, operand);
    ops.insert(op);
  };
  visit(visit, value);
  return llvm::to_vector(ops);
}

llvm::SmallBitVector monograph::getUsedDims(Value value, StageOp stage) {
  llvm::SmallBitVector used(stage.getDomain().size());
  SetVector<Operation *> slice;
  auto visit = [&](Value operand) {
    // The argument of a nested loop may depend on all that the loop does.
    Operation *op = operand.getDefiningOp();
    if (!op)
      op = operand.getParentBlock()->getParentOp();
    if (stage->isProperAncestor(op))
      op->walk([&](Operation *nested) { slice.insert(nested); });
  };
  visit(value);
  for (size_t next = 0; next < slice.size(); ++next) {
    Operation *op = slice[next];
    llvm::for_each(op->getOperands(), visit);
    AffineMap map;
    if (auto load = dyn_cast<LoadOp>(op))
      map = load.getMap();
    else if (auto index = dyn_cast<IndexOp>(op))
      map = index.getMap();
    else
      continue;
    map.walkExprs([&](AffineExpr expr) {
      if (auto dim = dyn_cast<AffineDimExpr>(expr))
        used.set(dim.getPosition());
    });
  }
  return used;
}

bool monograph::isStraightLine(StageOp stage) {
  return llvm::none_of(stage.getBlock(), [](Operation &op) {
    return op.getNumRegions() != 0 || isa<CheckOp>(op);
  });
}

std::optional<unsigned> monograph::findDistinguishedDim(Value index,
                                                        StageOp stage) {
  llvm::SmallBitVector used = getUsedDims(index, stage);
  auto op = index.getDefiningOp<IndexOp>();
  if (!op || used.count() != 1 ||
      llvm::any_of(op.getSymbols(), [&](Value symbol) {
        return getUsedDims(symbol, stage).any();
      }))
    return std::nullopt;
  unsigned dim = used.find_first();
  LinearForm form = getLinearForm(op.getMap().getResult(0), stage.getDomain());
  if (form.getFactor(getAffineDimExpr(dim, op.getContext())) == 0 ||
      llvm::count_if(form.terms, [&](const LinearForm::Term &term) {
        return term.atom.isFunctionOfDim(dim);
      }) != 1)
    return std::nullopt;
  return dim;
}

bool monograph::hasDistinctPlaces(ScatterOp scatter) {
  SmallVector<int64_t> shape(scatter.getShape());
  for (Value index : StageOp(scatter).getYieldedValues().drop_front())
    if (std::optional<unsigned> dim = findDistinguishedDim(index, scatter))
      shape[*dim] = 1;
  return ShapedType::getNumElements(shape) <= 1;
}

/// The work of a byte that need not come from the L2 cache.
constexpr double cachedByte = 0.3;

/// Estimates the work of `op` at one of a stage's `numPoints` points.
static double estimatePointWork(Operation &op, int64_t numPoints,
                                bool isOnChip) {
  constexpr double instruction = 0.4, transcendental = 12 * instruction;
  constexpr int64_t cachedReuse = 16, unknownTrips = 16;

  if (auto load = dyn_cast<LoadOp>(op)) {
    int64_t size = getNumElements(load.getTensor());
    if (size == 1)
      return 0;
    return getByteSize(load.getType()) *
           (isOnChip || size <= numPoints / cachedReuse ? cachedByte : 1);
  }
  if (op.getNumRegions() != 0) {
    double work = instruction;
    for (Region &region : op.getRegions())
      for (Operation &nested : region.getOps())
        work += estimatePointWork(nested, numPoints, isOnChip);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      if (std::optional<APInt> trips = loop.getStaticTripCount())
        return work * trips->roundToDouble();
    return isa<scf::IfOp>(op) ? work : work * unknownTrips;
  }
  if (isa<arith::ConstantOp, arith::IndexCastOp, YieldOp>(op))
    return 0;
  bool isSlow = isa<math::MathDialect>(op.getDialect()) ||
                isa<arith::DivFOp, arith::DivSIOp, arith::RemSIOp>(op);
  return isSlow ? transcendental : instruction;
}

double monograph::estimateWork(StageOp stage, bool isOnChip) {
  int64_t numPoints = getNumPoints(stage);
  double pointWork = 0, outputBytes = 0;
  for (Operation &op : stage.getBlock())
    pointWork += estimatePointWork(op, numPoints, isOnChip);
  for (Value result : stage->getResults())
    outputBytes += getByteSize(getElementTypeOrSelf(result));
  return std::max(pointWork, 1.0) * numPoints +
         outputBytes * getNumOutputs(stage) * (isOnChip ? cachedByte : 1);
}

double monograph::estimateWork(KernelOp kernel) {
  double work = 0;
  for (StageOp stage : kernel.getOps<StageOp>())
    work += estimateWork(stage);
  return work;
}

Value monograph::lookThroughFloatCasts(Value value) {
  // A rounding to 8 bits is there for its own sake.
  while (
      isa_and_present<arith::ExtFOp, arith::TruncFOp>(value.getDefiningOp()) &&
      !isFloat8(value.getType()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

std::optional<double> monograph::getConstantFloat(Value value) {
  FloatAttr constant;
  if (!matchPattern(lookThroughFloatCasts(value), m_Constant(&constant)))
    return std::nullopt;
  return constant.getValueAsDouble();
}

TypedAttr monograph::getIdentity(Combiner combiner, Type type) {
  if (auto real = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &semantics = real.getFloatSemantics();
    switch (combiner) {
    case Combiner::Add:
    case Combiner::Mul:
      return FloatAttr::get(type, combiner == Combiner::Mul ? 1.0 : 0.0);
    case Combiner::Max:
    case Combiner::Min:
      return FloatAttr::get(
          type,
          APFloat::semanticsHasInf(semantics)
              ? APFloat::getInf(semantics, combiner == Combiner::Max)
              : APFloat::getLargest(semantics, combiner == Combiner::Max));
    default:
      return FloatAttr::get(type, APFloat::getQNaN(semantics));
    }
  }
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  switch (combiner) {
  case Combiner::Mul:
    return IntegerAttr::get(type, APInt(width, 1));
  case Combiner::Max:
    return IntegerAttr::get(type, APInt::getSignedMinValue(width));
  case Combiner::Min:
    return IntegerAttr::get(type, APInt::getSignedMaxValue(width));
  case Combiner::UMin:
  case Combiner::And:
    return IntegerAttr::get(type, APInt::getAllOnes(width));
  default:
    return IntegerAttr::get(type, APInt::getZero(width));
  }
}
