//===- Rewriter.cpp - Copies a body with static capacities ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rewriter.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

Value HostSizes::load(OpBuilder &builder, Attribute size) {
  sizes.insert(size);
  Value place = arith::ConstantIndexOp::create(
      builder, argument.getLoc(), llvm::find(sizes, size) - sizes.begin());
  return tensor::ExtractOp::create(builder, argument.getLoc(), argument, place);
}

//===----------------------------------------------------------------------===//
// Layouts
//===----------------------------------------------------------------------===//

Value Rewriter::getSize(const Extent &extent) {
  if (extent.value)
    return extent.value;
  return arith::ConstantIndexOp::create(builder, location, extent.capacity);
}

Layout Rewriter::getLayout(ArrayRef<Size> sizes, size_t numReduced) {
  const SizeContext &context = analysis.getAssumed();
  Layout layout = Layout::get(sizes, context, packing, numReduced);
  for (Extent &extent : layout.extents) {
    if (extent.size.getConstant() || !context.isKnownToHost(extent.size))
      continue;
    Value &value = hostValues[extent.size];
    if (!value) {
      auto first = OpBuilder::atBlockBegin(entry);
      Value narrow = hostSizes.load(
          first, context.getAttribute(extent.size, builder.getContext()));
      value = arith::IndexCastOp::create(first, narrow.getLoc(),
                                         first.getIndexType(), narrow);
    }
    extent.value = value;
  }
  return layout;
}

Layout Rewriter::getLayout(ArrayRef<int64_t> shape, ValueRange sizes,
                           size_t numReduced) {
  Layout layout = getLayout(analysis.resolve(shape, sizes), numReduced);
  for (auto [extent, mixed] :
       llvm::zip_equal(layout.extents, getMixedValues(shape, sizes, builder)))
    if (!extent.value && !extent.size.getConstant())
      extent.value = replacements.mapping.lookup(cast<Value>(mixed));
  return layout;
}

void Rewriter::define(Value original, Stored stored) {
  if (isVarying(original))
    replacements.varying[original] = std::move(stored);
  else
    replacements.mapping.map(original, stored.tensor);
}

Value Rewriter::pad(const Stored &from, const Layout &to,
                    ArrayRef<unsigned> dims, TypedAttr filler) {
  if (from.layout.isStoredLike(to) &&
      llvm::all_of(dims, [&](unsigned dim) { return to.extents[dim].isFull; }))
    return from.tensor;
  BoundedStage stage = startStage(to);
  Value element = stage.read(from, stage.getPoint());
  if (!dims.empty())
    element = stage.create<arith::SelectOp>(stage.isLive(dims), element,
                                            stage.constant(filler));
  return stage.buildMap(element).getResult(0);
}

Stored Rewriter::reshape(const Stored &from, Layout to) {
  BoundedStage stage = startStage(to);
  Value element = stage.read(
      from, stage.reshape(stage.getPoint(), to.extents, from.layout.extents));
  return {stage.buildMap(element).getResult(0), std::move(to)};
}

/// Nothing asks for the value of its one extent.
static Layout getDenseLayout(const Layout &layout, int64_t capacity) {
  Size count = 1;
  for (const Extent &extent : layout.extents)
    count = count * extent.size;
  return {{{count, capacity, /*isFull=*/false}}};
}

Stored Rewriter::readDensely(Value dense, Layout layout) {
  Stored flat = {createReshape(builder, location, dense, getNumElements(dense)),
                 getDenseLayout(layout, getNumElements(dense))};
  return reshape(flat, std::move(layout));
}

void Rewriter::mapArgument(Value argument, Value dense) {
  location = argument.getLoc();
  if (!isVarying(argument))
    return replacements.mapping.map(argument, dense);
  define(argument,
         readDensely(dense, getLayout(analysis.getExtents(argument))));
}

Value Rewriter::getStatic(Value value, Type type) {
  if (!isVarying(value))
    return replacements.mapping.lookup(value);
  Layout exact = getLayout(cast<ShapedType>(type).getShape(), ValueRange());
  return pad(lookUp(value), exact);
}

