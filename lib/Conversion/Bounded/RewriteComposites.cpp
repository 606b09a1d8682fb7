//===- RewriteComposites.cpp - Whole ops on varying tensors ---------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each op is applied to its operands' whole capacity, with the dead elements
// set to whatever leaves its live results unchanged.
//
//===----------------------------------------------------------------------===//

#include "Rewriter.h"

#include "monograph/Analysis/Stages.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

void Rewriter::copy(Operation *op, ValueRange operands, const Layout &layout) {
  Operation *made = builder.clone(*op);
  made->setOperands(operands);
  for (auto [original, result] :
       llvm::zip_equal(op->getResults(), made->getResults())) {
    result.setType(layout.getType(getElementTypeOrSelf(result)));
    define(original, {result, layout});
  }
}

void Rewriter::rewrite(ArgReduceOp op) {
  Stored input = lookUp(op.getInput());
  unsigned dim = op.getDim();
  Layout layout = input.layout.unpack(dim);
  Extent &along = layout.extents[dim];
  along.capacity = std::max<int64_t>(along.capacity, 1);
  TypedAttr never =
      getIdentity(op.getCombiner(), getElementTypeOrSelf(input.tensor));
  copy(op, pad(input, layout, dim, never), layout.drop(dim));
}

/// Returns an element that the sort puts behind every other, or among equals.
static TypedAttr getLast(SortOp op) {
  Type type = getElementTypeOrSelf(op.getInput());
  if (op.getDescending())
    return getIdentity(op.getIsUnsigned() ? Combiner::UMax : Combiner::Max,
                       type);
  if (isa<FloatType>(type))
    return getIdentity(Combiner::MinNum, type);
  return getIdentity(op.getIsUnsigned() ? Combiner::UMin : Combiner::Min, type);
}

void Rewriter::rewrite(SortOp op) {
  Stored input = lookUp(op.getInput());
  unsigned dim = op.getDim();
  Layout layout = input.layout.unpack(dim), result = layout;
  if (int64_t count = getShape(op.getValues())[dim];
      ShapedType::isStatic(count)) {
    result.extents[dim] = {count, count, /*isFull=*/true};
    layout.extents[dim].capacity =
        std::max(layout.extents[dim].capacity, count);
  }
  copy(op, pad(input, layout, dim, getLast(op)), result);
}

/// The dead elements come last, so no live one includes them.
void Rewriter::rewrite(ScanOp op) {
  Stored input = lookUp(op.getInput());
  Layout layout = input.layout.unpack(op.getDim());
  copy(op, pad(input, layout), layout);
}

void Rewriter::rewrite(ConvolutionOp op) {
  Stored input = lookUp(op.getInput()), filter = lookUp(op.getFilter());
  Layout result = {getLayout(getShape(op), op.getSizes()).extents},
         data = {input.layout.extents}, weights = {filter.layout.extents};
  unsigned rank = result.extents.size(),
           channels = op.getChannelsLast() ? rank - 1 : 1;
  unsigned summed = op.getTransposed() ? 0 : channels;
  data.extents[0] = result.extents[0];
  if (op.getGroups() == 1) {
    data.extents[channels] = weights.extents[summed];
    weights.extents[channels - summed] = result.extents[channels];
  }
  TypedAttr zero = builder.getZeroAttr(getElementTypeOrSelf(input.tensor));
  Value padded = pad(input, data, llvm::to_vector(llvm::seq(1U, rank)), zero);
  copy(op, {padded, pad(filter, weights, summed, zero)}, result);
}

