//===- SizeAnalysis.cpp - The sizes of tensors ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One walk gives each size as a polynomial, so that equal sizes are seen to be
// equal. A second finds their ranges, with the help of the program's checks.
//
//===----------------------------------------------------------------------===//

#include "SizeAnalysis.h"

#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

constexpr Interval natural = {0, INFINITY};

static bool isOneInteger(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return (!tensor || tensor.getRank() == 0) &&
         getElementTypeOrSelf(value).isIntOrIndex();
}

/// Returns the body of a map of one point, which counts as part of its block.
static Block *getScalarBody(Operation &op) {
  auto map = dyn_cast<MapOp>(op);
  return map && map.getShape().empty() ? map.getBody() : nullptr;
}

static SmallVector<Value> getYielded(OpResult result) {
  return llvm::map_to_vector(result.getOwner()->getRegions(), [&](Region &arm) {
    return arm.front().back().getOperand(result.getResultNumber());
  });
}

SizeAnalysis::SizeAnalysis(func::FuncOp function, SizeContext context,
                           ArrayRef<Sizes> arguments)
    : proved(std::move(context)) {
  for (auto [argument, sizes] :
       llvm::zip_equal(function.getArguments(), arguments)) {
    defineUnknown(argument, /*depth=*/0);
    if (isVarying(argument))
      extents[argument] = sizes;
  }
  visit(function.front(), /*depth=*/0);
  assumed = proved;
  narrowIn(function.front(), /*depth=*/0);
}

Sizes SizeAnalysis::getExtents(Value tensor) const {
  return isVarying(tensor) ? extents.at(tensor) : resolve(getShape(tensor), {});
}

Sizes SizeAnalysis::getDomain(StageOp stage) const {
  return resolve(stage.getDomain(), stage.getSizes());
}

