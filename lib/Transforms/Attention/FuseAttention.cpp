//===- FuseAttention.cpp - Attention as a library call --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "PackedSequences.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace monograph {
#define GEN_PASS_DEF_FUSEATTENTION
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

constexpr int64_t rowAlignment = FusedAttentionAttr::rowAlignment;
/// Generated kernels give a query's keys to one or two blocks, up to this many.
constexpr int64_t manyKeys = 512;
/// From this multiple of the least size, a dense bias costs more than a branch.
constexpr int64_t branchFactor = 128;

static double countProducts(AttentionOp op, int64_t numKeys) {
  return double(getNumElements(op.getQuery())) * double(numKeys);
}

bool monograph::suitsLibrary(AttentionOp op, const Mask &mask, int64_t numKeys,
                             int64_t minProducts) {
  constexpr int64_t mostBlocksAlongAxis = 65535, fewQueries = 4;
  Target target = getTarget(op);
  Type element = op.getType().getElementType();
  ArrayRef<int64_t> shape = getShape(op.getQuery());
  auto scale = float(op.getScale().convertToDouble());
  if (!FusedAttentionAttr::supports(target, op.getQuery().getType(),
                                    op.getType()) ||
      !std::isnormal(scale) || scale < 0 || numKeys < rowAlignment ||
      !mask.fitsIn(element) ||
      std::max(shape[BatchDim], shape[HeadDim]) > mostBlocksAlongAxis ||
      std::max(numKeys, shape[QueryDim]) > INT32_MAX)
    return false;

  double products = countProducts(op, numKeys), least = double(minProducts);
  if (shape[QueryDim] == 1)
    return products >= (numKeys > manyKeys ? least / 16 : least * 2);
  // The library splits the keys only of a single query.
  if (shape[QueryDim] <= fewQueries && numKeys >= manyKeys &&
      shape[BatchDim] * shape[HeadDim] < target.multiprocessors / 2)
    return false;
  return products > 0 && products >= least;
}

namespace {
/// An operand, as an offset and strides in a tensor.
struct Strided {
  Value tensor;
  SmallVector<int64_t, 4> layout;
};

class Fusion : Expander {
public:
  explicit Fusion(AttentionOp op)
      : Expander(op), op(op), mask(op), shape(getScoreShape(op)) {}

  /// Returns true if the bias would be one for each query and key.
  bool needsDenseBias() const;
  /// Returns true if the mask is likely to be just a band.
  bool mayBeBand() const;
  const Mask &getMask() const { return mask; }

  /// Returns the result, whatever the mask holds.
  Value buildExact();
  /// Returns the result as a branch. Its second arm is a copy of the op.
  std::pair<Value, AttentionOp> buildGuess();
  /// Returns the result of `packed`, of which the op is the padded form.
  Value buildPacked(PackedAttentionOp packed);

private:
  Strided findLayout(Value operand);
  /// Returns a layout in which all the heads of a position lie together.
  Strided findPackedLayout(Value operand);
  Strided buildBias(bool withBand);
  /// Returns the numbers of queries and of keys.
  Values buildLengths() {
    return {splat(builder.getI32IntegerAttr(int32_t(shape[QueryDim])),
                  shape[BatchDim]),
            mask.buildLengths(*this)};
  }
  Value buildCall(Mask::Band band, std::optional<Strided> bias,
                  ValueRange lengths) {
    return buildCall({findLayout(op.getQuery()), findLayout(op.getKey()),
                      findLayout(op.getValue())},
                     band, std::move(bias), lengths, /*packed=*/0);
  }
  Value buildCall(ArrayRef<Strided> operands, Mask::Band band,
                  std::optional<Strided> bias, ValueRange lengths,
                  int64_t packed);

  Value putHeadsSecond(Value result) { return transpose(result, {0, 2, 1, 3}); }

  AttentionOp op;
  Mask mask;
  SmallVector<int64_t> shape;
};
} // namespace

