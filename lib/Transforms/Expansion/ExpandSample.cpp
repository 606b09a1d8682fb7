//===- ExpandSample.cpp - Sampling without a sort -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Scores are compared by their keys, which are unsigned integers. A search
// finds the least key that top-k keeps. Then the best element under the noise
// is picked, and the weight of those that rank before it says if top-p keeps
// it. If not, it is ruled out with all behind it, and the pick is made again.
// That is FlashInfer's sorting-free sampling, but with the same noise in each
// round, so the result is the one that a sort would give.
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Expander.h"
#include "monograph/Transforms/OrderKey.h"

namespace monograph {
#define GEN_PASS_DEF_EXPANDSAMPLE
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using Predicate = arith::CmpIPredicate;

/// A round of the search has this many pivots of each of three kinds.
constexpr int64_t numGroups = 32;
constexpr int64_t numKeys = int64_t{1} << 32;

namespace {
class SampleExpander : Expander {
public:
  explicit SampleExpander(SampleOp op)
      : Expander(op), op(op), rows(getShape(op.getScores())[0]),
        length(getShape(op.getScores())[1]), i64(builder.getI64Type()) {}

  Value expand();

private:
  Value getKey(StageBuilder &stage, Value score) {
    return stage.create<arith::ExtUIOp>(
        i64, buildOrderKey(stage, score, Combiner::Max));
  }
  Value loadKey(StageBuilder &stage, Point point) {
    return getKey(stage, stage.load(op.getScores(), point));
  }
  /// Returns an unsigned number that is larger for what is sorted earlier.
  Value getRank(StageBuilder &stage, Value key, AffineExpr index);
  /// Returns the index that a rank was made from.
  Value getIndex(StageBuilder &stage, Value rank);

  Value choosePivots(Value low, Value high);
  /// Returns for each row the least key that top-k keeps.
  Value findFloor();
  /// Returns the weight of the kept elements that `counts` accepts.
  Value weigh(Body counts);
  /// Picks among the elements that rank before `bound`. Returns the next bound,
  /// whether the pick is outside top-p, and the pick.
  Values pick(Value bound);

