//===- CostModel.cpp - How time grows with capacities ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CostModel.h"

#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

namespace {
/// What a device does in a microsecond, and the microseconds of a launch.
struct Speeds {
  double bytes, narrowProducts, wideProducts, launch;
};
} // namespace

constexpr Speeds gpuSpeeds = {3e6, 3e8, 2e7, 3}, cpuSpeeds = {2e4, 3e4, 3e4, 1};
/// No bucket is worth making to save a part of this.
constexpr double callTime = 50;
constexpr double tripsOfALoop = 8;

/// Returns the type of the factors, if `op` is a sum of products.
static Type getFactorType(Operation *op) {
  if (isa<AttentionOp, ConvolutionOp>(op))
    return getElementTypeOrSelf(op->getOperand(0));
  auto reduce = dyn_cast<ReduceOp>(op);
  Operation *term =
      reduce ? StageOp(reduce).getYieldedValues()[0].getDefiningOp() : nullptr;
  if (!isa_and_present<arith::MulFOp, arith::MulIOp>(term))
    return {};
  return lookThroughWidening(term->getOperand(0)).getType();
}

CostModel::CostModel(func::FuncOp function, const SizeAnalysis &analysis,
                     std::optional<Packing> packing)
    : packing(std::move(packing)), fixedTime(callTime) {
  bool isGPU = getTarget(function).hasThreads();
  const Speeds &speeds = isGPU ? gpuSpeeds : cpuSpeeds;
  function.walk([&](Operation *op) {
    if (!isa<StageOp, CompositeOp, ArgReduceOp>(op) || op->getNumResults() == 0)
      return;
    Work work = {{}, 0, /*canBePacked=*/true};
    if (auto stage = dyn_cast<StageOp>(op)) {
      work.domain = analysis.getDomain(stage);
      if (auto reduce = dyn_cast<ReduceOp>(op))
        work.numReduced = reduce.getExtents().size();
    } else if (auto attention = dyn_cast<AttentionOp>(op)) {
      work.domain = analysis.getExtents(attention.getQuery());
      work.domain.append({analysis.getExtents(attention.getKey())[2], 2});
      work.canBePacked = staysPacked(attention, analysis, this->packing);
    } else if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
      work.domain = analysis.getExtents(convolution);
      work.domain.append(llvm::to_vector(
          llvm::drop_begin(analysis.getExtents(convolution.getFilter()))));
      work.canBePacked = false;
    } else {
      work.domain = analysis.getExtents(op->getOperand(0));
    }

    // Most maps join another op's kernel.
    constexpr double shareOfAMap = 0.25;
    Type element = getElementTypeOrSelf(op->getResult(0));
    double rate = double(getByteSize(element)) / speeds.bytes *
                  (isa<MapOp>(op) ? shareOfAMap : 1);
    if (Type factor = getFactorType(op))
      rate = 1 / (getByteSize(factor) <= 2 ? speeds.narrowProducts
                                           : speeds.wideProducts);
    double trips = op->getParentOfType<WhileOp>() ? tripsOfALoop : 1;
    rates[work] += trips * rate;
    if (isa<ReduceOp>(op) && getFactorType(op) && isGPU)
      starts[llvm::filter_to_vector<4>(
          ArrayRef(work.domain).drop_back(work.numReduced),
          [](const Size &size) { return !size.getConstant(); })] +=
          trips * speeds.launch;
    else if (!isa<MapOp>(op))
      fixedTime += trips * speeds.launch;
  });
}

/// Tiles of few rows join their neighbours, and a library is slow to start.
static double countLaunches(double rows) {
  return rows <= MatrixProduct::fewTiledRows    ? 0.4
         : rows <= MatrixProduct::wideTile      ? 0.9
         : rows <= MatrixProduct::mostTiledRows ? 1.3
                                                : 1.9;
}

static double countPoints(const Layout &layout) {
  double count = 1;
  for (int64_t extent : layout.getShape())
    count *= double(extent);
  return count;
}

double CostModel::estimate(const SizeContext &context) const {
  double total = fixedTime + estimateWork(context);
  for (const auto &[rows, time] : starts)
    total +=
        time * countLaunches(countPoints(Layout::get(rows, context, packing)));
  return total;
}

double CostModel::estimateWork(const SizeContext &context) const {
  double total = 0;
  for (const auto &[work, rate] : rates)
    total += rate *
             countPoints(Layout::get(work.domain, context,
                                     work.canBePacked ? packing : std::nullopt,
                                     work.numReduced));
  return total;
}
