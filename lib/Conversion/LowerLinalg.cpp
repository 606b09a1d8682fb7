//===- LowerLinalg.cpp - From structured ops to stages --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The loops that an output's map leaves out are reduced into it. If the outputs
// are independent, each becomes a stage of its own: a map if nothing is
// reduced, a reduction that is then combined with the initial value if the body
// uses a known combiner, and a scatter if the map is more than a choice of
// loops. Otherwise one map computes them all, running the reduced loops in
// order.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

namespace {
using Point = SmallVector<AffineExpr>;

struct Output {
  Value init;
  AffineMap map;
  BlockArgument accumulator;
  Value yielded;
  /// Whether each index is a different loop, or is 0 in an extent of 1.
  bool isProjection = true;
  /// The loops of other than one trip that a projection leaves out.
  SmallVector<unsigned> reduced;
  /// The op that alone folds a value into the accumulator, if it is known.
  Operation *combiner = nullptr;
};

class StructuredOp {
public:
  explicit StructuredOp(linalg::LinalgOp op);

  bool hasIndependentOutputs();
  bool hasOutputsThatReduceAlike();
  Values lower(OpBuilder &builder);

private:
  /// Starts a stage over the shape of `tensor`, and then over `loops`.
  StageBuilder startStage(OpBuilder &builder, Value tensor,
                          ArrayRef<unsigned> loops = {});
  Point getPoint(const Output &output);
  /// Evaluates the body at `point`. Without `accumulators`, those are the
  /// initial values and the combiners are left out.
  IRMapping evaluate(StageBuilder &stage, const Point &point,
                     std::optional<ValueRange> accumulators = std::nullopt);
  Value lowerPointwise(OpBuilder &builder, const Output &output);
  Value lowerScattered(OpBuilder &builder, const Output &output);
  Value lowerReduced(OpBuilder &builder, const Output &output);
  Values lowerSerial(OpBuilder &builder);
  Values buildLoops(StageBuilder &stage, ArrayRef<unsigned> loops, Point point,
                    ValueRange accumulators);

  linalg::LinalgOp op;
  SmallVector<int64_t> ranges;
  Extents extents;
  SmallVector<Output> outputs;
};
} // namespace

static std::optional<Combiner> matchCombiner(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<Combiner>>(op)
      .Case<arith::AddFOp, arith::AddIOp>([](auto) { return Combiner::Add; })
      .Case<arith::MulFOp, arith::MulIOp>([](auto) { return Combiner::Mul; })
      .Case<arith::MaximumFOp, arith::MaxSIOp>(
          [](auto) { return Combiner::Max; })
      .Case<arith::MinimumFOp, arith::MinSIOp>(
          [](auto) { return Combiner::Min; })
      .Case([](arith::MaxUIOp) { return Combiner::UMax; })
      .Case([](arith::MinUIOp) { return Combiner::UMin; })
      .Case([](arith::MaxNumFOp) { return Combiner::MaxNum; })
      .Case([](arith::MinNumFOp) { return Combiner::MinNum; })
      .Case([](arith::AndIOp) { return Combiner::And; })
      .Case([](arith::OrIOp) { return Combiner::Or; })
      .Case([](arith::XOrIOp) { return Combiner::Xor; })
      .Default([](Operation *) { return std::nullopt; });
}

/// Returns the indices that `map` gives at `point`.
static Point applyMap(AffineMap map, const Point &point) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
    return expr.replaceDims(point);
  });
}

StructuredOp::StructuredOp(linalg::LinalgOp op)
    : op(op), ranges(op.getStaticLoopRanges()) {
  for (OpOperand &init : op.getDpsInitsMutable()) {
    Output &output = outputs.emplace_back();
    output.init = init.get();
    output.map = op.getMatchingIndexingMap(&init);
    output.accumulator = op.getMatchingBlockArgument(&init);
    output.yielded = op.getMatchingYieldValue(&init)->get();

    llvm::SmallBitVector kept(ranges.size());
    for (auto [index, extent] :
         llvm::zip_equal(output.map.getResults(), getShape(output.init))) {
      auto dim = dyn_cast<AffineDimExpr>(index);
      output.isProjection &=
          dim ? !kept[dim.getPosition()] : index == 0 && extent == 1;
      if (dim)
        kept.set(dim.getPosition());
    }
    for (auto [loop, range] : llvm::enumerate(ranges))
      if (output.isProjection && !kept[loop] && range != 1)
        output.reduced.push_back(loop);

    Operation *last = output.yielded.getDefiningOp();
    if (!output.reduced.empty() && last && matchCombiner(last) &&
        last->hasOneUse() && output.accumulator.hasOneUse() &&
        llvm::is_contained(last->getOperands(), output.accumulator))
      output.combiner = last;
  }
}