  SampleOp op;
  int64_t rows, length;
  Type i64;
  Value floor, peak, total;
};
} // namespace

static Value compare(StageBuilder &stage, Predicate predicate, Value a,
                     Value b) {
  return stage.create<arith::CmpIOp>(predicate, a, b);
}

Value SampleExpander::getRank(StageBuilder &stage, Value key,
                              AffineExpr index) {
  return stage.create<arith::OrIOp>(
      stage.create<arith::ShLIOp>(key, stage.integer(i64, 32)),
      stage.create<arith::XOrIOp>(
          stage.create<arith::IndexCastOp>(i64, stage.index(index)),
          stage.integer(i64, UINT32_MAX)));
}

Value SampleExpander::getIndex(StageBuilder &stage, Value rank) {
  Value mask = stage.integer(i64, UINT32_MAX);
  return stage.create<arith::XOrIOp>(stage.create<arith::AndIOp>(rank, mask),
                                     mask);
}

/// The best keys of interleaved groups find a small k at once, and the keys
/// just above them settle ties. Even steps bound the rounds for any k.
Value SampleExpander::choosePivots(Value low, Value high) {
  Value best = reduce(
      Combiner::UMax, {rows, numGroups}, llvm::divideCeil(length, numGroups),
      [&](StageBuilder &stage, Point point) {
        // Any number will do as a pivot, so reading past a row is harmless.
        Value key = loadKey(stage, {point[0], point[2] * numGroups + point[1]});
        return stage.create<arith::SelectOp>(
            compare(stage, Predicate::ult, key, stage.load(high, point[0])),
            key, stage.integer(i64, 0));
      });
  return map({rows, 3, numGroups}, [&](StageBuilder &stage, Point point) {
    auto getNumber = [&](AffineExpr index) {
      return stage.create<arith::IndexCastOp>(i64, stage.index(index));
    };
    Value start = stage.load(low, point[0]);
    Value width =
        stage.create<arith::SubIOp>(stage.load(high, point[0]), start);
    Value even = stage.create<arith::DivUIOp>(
        stage.create<arith::MulIOp>(width, getNumber(point[2])),
        stage.integer(i64, numGroups));
    return stage.create<arith::SelectOp>(
        buildIsWithin(stage, point[1], 2),
        stage.create<arith::AddIOp>(stage.load(best, {point[0], point[2]}),
                                    getNumber(point[1])),
        stage.create<arith::AddIOp>(start, even));
  });
}

/// At least k keys reach `low`, and fewer reach `high`.
Value SampleExpander::findFloor() {
  auto loadK = [&](StageBuilder &stage) {
    return stage.load(op.getTopK(), {});
  };
  Value end = map(rows, [&](StageBuilder &stage, Point) {
    Value cuts = compare(
        stage, Predicate::ult,
        stage.create<arith::SubIOp>(loadK(stage), stage.integer(i64, 1)),
        stage.integer(i64, length - 1));
    return stage.create<arith::SelectOp>(cuts, stage.integer(i64, numKeys),
                                         stage.integer(i64, 0));
  });
  auto isOpen = [&](ValueRange bounds) {
    return reduce(Combiner::Or, {}, rows, [&](StageBuilder &stage, Point row) {
      return compare(stage, Predicate::sgt,
                     stage.create<arith::SubIOp>(stage.load(bounds[1], row),
                                                 stage.load(bounds[0], row)),
                     stage.integer(i64, 1));
    });
  };
  auto narrow = [&](ValueRange bounds) -> Values {
    Value pivots = choosePivots(bounds[0], bounds[1]);
    Type i32 = builder.getI32Type();
    Value counts =
        reduce(Combiner::Add, getShape(pivots), length,
               [&](StageBuilder &stage, Point point) {
                 return stage.create<arith::ExtUIOp>(
                     i32, compare(stage, Predicate::uge,
                                  loadKey(stage, {point[0], point[3]}),
                                  stage.load(pivots, point.drop_back())));
               });
    auto tighten = [&](bool isLow) {
      return reduce(
          isLow ? Combiner::Max : Combiner::Min, rows, {3, numGroups},
          [&](StageBuilder &stage, Point point) -> Value {
            Value pivot = stage.load(pivots, point),
                  old = stage.load(bounds[isLow ? 0 : 1], point[0]),
                  count = stage.create<arith::ExtUIOp>(
                      i64, stage.load(counts, point));
            auto has = [&](Predicate predicate) {
              return compare(stage, predicate, count, loadK(stage));
            };
            if (isLow)
              return stage.create<arith::SelectOp>(
                  has(Predicate::sge), stage.create<arith::MaxSIOp>(pivot, old),
                  old);
            // A pivot that just k keys reach ends the search.
            pivot = stage.create<arith::AddIOp>(
                pivot, stage.create<arith::ExtUIOp>(i64, has(Predicate::eq)));
            return stage.create<arith::SelectOp>(
                has(Predicate::sle), stage.create<arith::MinSIOp>(pivot, old),
                old);
          });
    };
    return {tighten(true), tighten(false)};
  };
  return loop({splat(builder.getI64IntegerAttr(0), rows), end}, isOpen, narrow)
      .front();
}

Value SampleExpander::weigh(Body counts) {
  return reduce(
      Combiner::Add, rows, length, [&](StageBuilder &stage, Point point) {
        Value weight = stage.create<math::ExpOp>(stage.create<arith::SubFOp>(
            stage.load(op.getScores(), point), stage.load(peak, point[0])));
        return stage.create<arith::SelectOp>(counts(stage, point), weight,
                                             stage.real(weight.getType(), 0));
      });
}

Expander::Values SampleExpander::pick(Value bound) {
  Value best = reduce(
      Combiner::UMax, rows, length, [&](StageBuilder &stage, Point point) {
        Value noisy =
            stage.create<arith::AddFOp>(stage.load(op.getScores(), point),
                                        stage.load(op.getNoise(), point));
        Value isLeft = compare(stage, Predicate::ugt,
                               getRank(stage, loadKey(stage, point), point[1]),
                               stage.load(bound, point[0]));
        return stage.create<arith::SelectOp>(
            isLeft, getRank(stage, getKey(stage, noisy), point[1]),
            stage.integer(i64, 0));
      });
  auto loadIndex = [&](StageBuilder &stage, Point row) {
    return getIndex(stage, stage.load(best, row));
  };
  Value rank = map(rows, [&](StageBuilder &stage, Point row) {
    AffineExpr index = stage.asIndex(loadIndex(stage, row));
    return getRank(stage, loadKey(stage, {row[0], index}), index);
  });
  Value before = weigh([&](StageBuilder &stage, Point point) {
    return compare(stage, Predicate::ugt,
                   getRank(stage, loadKey(stage, point), point[1]),
                   stage.load(rank, point[0]));
  });
  Value isOutside = map(rows, [&](StageBuilder &stage, Point row) {
    using enum arith::CmpFPredicate;
    Value mass = stage.load(before, row), p = stage.load(op.getTopP(), {});
    Value limit = stage.create<arith::MulFOp>(p, stage.load(total, row));
    Value mayCut = stage.create<arith::AndIOp>(
        stage.create<arith::CmpFOp>(OGT, mass, stage.real(p.getType(), 0)),
        stage.create<arith::CmpFOp>(OLT, p, stage.real(p.getType(), 1)));
    return stage.create<arith::AndIOp>(
        mayCut, stage.create<arith::CmpFOp>(OGE, mass, limit));
  });
  Value next = map(rows, [&](StageBuilder &stage, Point row) {
    return stage.create<arith::SelectOp>(stage.load(isOutside, row),
                                         stage.load(rank, row),
                                         stage.load(bound, row));
  });
  return {next, isOutside, map(rows, loadIndex)};
}

Value SampleExpander::expand() {
  peak = reduce(Combiner::Max, rows, length,
                [&](StageBuilder &stage, Point point) {
                  return stage.load(op.getScores(), point);
                });
  floor = findFloor();
  total = weigh([&](StageBuilder &stage, Point point) {
    return compare(stage, Predicate::uge, loadKey(stage, point),
                   stage.load(floor, point[0]));
  });
  // No index is so large that a rank ends in zeros.
  Value bound = map(rows, [&](StageBuilder &stage, Point row) {
    return stage.create<arith::ShLIOp>(stage.load(floor, row),
                                       stage.integer(i64, 32));
  });
  auto isAnyOutside = [&](ValueRange picked) {
    return reduce(Combiner::Or, {}, rows, [&](StageBuilder &stage, Point row) {
      return stage.load(picked[1], row);
    });
  };
  return loop(pick(bound), isAnyOutside,
              [&](ValueRange picked) { return pick(picked[0]); })
      .back();
}

namespace {
struct ExpandSamplePass : monograph::impl::ExpandSampleBase<ExpandSamplePass> {
  void runOnOperation() override {
    expandAll<SampleOp>(getOperation(), [](SampleOp op) {
      return SampleExpander(op).expand();
    });
  }
};
} // namespace
