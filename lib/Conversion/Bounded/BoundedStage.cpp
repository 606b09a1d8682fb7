//===- BoundedStage.cpp - Builds a stage over a capacity ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BoundedStage.h"

#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

Stored Replacements::lookUp(Value tensor) const {
  if (isVarying(tensor))
    return varying.at(tensor);
  Stored stored = {mapping.lookup(tensor), {}};
  for (int64_t extent : getShape(tensor))
    stored.layout.extents.push_back({extent, extent, /*isFull=*/true});
  return stored;
}

BoundedStage::BoundedStage(OpBuilder &outer, Location location, Layout domain,
                           Replacements &replacements)
    : StageBuilder(outer, location, domain.getShape()),
      layout(std::move(domain)), replacements(replacements), point(getDims()) {
  if (const auto &pair = layout.pair)
    std::tie(point[pair->outer], point[pair->inner]) =
        split(point[pair->inner], layout.extents[pair->inner]);
}

Value BoundedStage::getSize(const Extent &extent) {
  return extent.value ? extent.value
                      : integer(getBuilder().getIndexType(), extent.capacity);
}

Value BoundedStage::isLive(ArrayRef<unsigned> dims) {
  Value all = constant(getBuilder().getBoolAttr(true));
  for (unsigned dim : dims) {
    const Extent &extent = layout.extents[dim];
    Value size = getSize(extent);
    if (const auto &pair = layout.pair; pair && pair->contains(dim)) {
      Value count = getSize(layout.extents[pair->outer]);
      size = create<arith::MulIOp>(count, getSize(layout.extents[pair->inner]));
      dim = pair->inner;
    } else if (extent.isFull) {
      continue;
    }
    all = create<arith::AndIOp>(
        all, create<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                   index(getDims()[dim]), size));
  }
  return all;
}

Value BoundedStage::isLiveFrom(unsigned firstDim) {
  return isLive(llvm::to_vector(llvm::seq<unsigned>(firstDim, point.size())));
}

//===----------------------------------------------------------------------===//
// Places
//===----------------------------------------------------------------------===//

AffineExpr BoundedStage::combine(Indices indices, const Extent &inner) {
  indices = {simplifyIndex(indices.first, getDomain()),
             simplifyIndex(indices.second, getDomain())};
  if (!inner.value || indices.first == 0)
    return indices.first * inner.capacity + indices.second;
  for (const Division &division : divisions)
    if (division.indices == indices && division.innerSize == inner.size)
      return division.position;
  return asIndex(create<arith::MulIOp>(index(indices.first), inner.value)) +
         indices.second;
}

BoundedStage::Indices BoundedStage::split(AffineExpr position,
                                          const Extent &inner) {
  position = simplifyIndex(position, getDomain());
  if (!inner.value) {
    int64_t divisor = std::max<int64_t>(inner.capacity, 1);
    return {position.floorDiv(divisor), position % divisor};
  }
  for (const Division &division : divisions)
    if (division.position == position && division.innerSize == inner.size)
      return division.indices;

  // A GPU divides several times faster in 32 bits.
  Value dividend = index(position), divisor = inner.value;
  if (getIndexRange(position, getDomain()).isWithin(INT32_MAX))
    for (Value *operand : {&dividend, &divisor})
      *operand =
          create<arith::IndexCastOp>(getBuilder().getI32Type(), *operand);
  divisor = create<arith::MaxSIOp>(divisor, integer(divisor.getType(), 1));
  AffineExpr quotient = asIndex(create<arith::DivUIOp>(dividend, divisor));
  Indices indices = {quotient,
                     asIndex(create<arith::RemUIOp>(dividend, divisor))};
  divisions.push_back({position, inner.size, indices});
  return indices;
}

BoundedStage::Place BoundedStage::locate(const Layout &within, Point place) {
  Place located(place);
  if (const auto &pair = within.pair) {
    located[pair->inner] = combine({place[pair->outer], place[pair->inner]},
                                   within.extents[pair->inner]);
    located[pair->outer] = getBuilder().getAffineConstantExpr(0);
  }
  return located;
}