Value Rewriter::buildMask(AttentionOp op, const Layout &scores,
                          bool hidesDeadKeys) {
  constexpr unsigned keyDim = 3;
  Value mask = op.getMask();
  hidesDeadKeys &= !scores.extents[keyDim].isFull;
  if (!mask && !hidesDeadKeys)
    return {};
  Layout layout = scores;
  auto isBroadcast = [&](unsigned dim) {
    return !mask || getShape(mask)[dim] == 1;
  };
  for (auto [dim, extent] : llvm::enumerate(layout.extents))
    if (isBroadcast(dim) && (dim != keyDim || !hidesDeadKeys))
      extent = {1, 1, /*isFull=*/true};

  BoundedStage stage = startStage(layout);
  Value isLive = hidesDeadKeys ? stage.isLive(keyDim)
                               : stage.constant(builder.getBoolAttr(true));
  if (!mask)
    return stage.buildMap(isLive).getResult(0);
  BoundedStage::Place place(stage.getPoint());
  if (isBroadcast(keyDim))
    place[keyDim] = builder.getAffineConstantExpr(0);
  Value element = stage.compute(mask, place);
  Type type = element.getType();
  return stage
      .buildMap(type.isInteger()
                    ? stage.create<arith::AndIOp>(element, isLive)
                    : stage.create<arith::SelectOp>(
                          isLive, element, stage.real(type, -INFINITY)))
      .getResult(0);
}

void Rewriter::rewrite(AttentionOp op) {
  enum : unsigned { Batch, Head, Position, Feature };
  Stored query = lookUp(op.getQuery()), key = lookUp(op.getKey()),
         value = lookUp(op.getValue());
  ArrayRef<Extent> q = query.layout.extents, k = key.layout.extents;
  bool headsVary = ShapedType::isDynamicShape(
      {getShape(op)[Head], getShape(op.getKey())[Head]});
  Layout queries = {query.layout.extents},
         keys = {{q[Batch], (headsVary ? q : k)[Head], k[Position],
                  q[Feature]}},
         values = keys, scores = queries, result = queries;
  scores.extents[Feature] = k[Position];
  values.extents[Feature] = result.extents[Feature] =
      value.layout.extents[Feature];

  if (staysPacked(op, analysis, packing)) {
    queries.pair = keys.pair = values.pair = result.pair = {
        Batch, Position,
        getCapacity(q[Batch].size * q[Position].size, analysis.getAssumed())};
    auto wrap = [&](const Extent &extent) {
      StageBuilder stage(builder, location, {});
      return stage.buildMap(extent.value).getResult(0);
    };
    SmallVector<Value> operands = {pad(query, queries), pad(key, keys),
                                   pad(value, values), wrap(q[Batch]),
                                   wrap(q[Position])};
    auto packed = PackedAttentionOp::create(
        builder, location, result.getType(op.getType().getElementType()),
        operands[0], operands[1], operands[2], operands[3], operands[4],
        buildMask(op, scores, /*hidesDeadKeys=*/false),
        ArrayRef{q[Batch].capacity, q[Position].capacity}, op.getScale(),
        op.getCausal());
    return define(op, {packed, result});
  }

  // A hidden key still meets a weight of 0, which a NaN would survive.
  TypedAttr zero = builder.getZeroAttr(op.getType().getElementType());
  SmallVector<Value> operands = {pad(query, queries, Feature, zero),
                                 pad(key, keys, {Position, Feature}, zero),
                                 pad(value, values, Position, zero)};
  bool areDeadKeysAhead =
      op.getCausal() && q[Position].size == k[Position].size;
  if (Value mask = buildMask(op, scores, !areDeadKeysAhead))
    operands.push_back(mask);
  copy(op, operands, result);
}

void Rewriter::rewrite(RandomCategoricalOp op) {
  Stored weights = lookUp(op.getWeights());
  unsigned dim = op.getType().getRank();
  Layout layout = weights.layout.unpack(dim);
  Extent &along = layout.extents[dim];
  along.capacity = std::max<int64_t>(along.capacity, 1);
  Type type = getElementTypeOrSelf(weights.tensor);
  // A dead row must not fault.
  weights = {pad(weights, layout, dim, builder.getZeroAttr(type)), layout};
  copy(op,
       pad(weights, layout, llvm::to_vector(llvm::seq(dim)),
           builder.getOneAttr(type)),
       layout.drop(dim));
}

/// An element's position decides its number, as it does in a static shape.
void Rewriter::rewriteDraw(Operation *op, ValueRange sizes) {
  Value result = op->getResult(0);
  Layout layout = getLayout(getShape(result), sizes);
  Operation *draw = builder.clone(*op, replacements.mapping);
  draw->eraseOperands(op->getNumOperands() - sizes.size(), sizes.size());
  draw->getResult(0).setType(layout.getType(getElementTypeOrSelf(result)));
  define(result, readDensely(draw->getResult(0), layout));
}