Strided Fusion::findLayout(Value operand) {
  ArrayRef<int64_t> extents = getShape(operand);
  StageBuilder stage(builder, op.getLoc(), extents);
  inlineMaps(stage, [](MapOp map) {
    return llvm::hasSingleElement(map.getBody()->without_terminator()) &&
           isa<LoadOp>(map.getBody()->front());
  });
  SmallVector<AffineExpr> dims = stage.getDims();
  OwningOpRef<MapOp> draft = stage.buildMap(stage.load(operand, dims));
  auto load = cast<LoadOp>(draft->getBody()->front());
  AffineExpr position = getPosition(load);
  LinearForm form = getLinearForm(position, extents);
  Strided found = {load.getTensor(), {form.constant}};
  bool isGood =
      form.getFactor(dims.back()) == 1 && form.constant % rowAlignment == 0 &&
      getIndexRange(position, extents).isWithin(getNumElements(found.tensor)) &&
      llvm::all_of(form.terms, [](const LinearForm::Term &term) {
        return isa<AffineDimExpr>(term.atom);
      });
  for (auto [dim, extent] : llvm::zip(llvm::drop_end(dims), extents)) {
    int64_t stride = found.layout.emplace_back(form.getFactor(dim));
    isGood &=
        extent == 1 || (stride >= extents.back() && stride % rowAlignment == 0);
  }
  if (isGood)
    return found;
  SmallVector<int64_t> strides = computeStrides(extents);
  return {operand, {0, strides[0], strides[1], strides[2]}};
}

Strided Fusion::buildBias(bool withBand) {
  SmallVector<int64_t> extents = mask.getShape(withBand);
  extents[KeyDim] = llvm::alignTo(extents[KeyDim], rowAlignment);
  Type element = op.getType().getElementType(), wide = builder.getF32Type();
  Strided bias;
  bias.tensor = map(extents, [&](StageBuilder &stage, Point point) {
    Value nothing = stage.real(wide, -INFINITY);
    Value value = withBand || mask.hasAddends()
                      ? mask.buildBias(stage, point)
                      : stage.create<arith::SelectOp>(
                            mask.buildIsVisible(stage, point, false),
                            stage.real(wide, 0), nothing);
    // The library scales scores, and the lowest finite number would overflow.
    if (element.isBF16() && (mask.isFinite || mask.hasAddends()))
      value = stage.create<arith::SelectOp>(
          stage.create<arith::CmpFOp>(arith::CmpFPredicate::OEQ, value,
                                      nothing),
          nothing,
          stage.create<arith::MaximumFOp>(value,
                                          stage.real(wide, farBelowScores)));
    return stage.convertFloat(value, element);
  });
  bias.layout = {0};
  for (auto [stride, extent] :
       llvm::zip(computeStrides(extents), llvm::drop_end(extents)))
    bias.layout.push_back(extent == 1 ? 0 : stride);
  return bias;
}

Value Fusion::buildCall(ArrayRef<Strided> operands, Mask::Band band,
                        std::optional<Strided> bias, ValueRange lengths,
                        int64_t packed) {
  SmallVector<Value> inputs;
  auto add = [&](const Strided &operand) {
    inputs.push_back(operand.tensor);
    return builder.getDenseI64ArrayAttr(operand.layout);
  };
  auto query = add(operands[0]), key = add(operands[1]),
       value = add(operands[2]);
  DenseI64ArrayAttr biasLayout = bias ? add(*bias) : nullptr;
  llvm::append_range(inputs, lengths);
  // The library takes a bound behind only with one ahead.
  if (band.behind != -1 && band.ahead == -1)
    band.ahead = shape[KeyDim];
  ArrayRef<int64_t> keys = getShape(op.getKey());
  int64_t valueWidth = getShape(op).back();
  auto callee = FusedAttentionAttr::get(
      op.getContext(),
      builder.getDenseI64ArrayAttr({shape[BatchDim], shape[HeadDim], keys[1],
                                    shape[QueryDim], shape[KeyDim], keys[3],
                                    valueWidth}),
      op.getScaleAttr(), query, key, value, biasLayout,
      std::min(band.behind, shape[KeyDim]), std::min(band.ahead, shape[KeyDim]),
      !lengths.empty(), packed);
  return call(callee, inputs,
              {packed ? 1 : shape[BatchDim], packed ? packed : shape[QueryDim],
               shape[HeadDim], valueWidth});
}

