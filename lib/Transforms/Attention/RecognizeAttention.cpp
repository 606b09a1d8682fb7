//===- RecognizeAttention.cpp - Attention that was written out ------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The search starts at the second product, the mixture of values. Its weights
// are inlined into a draft over batch, head, query and key. Since a draft
// merges equal values, a reduction is the softmax's own if its body gives the
// very value that it should.
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "monograph/Analysis/MatrixProduct.h"

#include <numeric>

namespace monograph {
#define GEN_PASS_DEF_RECOGNIZEATTENTION
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

template <typename Op>
static Op matchOp(Value value) {
  return lookThroughFloatCasts(value).getDefiningOp<Op>();
}

/// Returns the multiplication of a sum of products along one dimension.
static arith::MulFOp getTerm(ReduceOp reduce) {
  if (!reduce || reduce.getCombiner() != Combiner::Add ||
      reduce.getExtents().size() != 1 || !isStraightLine(reduce))
    return {};
  return StageOp(reduce).getYieldedValues()[0].getDefiningOp<arith::MulFOp>();
}

namespace {
class Recognizer : Expander {
public:
  explicit Recognizer(ReduceOp mixture) : Expander(mixture), mixture(mixture) {}

  /// Replaces the second product, if it is that of an attention.
  void rewrite(int64_t minScores);

private:
  /// Returns the point of the second product for one of ours.
  SmallVector<AffineExpr> getMixturePoint(Point scores, AffineExpr feature);
  /// Returns true if `value` combines `term` along the keys.
  bool reduces(StageBuilder &stage, Value value, Combiner combiner, Value term);
  /// Returns the scores that `weight` is the softmax of.
  Value matchSoftmax(StageBuilder &stage, Value weight);
  LoadOp findProduct(Value score);
  /// Returns what the mask adds to `score`, which is `factor` times the product
  /// besides. It may be null.
  FailureOr<Value> matchScore(StageBuilder &stage, Value score, double factor);
  bool isNeededElsewhere();
  /// Builds the keys or the values, without the heads that only repeat.
  Value buildOperand(int64_t group, int64_t width, Body body);
  int64_t findGroup(int64_t width, Body body);
  /// Replaces a mask with one that has only the extents that it varies along.
  Value shrink(MapOp mask);
  Value restoreNaNs(AttentionOp op);
  void replaceMixture(Value result);

