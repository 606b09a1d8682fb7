//===- Buckets.cpp - Ranges of sizes that share a body --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The sizes of the arguments span a box. The box whose smallest shape would
// waste the most time is cut in two, until none wastes much.
//
//===----------------------------------------------------------------------===//

#include "Buckets.h"

#include "CostModel.h"

#include <set>

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

static void limitPairs(SizeContext &context, const Packing &packing,
                       double most) {
  for (const Size &size :
       {packing.first, packing.second, packing.first * packing.second})
    context.narrow(size, {0, most});
}

SizeContext Buckets::narrow(SizeContext context, const Box &box) const {
  if (packing)
    limitPairs(context, *packing, box[0].max);
  for (auto [axis, range] :
       llvm::drop_begin(llvm::zip_equal(axes, box), packing.has_value()))
    context.narrow(axis, range);
  return context;
}

SizeContext Buckets::narrow(SizeContext context, size_t bucket) const {
  return narrow(std::move(context), boxes[bucket]);
}

Size Buckets::getSelector(SizeContext &context) const {
  Size selector;
  for (auto [number, box] : llvm::enumerate(boxes)) {
    Size term = int64_t(number);
    for (auto [axis, range] : llvm::zip_equal(axes, box))
      term = term * context.isAtMost(int64_t(range.min), axis) *
             context.isAtMost(axis, int64_t(range.max));
    selector = selector + term;
  }
  return selector;
}

/// Two extents of an argument are packed if nearly all work follows their
/// product. A bucket then serves every shape with about as many pairs.
void Buckets::choosePacking(func::FuncOp function, const SizeAnalysis &analysis,
                            ArrayRef<Sizes> arguments) {
  constexpr double fewerPairs = 16, leastSaving = 8;
  std::set<std::pair<Size, Size>> tried;
  for (const Sizes &extents : arguments) {
    Sizes varying = llvm::filter_to_vector<4>(extents, [&](const Size &size) {
      return llvm::is_contained(axes, size);
    });
    if (varying.size() < 2 || varying[0] == varying[1] ||
        !tried.insert(std::minmax(varying[0], varying[1])).second)
      continue;
    Packing candidate = {varying[0], varying[1]};
    CostModel model(function, analysis, candidate);
    SizeContext context = analysis.getAssumed();
    double whole = model.estimateWork(context);
    limitPairs(
        context, candidate,
        std::ceil(context.getRange(varying[0] * varying[1]).max / fewerPairs));
    if (model.estimateWork(context) * leastSaving <= whole) {
      packing = candidate;
      return;
    }
  }
}

/// Returns the number in `range` that has the most factors of two, which suits
/// both kernels and people.
static double getRoundest(Interval range) {
  for (double unit = 0x1p52;; unit /= 2)
    if (double multiple = std::floor(range.max / unit) * unit;
        multiple >= range.min)
      return multiple;
}

void Buckets::split(size_t bucket, Cost cost) {
  Box upper = boxes[bucket];
  auto costUpTo = [&](size_t axis, double most) {
    Box lower = upper;
    lower[axis].max = most;
    return cost(lower);
  };
  auto getLeast = [&](size_t axis) {
    return upper[axis].min == upper[axis].max ? INFINITY
                                              : costUpTo(axis, upper[axis].min);
  };
  auto leasts = llvm::map_to_vector(llvm::seq(axes.size()), getLeast);
  size_t axis = llvm::min_element(leasts) - leasts.begin();

  // Both halves waste the same factor if the cut is at the geometric mean.
  double wanted = std::sqrt(leasts[axis] * cost(upper));
  Interval room = {upper[axis].min, upper[axis].max - 1};
  auto cuts = llvm::seq(int64_t(room.min), int64_t(room.max));
  double cut =
      room.min +
      double(llvm::partition_point(cuts,
                                   [&](int64_t most) {
                                     return costUpTo(axis, double(most)) <
                                            wanted;
                                   }) -
             cuts.begin());
  double slack = std::floor(std::min(cut - room.min, room.max - cut) / 4);
  cut = getRoundest({cut - slack, cut + slack});

  boxes[bucket][axis].max = cut;
  upper[axis].min = cut + 1;
  boxes.insert(boxes.begin() + bucket + 1, upper);
}

/// Each bucket takes as long to compile as the whole function would.
static size_t getMostBuckets(func::FuncOp function) {
  constexpr size_t mostStages = 100'000;
  size_t numStages = 1;
  function.walk([&](StageOp) { ++numStages; });
  return std::clamp<size_t>(mostStages / numStages, 1,
                            getTarget(function).hasThreads() ? 24 : 16);
}

Buckets::Buckets(func::FuncOp function, SizeAnalysis &analysis,
                 ArrayRef<Sizes> arguments, unsigned count) {
  SizeContext &context = analysis.getProved();
  for (auto [argument, extents] : llvm::enumerate(arguments))
    for (auto [dim, size] : llvm::enumerate(extents))
      if (!size.getConstant() && size == context.getExtent(argument, dim))
        axes.push_back(size);
  choosePacking(function, analysis, arguments);
  if (packing) {
    llvm::erase(axes, packing->first);
    llvm::erase(axes, packing->second);
    // Each of the two is then bounded too, even if the other is 0.
    axes.insert(axes.begin(), context.max(packing->first, 1) *
                                  context.max(packing->second, 1));
  }
  boxes = {llvm::map_to_vector<2>(
      axes, [&](const Size &axis) { return context.getRange(axis); })};

  CostModel model(function, analysis, packing);
  auto cost = [&](const Box &box) {
    return model.estimate(narrow(analysis.getAssumed(), box));
  };
  auto getWaste = [&](const Box &box) {
    Box least = box;
    for (Interval &range : least)
      range.max = range.min;
    bool isPoint = llvm::all_of(
        box, [](Interval range) { return range.min == range.max; });
    return isPoint ? 0 : cost(box) / cost(least);
  };
  double tolerated = getTarget(function).hasThreads() ? 1.2 : 2;
  for (size_t most = count ? count : getMostBuckets(function); size() < most;) {
    auto wastes = llvm::map_to_vector(boxes, getWaste);
    auto *worst = llvm::max_element(wastes);
    if (*worst <= (count ? 0 : tolerated))
      break;
    split(worst - wastes.begin(), cost);
  }
}