Strided Fusion::findPackedLayout(Value operand) {
  ArrayRef<int64_t> extents = getShape(operand);
  Strided found = findLayout(operand);
  int64_t heads = extents[HeadDim], width = extents.back(),
          headStride = found.layout[1 + HeadDim],
          stride = found.layout[1 + QueryDim];
  if ((heads - 1) * headStride + width > stride ||
      stride * extents[QueryDim] > INT32_MAX)
    found = {transpose(operand, {0, 2, 1, 3}), {0, 0, width, heads * width}};
  found.layout[1 + BatchDim] = 0;
  return found;
}

Value Fusion::buildPacked(PackedAttentionOp packed) {
  builder.setInsertionPoint(packed);
  SmallVector<Strided> operands = {findPackedLayout(packed.getQuery()),
                                   findPackedLayout(packed.getKey()),
                                   findPackedLayout(packed.getValue())};
  std::optional<Strided> bias;
  if (!mask.isBand())
    bias = buildBias(/*withBand=*/mask.isFinite);
  PackedSequences sequences(packed);
  Values lists(2, sequences.buildLengths());
  for (const Strided &operand : operands)
    lists.push_back(sequences.buildOffsets(operand.layout[1 + QueryDim]));
  lists.push_back(sequences.buildOffsets(shape[HeadDim] * getShape(op).back()));
  return putHeadsSecond(
      buildCall(operands, bias && mask.isFinite ? Mask::Band() : mask.band,
                bias, lists, getShape(packed)[QueryDim]));
}

bool Fusion::needsDenseBias() const {
  return !mask.isBand() && mask.getShape(mask.isFinite)[QueryDim] > 1;
}

bool Fusion::mayBeBand() const {
  return !mask.hasAddends() && shape[QueryDim] <= shape[KeyDim] &&
         (mask.band || (mask.movingBand && mask.movingBand->ahead == 0));
}

Value Fusion::buildExact() {
  if (mask.isBand())
    return putHeadsSecond(buildCall(mask.band, std::nullopt, {}));
  Mask::Band band = mask.isFinite ? Mask::Band() : mask.band;
  Strided bias = buildBias(/*withBand=*/mask.isFinite);
  // Lengths would move the band's diagonal.
  Values lengths = mask.hasConditions() && !band ? buildLengths() : Values();
  return putHeadsSecond(buildCall(band, bias, lengths));
}

std::pair<Value, AttentionOp> Fusion::buildGuess() {
  Mask::Band band = mask.band ? mask.band : mask.movingBand.value_or(mask.band);
  Values lengths = mask.band ? Values() : buildLengths();
  SmallVector<int64_t> extents = mask.getShape();
  extents[QueryDim] = shape[QueryDim];
  Value isBand =
      reduce(Combiner::And, {}, extents, [&](StageBuilder &stage, Point point) {
        AffineExpr shift = builder.getAffineConstantExpr(0), zero = shift;
        if (!lengths.empty())
          shift = stage.asIndex(stage.load(lengths.back(), point[BatchDim])) -
                  shape[QueryDim];
        Value agrees = stage.create<arith::CmpIOp>(
            arith::CmpIPredicate::eq, mask.buildIsVisible(stage, point),
            buildIsInBand(stage, band,
                          point[KeyDim] - point[QueryDim] - shift));
        return stage.create<arith::AndIOp>(agrees,
                                           buildIsLess(stage, zero - 1, shift));
      });

  // The arms give what the library does, so that no transposition is stored.
  ArrayRef<int64_t> result = getShape(op);
  auto branch = CondOp::create(
      builder, op.getLoc(),
      op.getType().clone({result[0], result[2], result[1], result[3]}), isBand);
  builder.createBlock(&branch.getThenArm());
  YieldOp::create(builder, op.getLoc(), buildCall(band, std::nullopt, lengths));
  builder.createBlock(&branch.getElseArm());
  auto copy = cast<AttentionOp>(builder.clone(*op));
  YieldOp::create(builder, op.getLoc(), putHeadsSecond(copy));
  builder.setInsertionPoint(op);
  return {putHeadsSecond(branch.getResult(0)), copy};
}

static void replace(AttentionOp op, Value result) {
  op.replaceAllUsesWith(result);
  op.erase();
}