bool StructuredOp::hasIndependentOutputs() {
  return llvm::all_of(outputs, [&](const Output &output) {
    return output.isProjection ? output.reduced.empty() || output.combiner
                               : op.getNumReductionLoops() == 0;
  });
}

bool StructuredOp::hasOutputsThatReduceAlike() {
  return llvm::all_of(outputs, [&](const Output &output) {
    return output.isProjection && output.reduced == outputs.front().reduced;
  });
}

StageBuilder StructuredOp::startStage(OpBuilder &builder, Value tensor,
                                      ArrayRef<unsigned> loops) {
  Extents domain = ExtentBuilder(builder, op.getLoc()).get(tensor);
  for (unsigned loop : loops)
    domain.push_back(extents[loop]);
  return StageBuilder::withExtents(builder, op.getLoc(), domain);
}

/// Returns the loops' indices in a stage whose domain is the shape of `output`
/// and then the reduced loops.
Point StructuredOp::getPoint(const Output &output) {
  MLIRContext *context = op.getContext();
  Point point(ranges.size(), getAffineConstantExpr(0, context));
  for (auto [position, index] : llvm::enumerate(output.map.getResults()))
    if (auto dim = dyn_cast<AffineDimExpr>(index))
      point[dim.getPosition()] = getAffineDimExpr(position, context);
  for (auto [position, loop] : llvm::enumerate(output.reduced))
    point[loop] =
        getAffineDimExpr(output.map.getNumResults() + position, context);
  return point;
}

IRMapping StructuredOp::evaluate(StageBuilder &stage, const Point &point,
                                 std::optional<ValueRange> accumulators) {
  IRMapping mapping;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    if (isa<TensorType>(value.getType()))
      value = stage.load(value,
                         applyMap(op.getMatchingIndexingMap(&operand), point));
    mapping.map(op.getMatchingBlockArgument(&operand), value);
  }
  if (accumulators)
    mapping.map(op.getRegionOutputArgs(), *accumulators);
  for (Operation &nested : op.getBlock()->without_terminator())
    if (accumulators || llvm::none_of(outputs, [&](const Output &output) {
          return output.combiner == &nested;
        }))
      stage.clone(nested, mapping, point);
  return mapping;
}

Value StructuredOp::lowerPointwise(OpBuilder &builder, const Output &output) {
  StageBuilder stage = startStage(builder, output.init);
  IRMapping values = evaluate(stage, getPoint(output));
  return stage.buildMap(values.lookupOrDefault(output.yielded)).getResult(0);
}

Value StructuredOp::lowerScattered(OpBuilder &builder, const Output &output) {
  auto stage = StageBuilder::withExtents(builder, op.getLoc(), extents);
  IRMapping values = evaluate(stage, stage.getDims());
  Values place =
      llvm::map_to_vector(output.map.getResults(),
                          [&](AffineExpr index) { return stage.index(index); });
  return stage.buildScatter(output.init, values.lookupOrDefault(output.yielded),
                            place);
}

/// Returns a 16-bit term as f32. A product is taken after widening, where it is
/// exact, as it is in a tensor core.
static Value widen(StageBuilder &stage, Value term) {
  Type f32 = stage.getBuilder().getF32Type();
  auto product = term.getDefiningOp<arith::MulFOp>();
  if (!product)
    return stage.convertFloat(term, f32);
  Value lhs = stage.convertFloat(product.getLhs(), f32);
  return stage.create<arith::MulFOp>(lhs,
                                     stage.convertFloat(product.getRhs(), f32));
}

Value StructuredOp::lowerReduced(OpBuilder &builder, const Output &output) {
  Combiner combiner = *matchCombiner(output.combiner);
  Type type = output.yielded.getType();
  bool widens = combiner == Combiner::Add && getAccumulatorType(type) != type;

  StageBuilder stage = startStage(builder, output.init, output.reduced);
  Value term = evaluate(stage, getPoint(output))
                   .lookupOrDefault(output.combiner->getOperand(
                       output.combiner->getOperand(0) == output.accumulator));
  Value total = stage.buildReduce(combiner, output.reduced.size(),
                                  widens ? widen(stage, term) : term);
  bool startsEmpty =
      getSplatElement(output.init) == getIdentity(combiner, type);
  if (startsEmpty && !widens)
    return total;

  StageBuilder last = startStage(builder, total);
  Value element = last.load(total, last.getDims());
  if (!startsEmpty) {
    Value initial = last.load(output.init, last.getDims());
    if (widens)
      initial = last.convertFloat(initial, element.getType());
    element =
        last.getBuilder()
            .create(op.getLoc(), output.combiner->getName().getIdentifier(),
                    {element, initial}, element.getType())
            ->getResult(0);
  }
  return last.buildMap(widens ? last.convertFloat(element, type) : element)
      .getResult(0);
}

