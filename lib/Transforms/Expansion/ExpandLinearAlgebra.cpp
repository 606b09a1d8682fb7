//===- ExpandLinearAlgebra.cpp - Factorizations as stages -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These are the outer-product forms of Golub and Van Loan, "Matrix
// Computations", sections 3.1, 3.4 and 4.2. They suit small matrices, and a
// loop's body.
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Expander.h"

namespace monograph {
#define GEN_PASS_DEF_EXPANDLINEARALGEBRA
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Point = Expander::Point;
using FloatTest = arith::CmpFPredicate;

namespace {
/// Builds the steps of an op whose tensors have one batch dimension.
class Eliminator : Expander {
public:
  Eliminator(Operation *op, int64_t maxUnrolled)
      : Expander(op), op(op), maxUnrolled(maxUnrolled),
        batch(ShapedType::getNumElements(
            getShape(op->getOperand(0)).drop_back(2))) {}

  Values expand(CholeskyOp cholesky);
  Values expand(LUOp lu);
  Values expand(TriangularSolveOp solve);

private:
  /// Gives the number of a step, in a stage.
  using Counter = function_ref<AffineExpr(StageBuilder &)>;

  Values iterate(int64_t count, Values state,
                 function_ref<Values(ValueRange, Counter)> step);
  Value widen(Value matrices);
  /// Gives each of `values` the type of its result.
  Values restore(ValueRange values);
  /// Returns the place, from 1, of the first element of a diagonal that
  /// compares so with 0, or else 0.
  Value findOnDiagonal(Value matrices, FloatTest test);
  Value findPivots(Value matrices, Counter counter);

  Operation *op;
  int64_t maxUnrolled, batch;
};
} // namespace

static Value select(StageBuilder &stage, Value condition, Value a, Value b) {
  return stage.create<arith::SelectOp>(condition, a, b);
}

static Value isEqual(StageBuilder &stage, AffineExpr a, AffineExpr b) {
  Value lhs = stage.index(a);
  return stage.create<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs,
                                     stage.index(b));
}

static Value compareWithZero(StageBuilder &stage, FloatTest test, Value value) {
  return stage.create<arith::CmpFOp>(test, value,
                                     stage.real(value.getType(), 0));
}

static Value subtractProduct(StageBuilder &stage, Value from, Value a,
                             Value b) {
  return stage.create<arith::SubFOp>(from, stage.create<arith::MulFOp>(a, b));
}

static Value asInteger(StageBuilder &stage, AffineExpr index) {
  return stage.create<arith::IndexCastOp>(stage.getBuilder().getI32Type(),
                                          stage.index(index));
}

auto Eliminator::iterate(int64_t count, Values state,
                         function_ref<Values(ValueRange, Counter)> step)
    -> Values {
  if (count <= maxUnrolled) {
    for (int64_t number : llvm::seq(count))
      state = step(state, [&](StageBuilder &) {
        return builder.getAffineConstantExpr(number);
      });
    return state;
  }
  auto read = [](StageBuilder &stage, ValueRange carries) {
    return stage.asIndex(stage.load(carries.back(), {}));
  };
  state.push_back(splat(builder.getI32IntegerAttr(0), {}));
  state = loop(
      state,
      [&](ValueRange carries) {
        return map({}, [&](StageBuilder &stage, Point) {
          return buildIsLess(stage, read(stage, carries),
                             builder.getAffineConstantExpr(count));
        });
      },
      [&](ValueRange carries) {
        Values next = step(carries.drop_back(), [&](StageBuilder &stage) {
          return read(stage, carries);
        });
        next.push_back(map({}, [&](StageBuilder &stage, Point) {
          return asInteger(stage, read(stage, carries) + 1);
        }));
        return next;
      });
  state.pop_back();
  return state;
}