BoundedStage::Place BoundedStage::reshape(Point place, ArrayRef<Extent> from,
                                          ArrayRef<Extent> to) {
  AffineExpr zero = getBuilder().getAffineConstantExpr(0);
  Place result(to.size(), zero);
  auto getOtherThanUnit = [](ArrayRef<Extent> extents) {
    return llvm::filter_to_vector(llvm::seq(extents.size()), [&](size_t dim) {
      return extents[dim].size != 1;
    });
  };
  auto move = [&](ArrayRef<size_t> sources, ArrayRef<size_t> targets) {
    AffineExpr position = zero;
    for (size_t dim : sources) {
      Indices indices = {position, simplifyIndex(place[dim], getDomain())};
      position = simplifyIndex(combine(indices, from[dim]), getDomain());
      divisions.push_back({position, from[dim].size, indices});
    }
    for (size_t dim : llvm::reverse(targets)) {
      result[dim] = position;
      if (dim != targets.front())
        std::tie(position, result[dim]) = split(position, to[dim]);
    }
  };
  auto multiply = [](ArrayRef<Extent> extents, ArrayRef<size_t> dims) {
    Size product = 1;
    for (size_t dim : dims)
      product = product * extents[dim].size;
    return product;
  };

  // Runs of dimensions that have as many elements move on their own.
  auto sources = getOtherThanUnit(from), targets = getOtherThanUnit(to);
  ArrayRef<size_t> sourcesLeft = sources, targetsLeft = targets;
  for (size_t taken = 1; taken < sourcesLeft.size(); ++taken) {
    Size count = multiply(from, sourcesLeft.take_front(taken));
    for (size_t given = 1; given < targetsLeft.size(); ++given) {
      if (multiply(to, targetsLeft.take_front(given)) != count)
        continue;
      move(sourcesLeft.take_front(taken), targetsLeft.take_front(given));
      sourcesLeft = sourcesLeft.drop_front(std::exchange(taken, 0));
      targetsLeft = targetsLeft.drop_front(given);
      break;
    }
  }
  move(sourcesLeft, targetsLeft);
  return result;
}

//===----------------------------------------------------------------------===//
// Original stages
//===----------------------------------------------------------------------===//

SmallVector<Value> BoundedStage::evaluateAt(StageOp stage, Point at) {
  for (Operation &op : stage.getBlock().without_terminator())
    clone(op, replacements.mapping, at);
  return llvm::map_to_vector(stage.getYieldedValues(), [&](Value value) {
    return replacements.mapping.lookup(value);
  });
}

Value BoundedStage::compute(Value tensor, Point place) {
  constexpr int mostTensors = 64;
  llvm::SaveAndRestore nesting(isComputing, true);
  Stored stored = replacements.lookUp(tensor);
  if (numComputed++ >= mostTensors)
    return read(stored, place);
  if (auto view = tensor.getDefiningOp<ReshapeOp>())
    return compute(
        view.getSource(),
        reshape(place, stored.layout.extents,
                replacements.lookUp(view.getSource()).layout.extents));
  if (auto map = tensor.getDefiningOp<MapOp>(); map && isStraightLine(map))
    return evaluateAt(map, place)[cast<OpResult>(tensor).getResultNumber()];
  return read(stored, place);
}

SmallVector<Value> BoundedStage::evaluateIfLive(StageOp stage) {
  Value live = isLiveFrom(0);
  bool holdsLoop =
      stage->walk([](LoopLikeOpInterface) { return WalkResult::interrupt(); })
          .wasInterrupted();
  if (!holdsLoop || matchPattern(live, m_One()))
    return evaluateAt(stage, point);

  OpBuilder &builder = getBuilder();
  SmallVector<Type> types(stage.getYieldedValues().getTypes());
  auto zeros = llvm::map_to_vector(
      types, [&](Type type) { return constant(builder.getZeroAttr(type)); });
  auto branch = scf::IfOp::create(builder, getLoc(), types, live,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  buildIn(branch.thenBlock(), [&] {
    scf::YieldOp::create(builder, getLoc(), evaluateAt(stage, point));
  });
  buildIn(branch.elseBlock(),
          [&] { scf::YieldOp::create(builder, getLoc(), zeros); });
  return branch.getResults();
}

void BoundedStage::clone(Operation &op, IRMapping &mapping, Point at) {
  llvm::SaveAndRestore restoreLocation(getLoc(), op.getLoc());
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return mapping.map(dim.getResult(),
                       getSize(replacements.lookUp(dim.getSource())
                                   .layout.extents[*dim.getConstantIndex()]));
  if (auto access = dyn_cast<LoadOp>(op);
      access && isVarying(access.getTensor())) {
    Place place = substitute(access.getMap(), access.getSymbols(), mapping, at);
    Value element = isComputing
                        ? compute(access.getTensor(), place)
                        : read(replacements.lookUp(access.getTensor()), place);
    return mapping.map(access.getResult(), element);
  }

  // At a dead point, a condition or a divisor is 1.
  bool divides =
      isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
          arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op);
  if (!divides && !isa<CheckOp>(op))
    return StageBuilder::clone(op, mapping, at);
  Value operand = op.getOperand(divides), plain = mapping.lookup(operand);
  if (!matchPattern(plain, m_NonZero()))
    mapping.map(operand, create<arith::SelectOp>(isLiveFrom(0), plain,
                                                 integer(plain.getType(), 1)));
  StageBuilder::clone(op, mapping, at);
  mapping.map(operand, plain);
}