Values StructuredOp::buildLoops(StageBuilder &stage, ArrayRef<unsigned> loops,
                                Point point, ValueRange accumulators) {
  if (loops.empty()) {
    IRMapping values = evaluate(stage, point, accumulators);
    return llvm::map_to_vector(outputs, [&](const Output &output) {
      return values.lookupOrDefault(output.yielded);
    });
  }
  OpBuilder &builder = stage.getBuilder();
  Type index = builder.getIndexType();
  Value zero = stage.integer(index, 0), one = stage.integer(index, 1);
  auto loop = scf::ForOp::create(
      builder, op.getLoc(), zero,
      stage.index(asIndex(stage, extents[loops.front()])), one, accumulators);
  stage.buildIn(loop.getBody(), [&] {
    point[loops.front()] = stage.asIndex(loop.getInductionVar());
    scf::YieldOp::create(
        builder, op.getLoc(),
        buildLoops(stage, loops.drop_front(), point, loop.getRegionIterArgs()));
  });
  return loop.getResults();
}

Values StructuredOp::lowerSerial(OpBuilder &builder) {
  const Output &first = outputs.front();
  StageBuilder stage = startStage(builder, first.init);
  Point point = getPoint(first);
  Values inits = llvm::map_to_vector(outputs, [&](const Output &output) {
    return stage.load(output.init, applyMap(output.map, point));
  });
  Values results =
      stage.buildMap(buildLoops(stage, first.reduced, point, inits))
          .getResults();

  for (auto [result, output] : llvm::zip_equal(results, outputs)) {
    if (output.map == first.map)
      continue;
    StageBuilder transposed = startStage(builder, output.init);
    Value element =
        transposed.load(result, applyMap(first.map, getPoint(output)));
    result = transposed.buildMap(element).getResult(0);
  }
  return results;
}

Values StructuredOp::lower(OpBuilder &builder) {
  bool isNamed = !isa<linalg::GenericOp, linalg::MapOp, linalg::ReduceOp>(*op);
  op.getBlock()->walk([&](Operation *nested) {
    // The body of a named op is not in the source, so a fault names the op.
    if (isNamed)
      nested->setLoc(op.getLoc());
    if (auto index = dyn_cast<linalg::IndexOp>(nested)) {
      IRRewriter rewriter(nested);
      AffineExpr dim = rewriter.getAffineDimExpr(index.getDim());
      rewriter.replaceOpWithNewOp<IndexOp>(
          index, index.getType(), AffineMap::get(ranges.size(), 0, dim),
          ValueRange());
    }
  });

  for (Range loop : op.createLoopRanges(builder, op.getLoc()))
    extents.push_back(loop.size);
  if (!hasIndependentOutputs())
    return lowerSerial(builder);
  return llvm::map_to_vector(outputs, [&](const Output &output) {
    if (!output.isProjection)
      return lowerScattered(builder, output);
    return output.combiner ? lowerReduced(builder, output)
                           : lowerPointwise(builder, output);
  });
}

static bool hasPositiveDivisors(AffineMap map) {
  bool isValid = true;
  map.walkExprs([&](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add ||
        expr.getKind() == AffineExprKind::Mul)
      return;
    auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    isValid &= divisor && divisor.getValue() > 0;
  });
  return isValid;
}

bool conversion::canLowerLinalgOp(Operation *op) {
  return isa<linalg::LinalgOp, linalg::SoftmaxOp, linalg::PackOp,
             linalg::UnPackOp>(op);
}

LogicalResult conversion::checkLinalgOp(Operation *op) {
  if (isa<linalg::SoftmaxOp>(op) &&
      !llvm::all_of(op->getOperandTypes(), [&](Type type) {
        return type == op->getOperand(0).getType() &&
               isa<FloatType>(getElementTypeOrSelf(type));
      }))
    return op->emitOpError("expected an input and an output of one float type");
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured)
    return success();
  if (op->getNumResults() == 0)
    return op->emitOpError("expected to write at least one tensor");
  if (failed(checkDomain(op, structured.getStaticLoopRanges())))
    return failure();
  for (AffineMap map : structured.getIndexingMapsArray())
    if (!hasPositiveDivisors(map))
      return op->emitOpError() << "expected positive constant divisors in "
                               << AffineMapAttr::get(map);
  StructuredOp analysis(structured);
  if (analysis.hasIndependentOutputs() || analysis.hasOutputsThatReduceAlike())
    return success();
  return op->emitOpError(
      "expected outputs that are indexed by plain loops and, if they depend on "
      "one another, reduce the same loops; split the op or use scf.for");
}

Values conversion::lowerLinalgOp(OpBuilder &builder, Operation *op) {
  if (Value result = lowerConvolution(builder, op))
    return {result};
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return StructuredOp(structured).lower(builder);
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
    return *softmax.decomposeOperation(builder);
  return {lowerRelayout(builder, op)};
}