/// The library splits the keys only of a single query, but takes all the heads
/// of a group together. Returns true if it would leave the device idle, and a
/// group's queries fit in one of its tiles.
static bool suitsQueriesAsHeads(AttentionOp op) {
  constexpr int64_t tileRows = 128;
  SmallVector<int64_t> shape = getScoreShape(op);
  return !op.getCausal() && shape[QueryDim] > 1 &&
         shape[KeyDim] >= 2 * manyKeys &&
         shape[BatchDim] * shape[HeadDim] < getTarget(op).multiprocessors / 2 &&
         shape[HeadDim] * shape[QueryDim] <=
             tileRows * getShape(op.getKey())[HeadDim];
}

/// Replaces `op` with an attention that has a head for each query.
static AttentionOp turnQueriesIntoHeads(AttentionOp op) {
  Expander expander(op);
  SmallVector<int64_t> scores = getScoreShape(op);
  auto getNewShape = [&](ArrayRef<int64_t> shape) -> SmallVector<int64_t> {
    return {shape[BatchDim], scores[HeadDim] * scores[QueryDim], 1,
            shape.back()};
  };
  auto regroup = [&](Value tensor) {
    ArrayRef<int64_t> shape = getShape(tensor);
    if (shape[HeadDim] * shape[QueryDim] == 1)
      return tensor;
    return expander.map(
        getNewShape(shape), [&](StageBuilder &stage, Expander::Point point) {
          AffineExpr row = point[HeadDim];
          return stage.load(tensor,
                            {point[BatchDim],
                             row.floorDiv(scores[QueryDim]) % shape[HeadDim],
                             row % shape[QueryDim], point.back()});
        });
  };
  Value queries = regroup(op.getQuery());
  Value mask = op.getMask() ? regroup(op.getMask()) : Value();
  auto heads = AttentionOp::create(
      expander.builder, op.getLoc(),
      op.getType().clone(getNewShape(getShape(op))), queries, op.getKey(),
      op.getValue(), mask, op.getScale(), /*causal=*/false);
  replace(op, expander.reshape(expander.finish(heads), getShape(op)));
  return heads;
}

static void fuse(AttentionOp op, int64_t minProducts) {
  if (suitsQueriesAsHeads(op) &&
      suitsLibrary(op, Mask(op), getScoreShape(op)[KeyDim], minProducts))
    op = turnQueriesIntoHeads(op);
  int64_t numKeys = getScoreShape(op)[KeyDim], biasEach = 0;
  std::pair<Value, AttentionOp> guess;
  {
    Fusion fusion(op);
    const Mask &mask = fusion.getMask();
    if (!suitsLibrary(op, mask, numKeys, minProducts))
      return;
    // A bias with addends is one that the program itself would store.
    if (fusion.needsDenseBias() && !mask.hasAddends())
      biasEach = mask.getShape()[BatchDim] * mask.getShape()[HeadDim] * numKeys;
    if (fusion.needsDenseBias() && fusion.mayBeBand() &&
        countProducts(op, numKeys) >= double(minProducts) * branchFactor)
      guess = fusion.buildGuess();
  }
  if (guess.first)
    replace(std::exchange(op, guess.second), guess.first);
  if (biasEach != 0)
    op = tileQueries(op, biasEach);
  Value result = Fusion(op).buildExact();
  replace(op, result);
}

static Value fuse(PackedAttentionOp op, int64_t minProducts) {
  PackedSequences sequences(op);
  if (double(getNumElements(op.getQuery())) * double(op.getBounds()[1]) <
      double(minProducts))
    return sequences.buildByQuery();
  AttentionOp padded = sequences.buildPadded();
  Value result;
  if (Fusion fusion(padded);
      FusedAttentionAttr::supports(getTarget(op), op.getQuery().getType(),
                                   op.getType(), /*isPacked=*/true) &&
      suitsLibrary(padded, fusion.getMask(), op.getBounds()[1], minProducts) &&
      std::max(getNumElements(op.getQuery()), getNumElements(op)) <= INT32_MAX)
    result = fusion.buildPacked(op);
  if (!result)
    return sequences.finishPadded(padded);
  padded.erase();
  return result;
}

namespace {
struct FuseAttentionPass
    : monograph::impl::FuseAttentionBase<FuseAttentionPass> {
  using Base::Base;

  void runOnOperation() override {
    expandAll<PackedAttentionOp>(getOperation(), [&](PackedAttentionOp op) {
      return fuse(op, minProducts);
    });
    for (AttentionOp op : collectAttention(getOperation()))
      fuse(op, minProducts);
  }
};
} // namespace