  ReduceOp mixture;
  SmallVector<int64_t> shape;
  llvm::SmallPtrSet<Operation *, 16> parts;
  LoadOp product;
  /// The values that the search for the product saw, and those that led to it.
  DenseSet<Value> visited, path;
  double scale = 1;
  /// Whether a query that sees nothing gives zeros, and not NaN.
  bool isSafe = false;
};
} // namespace

SmallVector<AffineExpr> Recognizer::getMixturePoint(Point scores,
                                                    AffineExpr feature) {
  SmallVector<AffineExpr> point =
      delinearizeIndex(scores[BatchDim] * shape[HeadDim] + scores[HeadDim],
                       getShape(mixture).drop_back(2));
  point.append({scores[QueryDim], feature, scores[KeyDim]});
  return point;
}

bool Recognizer::reduces(StageBuilder &stage, Value value, Combiner combiner,
                         Value term) {
  auto load = matchOp<LoadOp>(value);
  auto reduce = load ? load.getTensor().getDefiningOp<ReduceOp>() : ReduceOp();
  if (!reduce || reduce.getCombiner() != combiner || !isStraightLine(reduce) ||
      reduce.getExtents() != ArrayRef(shape[KeyDim]) ||
      !load.getSymbols().empty() || load.getMap().isFunctionOfDim(KeyDim))
    return false;
  parts.insert(reduce);
  SmallVector<AffineExpr> point(load.getMap().getResults());
  point.push_back(stage.getDims()[KeyDim]);
  return lookThroughFloatCasts(stage.evaluate(reduce, point).front()) ==
         lookThroughFloatCasts(term);
}

Value Recognizer::matchSoftmax(StageBuilder &stage, Value weight) {
  Value tested;
  if (auto select = matchOp<arith::SelectOp>(weight)) {
    auto test = select.getCondition().getDefiningOp<arith::CmpFOp>();
    if (!test || test.getPredicate() != arith::CmpFPredicate::OEQ ||
        getConstantFloat(test.getRhs()) != -INFINITY ||
        getConstantFloat(select.getTrueValue()) != 0)
      return {};
    isSafe = true;
    tested = test.getLhs();
    weight = select.getFalseValue();
  }
  auto quotient = matchOp<arith::DivFOp>(weight);
  auto power = quotient ? matchOp<math::ExpOp>(quotient.getLhs()) : nullptr;
  auto shifted = power ? matchOp<arith::SubFOp>(power.getOperand()) : nullptr;
  if (!shifted || (tested && tested != shifted.getRhs()) ||
      !reduces(stage, quotient.getRhs(), Combiner::Add, power) ||
      llvm::none_of(
          std::array{Combiner::Max, Combiner::MaxNum}, [&](Combiner peak) {
            // A NaN that the peak ignores still reaches the sum.
            return reduces(stage, shifted.getRhs(), peak, shifted.getLhs());
          }))
    return {};
  return shifted.getLhs();
}

LoadOp Recognizer::findProduct(Value score) {
  Operation *op = lookThroughFloatCasts(score).getDefiningOp();
  if (auto load = dyn_cast<LoadOp>(op)) {
    bool isProduct =
        getTerm(load.getTensor().getDefiningOp<ReduceOp>()) &&
        load.getSymbols().empty() &&
        getNumElements(load.getTensor()) == ShapedType::getNumElements(shape);
    return isProduct ? load : LoadOp();
  }
  if (isa<arith::AddFOp, arith::MulFOp, arith::DivFOp, arith::SelectOp>(op))
    for (Value operand : op->getOperands().take_back(2))
      if (visited.insert(operand).second)
        if (LoadOp found = findProduct(operand)) {
          path.insert(operand);
          return found;
        }
  return {};
}

FailureOr<Value> Recognizer::matchScore(StageBuilder &stage, Value score,
                                        double factor) {
  Operation *op = lookThroughFloatCasts(score).getDefiningOp();
  if (op == product) {
    scale = factor;
    return Value();
  }
  Type wide = mixture.getType().getElementType();
  OperandRange operands = op->getOperands().take_back(2);
  bool isFirst = path.contains(operands[0]);
  Value inner = operands[isFirst ? 0 : 1], other = operands[isFirst ? 1 : 0];
  std::optional<double> number = getConstantFloat(other);

  double step = 1;
  if (isa<arith::MulFOp, arith::DivFOp>(op)) {
    if (!number || !std::isnormal(*number) ||
        (isa<arith::DivFOp>(op) && !isFirst))
      return failure();
    step = isa<arith::DivFOp>(op) ? 1 / *number : *number;
  }
  FailureOr<Value> mask = matchScore(stage, inner, factor * step);
  if (failed(mask))
    return failure();
  if (isa<arith::AddFOp>(op)) {
    other = stage.convertFloat(other, wide);
    return *mask ? stage.create<arith::AddFOp>(*mask, other) : other;
  }
  if (!isa<arith::SelectOp>(op))
    return *mask ? stage.create<arith::MulFOp>(*mask, stage.real(wide, step))
                 : Value();

  // What replaced a score is now added to it, so it must absorb it.
  if (!number || !hidesScore(*number, other.getType()) || factor < 0)
    return failure();
  Value kept = *mask ? *mask : stage.real(wide, 0),
        hidden = stage.real(wide, std::min(*number, farBelowScores));
  return stage.create<arith::SelectOp>(
      op->getOperand(0), isFirst ? kept : hidden, isFirst ? hidden : kept);
}

bool Recognizer::isNeededElsewhere() {
  SetVector<Operation *> reached;
  reached.insert(product.getTensor().getDefiningOp());
  for (size_t next = 0; next < reached.size(); ++next)
    for (Operation *user : reached[next]->getUsers()) {
      // The draft is not yet in any op.
      Operation *reader = isa<LoadOp>(user) ? user->getParentOp() : user;
      if (!reader || reader == mixture)
        continue;
      if (!parts.contains(reader) && !isa<ReshapeOp>(reader))
        return true;
      reached.insert(reader);
    }
  return false;
}

int64_t Recognizer::findGroup(int64_t width, Body body) {
  StageBuilder stage(builder, mixture.getLoc(),
                     {shape[BatchDim], shape[HeadDim], shape[KeyDim], width});
  SmallVector<AffineExpr> point = stage.getDims();
  AffineExpr head = point[HeadDim];
  Value own = body(stage, point);
  for (int64_t group = shape[HeadDim]; group > 1; --group) {
    point[HeadDim] = head.floorDiv(group) * group;
    if (shape[HeadDim] % group == 0 && body(stage, point) == own)
      return group;
  }
  return 1;
}

Value Recognizer::buildOperand(int64_t group, int64_t width, Body body) {
  return map({shape[BatchDim], shape[HeadDim] / group, shape[KeyDim], width},
             [&](StageBuilder &stage, Point point) {
               return body(stage,
                           {point[0], point[1] * group, point[2], point[3]});
             });
}

/// A plain softmax gives NaN for a query that sees nothing.
Value Recognizer::restoreNaNs(AttentionOp op) {
  Mask mask(op);
  if (isSafe || mask.isBand() || !(mask.hasInfinity || mask.hasAddends()))
    return op;
  SmallVector<int64_t> extents = mask.getShape();
  Value peaks = reduce(Combiner::Max, ArrayRef(extents).drop_back(),
                       extents.back(), [&](StageBuilder &stage, Point point) {
                         return mask.buildElement(stage, point);
                       });
  return map(getShape(op), [&](StageBuilder &stage, Point point) {
    SmallVector<AffineExpr> row(point.drop_back());
    for (auto [index, extent] : llvm::zip(row, extents))
      index = index % extent;
    Value peak = stage.load(peaks, row), value = stage.load(op, point);
    Value isEmpty = stage.create<arith::CmpFOp>(
        arith::CmpFPredicate::OEQ, peak, stage.real(peak.getType(), -INFINITY));
    return stage.create<arith::SelectOp>(
        isEmpty, stage.real(value.getType(), NAN), value);
  });
}

Value Recognizer::shrink(MapOp mask) {
  OwningOpRef<MapOp> draft = mask;
  Value element = StageOp(mask).getYieldedValues().front();
  SmallVector<int64_t> extents(shape.size(), 1);
  llvm::SmallBitVector used = getUsedDims(element, mask);
  for (int dim : used.set_bits())
    extents[dim] = shape[dim];
  return map(extents, [&](StageBuilder &stage, Point point) {
    return stage.evaluateValue(element, point);
  });
}

void Recognizer::replaceMixture(Value result) {
  Value wide = convert(reshape(result, getShape(mixture)),
                       mixture.getType().getElementType());
  SetVector<Operation *> readers;
  for (Operation *user : mixture->getUsers())
    if (isa<LoadOp>(user))
      readers.insert(user->getParentOfType<StageOp>());
  mixture.replaceAllUsesWith(wide);
  mixture.erase();
  // A reader that only rounded the sums becomes a view.
  for (Operation *reader : readers) {
    OpBuilder outer(reader);
    auto old = cast<StageOp>(reader);
    StageBuilder stage(outer, old.getLoc(), old.getDomain());
    inlineMaps(stage, [&](MapOp map) { return map == wide.getDefiningOp(); });
    stage.replaceBody(old, stage.evaluate(old, stage.getDims()));
  }
}

/// Orders two factors so that the first does not use `dim`, nor the second
/// `otherDim`.
static std::optional<std::pair<Value, Value>>
splitFactors(ValueRange factors, StageOp stage, size_t dim, size_t otherDim) {
  for (auto [first, second] :
       {std::pair(factors[0], factors[1]), std::pair(factors[1], factors[0])})
    if (!getUsedDims(first, stage)[dim] &&
        !getUsedDims(second, stage)[otherDim])
      return std::pair(lookThroughWidening(first), lookThroughWidening(second));
  return std::nullopt;
}

void Recognizer::rewrite(int64_t minScores) {
  ArrayRef<int64_t> result = getShape(mixture);
  size_t rank = result.size();
  arith::MulFOp term = getTerm(mixture);
  if (!term || rank < 2 || result.back() < 2)
    return;
  int64_t planes = ShapedType::getNumElements(result.drop_back(2));
  int64_t batch = rank > 3 ? result.front() : 1;
  if (planes == 0)
    return;
  shape = {batch, planes / batch, result[rank - 2], mixture.getExtents()[0]};
  auto mixed = splitFactors(term->getOperands(), mixture, rank - 1, rank - 2);
  if (!mixed ||
      ShapedType::getNumElements(shape) < std::max<int64_t>(minScores, 1))
    return;

  AffineExpr zero = builder.getAffineConstantExpr(0);
  StageBuilder scores(builder, mixture.getLoc(), shape);
  inlineMaps(scores, [&](MapOp map) { return parts.insert(map), true; });
  Value score = matchSoftmax(
      scores, scores.evaluateValue(mixed->first,
                                   getMixturePoint(scores.getDims(), zero)));
  product = score ? findProduct(score) : LoadOp();
  if (!product || isNeededElsewhere())
    return;
  FailureOr<Value> added = matchScore(scores, score, 1);
  if (failed(added))
    return;

  auto first = product.getTensor().getDefiningOp<ReduceOp>();
  int64_t width = first.getExtents()[0];
  SmallVector<int64_t> domain = shape;
  domain.push_back(width);
  StageBuilder terms(builder, mixture.getLoc(), domain);
  SmallVector<AffineExpr> place(product.getMap().getResults());
  place.push_back(terms.getDims().back());
  auto factors =
      llvm::map_to_vector(getTerm(first)->getOperands(), [&](Value v) {
        return terms.evaluateValue(v, place);
      });
  OwningOpRef<MapOp> draft = terms.buildMap(factors);
  auto matched = splitFactors(factors, *draft, KeyDim, QueryDim);
  Type element = mixed->second.getType();
  if (!matched || matched->first.getType() != element ||
      matched->second.getType() != element || isFloat8(element) ||
      getAccumulatorType(element) != mixture.getType().getElementType())
    return;

  auto getKey = [&](StageBuilder &stage, Point p) {
    return stage.evaluateValue(matched->second, {p[0], p[1], zero, p[2], p[3]});
  };
  auto getValue = [&](StageBuilder &stage, Point p) {
    return stage.evaluateValue(mixed->second,
                               getMixturePoint({p[0], p[1], zero, p[2]}, p[3]));
  };
  int64_t group =
      std::gcd(findGroup(width, getKey), findGroup(result.back(), getValue));
  Value queries = map({shape[0], shape[1], shape[2], width},
                      [&](StageBuilder &stage, Point p) {
                        return stage.evaluateValue(
                            matched->first, {p[0], p[1], p[2], zero, p[3]});
                      });
  Value keys = buildOperand(group, width, getKey),
        values = buildOperand(group, result.back(), getValue),
        mask = *added ? shrink(scores.buildMap(*added)) : Value();
  auto op = AttentionOp::create(
      builder, mixture.getLoc(),
      RankedTensorType::get({shape[0], shape[1], shape[2], result.back()},
                            element),
      queries, keys, values, mask, APFloat(scale), /*causal=*/false);
  finish(op);
  replaceMixture(restoreNaNs(op));
}

namespace {
struct RecognizeAttentionPass
    : monograph::impl::RecognizeAttentionBase<RecognizeAttentionPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<ReduceOp> products;
    getOperation()->walk([&](ReduceOp reduce) { products.push_back(reduce); });
    for (ReduceOp product : products)
      Recognizer(product).rewrite(minScores);
  }
};
} // namespace