std::optional<Size> SizeAnalysis::getValue(Value value) const {
  auto found = values.find(value);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

SmallVector<CheckOp> SizeAnalysis::getChecks(Block &block) {
  SmallVector<CheckOp> checks;
  for (Operation &op : block) {
    if (auto check = dyn_cast<CheckOp>(op))
      checks.push_back(check);
    else if (Block *body = getScalarBody(op))
      llvm::append_range(checks, body->getOps<CheckOp>());
  }
  return checks;
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

Sizes SizeAnalysis::resolve(ArrayRef<int64_t> shape, ValueRange sizes) const {
  Sizes resolved;
  auto next = sizes.begin();
  for (int64_t extent : shape)
    resolved.push_back(ShapedType::isDynamic(extent) ? values.at(*next++)
                                                     : extent);
  return resolved;
}

void SizeAnalysis::defineUnknown(Value value, unsigned depth) {
  if (isOneInteger(value))
    values[value] = proved.createUnknown(
        depth, getRangeOfType(getElementTypeOrSelf(value)));
}

void SizeAnalysis::visitScalar(Operation *op, unsigned depth) {
  for (Value result : op->getResults())
    values.erase(result);
  if (op->getNumResults() != 1 || !isOneInteger(op->getResult(0)))
    return;
  std::optional<Size> size;
  if (APInt number; matchPattern(op, m_ConstantInt(&number))) {
    size = number.getBitWidth() == 1 ? number.isOne() : number.getSExtValue();
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    size = getExtents(dim.getSource())[*dim.getConstantIndex()];
  } else if (isa<LoadOp, tensor::ExtractOp, tensor::FromElementsOp, ReshapeOp>(
                 op)) {
    size = getValue(op->getOperand(0));
  } else if (isa<arith::ArithDialect>(op->getDialect())) {
    SmallVector<Size> operands;
    for (Value operand : op->getOperands())
      if (std::optional<Size> known = getValue(operand))
        operands.push_back(*known);
    if (operands.size() == op->getNumOperands())
      size = evaluateArithmetic(op, operands, proved);
    if (!size && operands.size() == op->getNumOperands())
      size = proved.createUnknown(depth, inferRange(op, operands, proved));
  }
  if (size)
    values[op->getResult(0)] = *size;
  else
    defineUnknown(op->getResult(0), depth);
}

Sizes SizeAnalysis::inferExtents(Operation *op) const {
  ArrayRef<int64_t> shape = getShape(op->getResult(0));
  auto without = [&](Value tensor, size_t dim) {
    Sizes sizes = getExtents(tensor);
    sizes.erase(sizes.begin() + dim);
    return sizes;
  };
  Sizes sizes = llvm::TypeSwitch<Operation *, Sizes>(op)
                    .Case([&](ScatterOp scatter) {
                      return getExtents(scatter.getDestination());
                    })
                    .Case<MapOp, ReduceOp, ReshapeOp, ConvolutionOp, RandomOp,
                          RandomIntegerOp>([&](auto sized) {
                      return resolve(shape, sized.getSizes());
                    })
                    .Case([&](ArgReduceOp reduce) {
                      return without(reduce.getInput(), reduce.getDim());
                    })
                    .Case([&](RandomCategoricalOp draw) {
                      return without(draw.getWeights(), shape.size());
                    })
                    .Case([&](AttentionOp attention) {
                      Sizes query = getExtents(attention.getQuery());
                      query.back() = getExtents(attention.getValue()).back();
                      return query;
                    })
                    .Case<SortOp, ScanOp>([&](auto along) {
                      return getExtents(along.getInput());
                    });
  for (auto [size, extent] : llvm::zip_equal(sizes, shape))
    if (ShapedType::isStatic(extent))
      size = extent;
  return sizes;
}

void SizeAnalysis::visitBranch(Operation *op, unsigned depth) {
  for (Region &arm : op->getRegions())
    if (!arm.empty())
      visit(arm.front(), depth + 1);
  for (OpResult result : op->getResults()) {
    SmallVector<Value> yielded = getYielded(result);
    auto merge = [&](auto getSize, Interval range) {
      auto sizes = llvm::map_to_vector(yielded, getSize);
      return llvm::all_equal(sizes) && proved.getDepth(sizes[0]) <= depth
                 ? sizes[0]
                 : proved.createUnknown(depth, range);
    };
    if (isOneInteger(result)) {
      Size size = merge([&](Value value) { return values.at(value); },
                        getRangeOfType(getElementTypeOrSelf(result)));
      values[result] = size;
    } else if (isVarying(result)) {
      Sizes sizes;
      for (size_t dim : llvm::seq(getShape(result).size()))
        sizes.push_back(merge(
            [&](Value value) { return getExtents(value)[dim]; }, natural));
      extents[result] = sizes;
    }
  }
}

/// An extent is taken to keep its initial size until the body shows otherwise.
void SizeAnalysis::visitLoop(WhileOp loop, unsigned depth) {
  Block::BlockArgListType carries = loop.getBody()->getArguments();
  auto define = [&](ValueRange defined, unsigned at) {
    for (auto [value, carry, init] :
         llvm::zip_equal(defined, carries, loop.getInits())) {
      defineUnknown(value, at);
      if (!isVarying(value))
        continue;
      Sizes sizes = getExtents(init);
      for (auto [dim, size] : llvm::enumerate(sizes))
        if (changing.contains({carry, dim}))
          size = proved.createUnknown(at, natural);
      extents[value] = sizes;
    }
  };
  for (bool isSettled = false; !isSettled;) {
    define(carries, depth + 1);
    visit(*loop.getBody(), depth + 1);
    isSettled = true;
    for (auto [carry, next] : llvm::zip_equal(carries, loop.getNextCarries())) {
      if (!isVarying(carry))
        continue;
      for (auto [dim, before, after] :
           llvm::enumerate(getExtents(carry), getExtents(next)))
        if (before != after && changing.insert({carry, dim}).second)
          isSettled = false;
    }
  }
  define(loop.getResults(), depth);
}

void SizeAnalysis::visit(Block &block, unsigned depth) {
  for (Operation &op : block) {
    if (auto loop = dyn_cast<WhileOp>(op)) {
      visitLoop(loop, depth);
      continue;
    }
    if (isBranchOrLoop(&op)) {
      visitBranch(&op, depth);
      continue;
    }
    visitScalar(&op, depth);
    if (Block *body = getScalarBody(op)) {
      for (Operation &nested : *body)
        visitScalar(&nested, depth);
      for (auto [result, yielded] :
           llvm::zip_equal(op.getResults(), body->back().getOperands()))
        if (std::optional<Size> size = getValue(yielded))
          values[result] = *size;
    }
    for (Value result : op.getResults()) {
      if (isVarying(result)) {
        Sizes sizes = inferExtents(&op);
        extents[result] = std::move(sizes);
      } else if (!values.contains(result)) {
        defineUnknown(result, depth);
      }
    }
  }
}

//===----------------------------------------------------------------------===//
// Ranges
//===----------------------------------------------------------------------===//

void SizeAnalysis::narrowBranch(Operation *op, unsigned depth) {
  for (Region &arm : op->getRegions())
    if (!arm.empty())
      narrowIn(arm.front(), depth + 1);
  auto getSizes = [&](Value value) {
    if (isOneInteger(value))
      return Sizes{values.at(value)};
    return isVarying(value) ? getExtents(value) : Sizes();
  };
  for (OpResult result : op->getResults()) {
    for (auto [number, size] : llvm::enumerate(getSizes(result))) {
      Interval range = {INFINITY, -INFINITY};
      for (Value yielded : getYielded(result))
        range = range.unite(getRange(getSizes(yielded)[number]));
      assumed.narrow(size, range);
    }
  }
}

/// An extent is taken to stay within its initial bound, or else within that of
/// the first trip. If it may not, only a check or a minimum can bound it.
void SizeAnalysis::narrowLoop(WhileOp loop, unsigned depth) {
  struct Extent {
    Size init, carried, next, result;
    double bound;
    bool hasGrown = false;
  };
  SmallVector<Extent> changes;
  for (auto [init, carry, next, result] :
       llvm::zip_equal(loop.getInits(), loop.getBody()->getArguments(),
                       loop.getNextCarries(), loop.getResults()))
    for (size_t dim : llvm::seq(isVarying(carry) ? getShape(carry).size() : 0))
      if (changing.contains({carry, dim}))
        changes.push_back({getExtents(init)[dim], getExtents(carry)[dim],
                           getExtents(next)[dim], getExtents(result)[dim],
                           getRange(getExtents(init)[dim]).max});
  auto narrowBody = [&] {
    for (const Extent &extent : changes)
      assumed.narrow(extent.carried, {0, extent.bound});
    narrowIn(*loop.getBody(), depth + 1);
  };
  if (changes.empty())
    return narrowBody();

  SizeContext before = assumed;
  for (bool grows = true; std::exchange(grows, false);) {
    assumed = before;
    narrowBody();
    for (Extent &extent : changes) {
      if (double most = getRange(extent.next).max; most > extent.bound) {
        extent.bound = std::exchange(extent.hasGrown, true) ? INFINITY : most;
        grows = true;
      }
    }
  }
  for (Extent &extent : changes) {
    extent.bound = getRange(extent.init).unite(getRange(extent.next)).max;
    assumed.narrow(extent.result, {0, extent.bound});
  }
  narrowBody();
}

void SizeAnalysis::narrowIn(Block &block, unsigned depth) {
  auto assumeChecks = [&] {
    for (CheckOp check : getChecks(block))
      if (std::optional<Size> condition = getValue(check.getCondition()))
        assumed.assume(*condition, depth);
  };
  // A check may bound what goes into a loop, or compare with what comes out.
  assumeChecks();
  for (Operation &op : block) {
    if (auto loop = dyn_cast<WhileOp>(op))
      narrowLoop(loop, depth);
    else if (isBranchOrLoop(&op))
      narrowBranch(&op, depth);
  }
  assumeChecks();
}