Value Eliminator::widen(Value matrices) {
  ArrayRef<int64_t> shape = getShape(matrices);
  return convert(reshape(matrices, {batch, shape.end()[-2], shape.back()}),
                 getAccumulatorType(getElementTypeOrSelf(matrices)));
}

auto Eliminator::restore(ValueRange values) -> Values {
  Values restored;
  for (auto [value, result] : llvm::zip_equal(values, op->getResults()))
    restored.push_back(reshape(convert(value, getElementTypeOrSelf(result)),
                               getShape(result)));
  return restored;
}

Value Eliminator::findOnDiagonal(Value matrices, FloatTest test) {
  int64_t length = *llvm::min_element(getShape(matrices).drop_front());
  // Without a sign -1 is the largest, and it becomes 0.
  Value first = reduce(
      Combiner::UMin, batch, length, [&](StageBuilder &stage, Point point) {
        Value isFound = compareWithZero(
            stage, test, stage.load(matrices, {point[0], point[1], point[1]}));
        Value place = asInteger(stage, point[1]);
        return select(stage, isFound, place,
                      stage.integer(place.getType(), -1));
      });
  return map(batch, [&](StageBuilder &stage, Point point) {
    Value place = stage.load(first, point);
    return stage.create<arith::AddIOp>(place,
                                       stage.integer(place.getType(), 1));
  });
}

auto Eliminator::expand(CholeskyOp cholesky) -> Values {
  Value input = widen(cholesky.getInput());
  ArrayRef<int64_t> shape = getShape(input);
  auto step = [&](ValueRange state, Counter counter) -> Values {
    return {map(shape, [&](StageBuilder &stage, Point point) {
      AffineExpr row = point[1], column = point[2], k = counter(stage);
      auto at = [&](AffineExpr i, AffineExpr j) {
        return stage.load(state[0], {point[0], i, j});
      };
      Value own = at(row, column), pivot = at(k, k);
      Value root = stage.create<math::SqrtOp>(pivot);
      root = select(stage, compareWithZero(stage, FloatTest::OGT, pivot), root,
                    stage.real(root.getType(), NAN));
      Value left = stage.create<arith::DivFOp>(at(row, k), root);
      Value right = stage.create<arith::DivFOp>(at(column, k), root);
      Value rest = subtractProduct(stage, own, left, right);
      left = select(stage, isEqual(stage, row, k), root, left);
      rest = select(stage, isEqual(stage, column, k), left, rest);
      return select(stage, buildIsLess(stage, column, k), own, rest);
    })};
  };
  Value square = iterate(shape[1], {input}, step).front();
  Value lower = map(shape, [&](StageBuilder &stage, Point point) {
    Value element = stage.load(square, point),
          zero = stage.real(element.getType(), 0);
    return select(stage, buildIsLess(stage, point[1], point[2]), zero, element);
  });
  return restore({lower, findOnDiagonal(square, FloatTest::UNO)});
}

/// Returns the first row, from the step's on, with the largest element in its
/// column.
Value Eliminator::findPivots(Value matrices, Counter counter) {
  int64_t rows = getShape(matrices)[1];
  auto getSize = [&](StageBuilder &stage, Point point) {
    AffineExpr k = counter(stage);
    Value size = stage.create<math::AbsFOp>(
        stage.load(matrices, {point[0], point[1], k}));
    size = stage.create<arith::MaxNumFOp>(size, stage.real(size.getType(), 0));
    Value never = stage.real(size.getType(), -1);
    return select(stage, buildIsLess(stage, point[1], k), never, size);
  };
  Value largest = reduce(Combiner::MaxNum, batch, rows, getSize);
  return reduce(
      Combiner::Min, batch, rows, [&](StageBuilder &stage, Point point) {
        Value size = getSize(stage, point), row = asInteger(stage, point[1]);
        Value isLargest = stage.create<arith::CmpFOp>(
            FloatTest::OEQ, size, stage.load(largest, point[0]));
        return select(stage, isLargest, row,
                      stage.integer(row.getType(), rows));
      });
}