Value Rewriter::writeDensely(Value tensor, Value destination) {
  location = tensor.getLoc();
  Stored stored = lookUp(tensor);
  int64_t room = getNumElements(destination),
          capacity = std::min(getNumElements(stored.tensor), room);
  Value dense = reshape(stored, getDenseLayout(stored.layout, capacity)).tensor;
  if (capacity == room)
    return dense;
  StageBuilder stage(builder, location, capacity);
  Value element = stage.load(dense, stage.getDims());
  return stage.buildScatter(destination, element,
                            stage.index(stage.getDims()[0]));
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

void Rewriter::rewrite(MapOp op) {
  Layout layout = getLayout(op.getShape(), op.getSizes());
  BoundedStage stage = startStage(layout);
  MapOp map = stage.buildMap(stage.evaluateIfLive(op));
  for (auto [original, result] :
       llvm::zip_equal(op.getResults(), map.getResults()))
    define(original, {result, layout});
}

/// Returns a term of a sum, or 0 if it is dead. A product stays a product of
/// the factors that it had, so that a library can take it.
static Value keepIfLive(StageBuilder &stage, Value live, Value term,
                        Combiner combiner) {
  auto select = [&](Value value) {
    return stage.create<arith::SelectOp>(
        live, value, stage.constant(getIdentity(combiner, value.getType())));
  };
  auto selectFactor = [&](Value factor) {
    Value narrow = lookThroughWidening(factor);
    if (narrow == factor || isFloat8(narrow.getType()))
      return select(factor);
    return isa<FloatType>(factor.getType())
               ? stage.create<arith::ExtFOp>(factor.getType(), select(narrow))
               : stage.create<arith::ExtSIOp>(factor.getType(), select(narrow));
  };
  Operation *product = term.getDefiningOp();
  if (combiner != Combiner::Add ||
      !isa_and_present<arith::MulFOp, arith::MulIOp>(product))
    return select(term);
  Value lhs = selectFactor(product->getOperand(0)),
        rhs = selectFactor(product->getOperand(1));
  return isa<arith::MulFOp>(product) ? stage.create<arith::MulFOp>(lhs, rhs)
                                     : stage.create<arith::MulIOp>(lhs, rhs);
}

void Rewriter::rewrite(ReduceOp op) {
  size_t numReduced = op.getExtents().size(), rank = op.getType().getRank();
  Layout layout = getLayout(op.getDomain(), op.getSizes(), numReduced);
  BoundedStage stage = startStage(layout);
  Value term = stage.evaluateIfLive(op).front();
  if (Value live = stage.isLiveFrom(rank); !matchPattern(live, m_One()))
    term = keepIfLive(stage, live, term, op.getCombiner());
  ReduceOp result = stage.buildReduce(op.getCombiner(), numReduced, term);
  result->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  if (layout.pair && layout.pair->inner >= rank)
    layout.pair.reset();
  layout.extents.truncate(rank);
  define(op, {result, layout});
}

void Rewriter::rewrite(ScatterOp op) {
  Stored destination = lookUp(op.getDestination());
  BoundedStage stage = startStage(getLayout(op.getShape(), op.getSizes()));
  SmallVector<Value> yielded = stage.evaluateIfLive(op);
  auto wanted =
      llvm::map_to_vector(llvm::drop_begin(yielded),
                          [&](Value index) { return stage.asIndex(index); });
  Value isWritten = stage.isLiveFrom(0);
  // An index past one of a packed pair would land on another's element.
  if (const auto &pair = destination.layout.pair)
    for (unsigned dim : {pair->outer, pair->inner})
      isWritten = stage.create<arith::AndIOp>(
          isWritten, stage.create<arith::CmpIOp>(
                         arith::CmpIPredicate::ult, stage.index(wanted[dim]),
                         stage.getSize(destination.layout.extents[dim])));

  // A skipped write needs an index that can be out of range.
  SmallVector<int64_t> shape = destination.layout.getShape();
  BoundedStage::Place located = stage.locate(destination.layout, wanted);
  if (located.empty())
    located = {builder.getAffineConstantExpr(0)};
  auto place = llvm::map_to_vector(
      located, [&](AffineExpr index) { return stage.index(index); });
  place[0] = stage.create<arith::SelectOp>(
      isWritten, place[0], stage.integer(builder.getIndexType(), -1));
  Value whole = shape.empty()
                    ? createReshape(builder, location, destination.tensor, 1)
                    : destination.tensor;
  ScatterOp scatter =
      stage.buildScatter(whole, yielded.front(), place, op.getAccumulate());
  scatter.setCombiner(op.getCombiner());
  define(op, {createReshape(builder, location, scatter, shape),
              destination.layout});
}

void Rewriter::rewrite(ReshapeOp op) {
  define(op, reshape(lookUp(op.getSource()),
                     getLayout(getShape(op), op.getSizes())));
}

static bool touchesVaryingShape(Operation *root) {
  return holdsVaryingShapes(root) ||
         root->walk([](Operation *op) {
               return llvm::any_of(op->getOperands(), isVarying)
                          ? WalkResult::interrupt()
                          : WalkResult::advance();
             })
             .wasInterrupted();
}

void Rewriter::rewrite(Operation *op) {
  if (auto check = dyn_cast<CheckOp>(op);
      check && analysis.getValue(check.getCondition()) == 1)
    return;
  if (!touchesVaryingShape(op)) {
    builder.clone(*op, replacements.mapping);
    return;
  }
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](tensor::DimOp dim) {
        replacements.mapping.map(
            dim, getSize(dim.getSource(), *dim.getConstantIndex()));
      })
      .Case<CondOp, SwitchOp>([&](auto branch) { rewriteBranch(branch); })
      .Case<RandomOp, RandomIntegerOp>(
          [&](auto draw) { rewriteDraw(draw, draw.getSizes()); })
      .Case<MapOp, ReduceOp, ScatterOp, ReshapeOp, WhileOp, ArgReduceOp, SortOp,
            ScanOp, ConvolutionOp, AttentionOp, RandomCategoricalOp>(
          [&](auto known) { rewrite(known); })
      .DefaultUnreachable("no other op is left with a varying shape");
}

void Rewriter::rewrite(Block &block) {
  Block *copy = builder.getInsertionBlock();
  for (Operation &op : block.without_terminator()) {
    location = op.getLoc();
    Operation *last = copy->empty() ? nullptr : &copy->back();
    rewrite(&op);
    for (Operation &made : llvm::reverse(*copy)) {
      if (&made == last)
        break;
      inheritPool(&made, getPool(&op));
    }
  }
}