auto Eliminator::expand(LUOp lu) -> Values {
  Value input = widen(lu.getInput());
  ArrayRef<int64_t> shape = getShape(input);
  int64_t count = std::min(shape[1], shape[2]);
  auto step = [&](ValueRange state, Counter counter) -> Values {
    Value chosen = findPivots(state[0], counter);
    Value next = map(shape, [&](StageBuilder &stage, Point point) {
      AffineExpr row = point[1], column = point[2], k = counter(stage),
                 top = stage.asIndex(stage.load(chosen, point[0]));
      auto at = [&](AffineExpr i, AffineExpr j) {
        return stage.load(state[0], {point[0], i, j});
      };
      auto swapped = [&](AffineExpr j) {
        Value own = at(row, j), displaced = at(k, j), raised = at(top, j);
        own = select(stage, isEqual(stage, row, top), displaced, own);
        return select(stage, isEqual(stage, row, k), raised, own);
      };
      // Under a pivot of zero there are only zeros.
      Value pivot = at(top, k), one = stage.real(pivot.getType(), 1);
      pivot = select(stage, compareWithZero(stage, FloatTest::OEQ, pivot), one,
                     pivot);
      Value factor = stage.create<arith::DivFOp>(swapped(k), pivot),
            own = swapped(column);
      Value rest = subtractProduct(stage, own, factor, at(top, column));
      rest = select(stage, isEqual(stage, column, k), factor, rest);
      rest = select(stage, buildIsLess(stage, column, k), own, rest);
      return select(stage, buildIsLess(stage, k, row), rest, own);
    });
    return {next, map({batch, count}, [&](StageBuilder &stage, Point point) {
              Value earlier = stage.load(state[1], point);
              Value own = asInteger(
                  stage, stage.asIndex(stage.load(chosen, point[0])) + 1);
              return select(stage, isEqual(stage, point[1], counter(stage)),
                            own, earlier);
            })};
  };
  Values results = iterate(
      count, {input, splat(builder.getI32IntegerAttr(0), {batch, count})},
      step);
  results.push_back(findOnDiagonal(results.front(), FloatTest::OEQ));
  return restore(results);
}

auto Eliminator::expand(TriangularSolveOp solve) -> Values {
  Value matrix = widen(solve.getMatrix()), rhs = widen(solve.getRhs());
  ArrayRef<int64_t> shape = getShape(rhs);
  auto step = [&](ValueRange state, Counter counter) -> Values {
    return {map(shape, [&](StageBuilder &stage, Point point) {
      AffineExpr row = point[1], k = solve.getLower()
                                         ? counter(stage)
                                         : shape[1] - 1 - counter(stage);
      Value own = stage.load(state[0], point),
            known = stage.load(state[0], {point[0], k, point[2]});
      if (!solve.getUnit())
        known = stage.create<arith::DivFOp>(
            known, stage.load(matrix, {point[0], k, k}));
      Value rest = subtractProduct(
          stage, own, stage.load(matrix, {point[0], row, k}), known);
      rest = select(stage, isEqual(stage, row, k), known, rest);
      Value isDone = solve.getLower() ? buildIsLess(stage, row, k)
                                      : buildIsLess(stage, k, row);
      return select(stage, isDone, own, rest);
    })};
  };
  return restore(iterate(shape[1], {rhs}, step));
}

namespace {
struct ExpandLinearAlgebraPass
    : monograph::impl::ExpandLinearAlgebraBase<ExpandLinearAlgebraPass> {
  using Base::Base;

  void runOnOperation() override {
    auto expand = [&](auto op) {
      return Eliminator(op, maxUnrolled).expand(op);
    };
    expandAll<CholeskyOp>(getOperation(), expand);
    expandAll<LUOp>(getOperation(), expand);
    expandAll<TriangularSolveOp>(getOperation(), expand);
  }
};
} // namespace
