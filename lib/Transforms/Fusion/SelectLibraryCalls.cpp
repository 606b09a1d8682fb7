//===- SelectLibraryCalls.cpp - Find matrix products ----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A sum of products is a batch of matrix products if the last dimensions of
// its result belong to one factor alone, and those before them to the other.
// A factor that is not a strided matrix, such as the patches of a convolution,
// is first written out as one.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_SELECTLIBRARYCALLS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// Writing a factor out pays only if each element is then used this often.
constexpr int64_t minReuse = 16;

namespace {
/// The runs of a product's dimensions, in the order of its domain.
enum Axis { Batch, M, N, K };

struct Operand {
  /// The factor in the body of the reduction, before it is widened.
  Value factor;
  Axis rows, columns;
  /// Set if the factor is a strided matrix, or has been written out.
  Value tensor = {};
  SmallVector<int64_t, 4> layout = {};
};

class Product {
public:
  static std::optional<Product> match(ReduceOp reduce);

  void replaceWithGemm();

private:
  explicit Product(ReduceOp reduce) : reduce(reduce) {}

  /// Returns the point of the reduction at a position along each axis.
  SmallVector<AffineExpr> getPoint(ArrayRef<AffineExpr> positions) const;
  bool findAxes();
  void findLayout(Operand &operand);
  void writeOut(Operand &operand, OpBuilder &builder);
  /// Returns the map that only adds a bias to the sums or rounds them, if any.
  MapOp matchEpilogue(Value &bias);

  ReduceOp reduce;
  Operand lhs, rhs;
  std::array<SmallVector<int64_t>, 4> shapes;
  std::array<int64_t, 4> sizes = {};
};
} // namespace

static Value lookThroughWidening(Value value) {
  auto widening = value.getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : value;
}

SmallVector<AffineExpr>
Product::getPoint(ArrayRef<AffineExpr> positions) const {
  SmallVector<AffineExpr> point;
  for (auto [position, shape] : llvm::zip_equal(positions, shapes))
    llvm::append_range(point, delinearizeIndex(position, shape));
  return point;
}

bool Product::findAxes() {
  SmallVector<int64_t> shape = getOutputShape(reduce);
  llvm::SmallBitVector inLhs = getUsedDims(lhs.factor, reduce);
  llvm::SmallBitVector inRhs = getUsedDims(rhs.factor, reduce);
  auto findStart = [&](size_t end, const llvm::SmallBitVector &other) {
    while (end > 0 && (shape[end - 1] == 1 || !other[end - 1]))
      --end;
    return end;
  };
  if (findStart(shape.size(), inRhs) < findStart(shape.size(), inLhs)) {
    std::swap(lhs.factor, rhs.factor);
    std::swap(inLhs, inRhs);
  }
  size_t n = findStart(shape.size(), inLhs), m = findStart(n, inRhs);
  shapes[Batch].assign(shape.begin(), shape.begin() + m);
  shapes[M].assign(shape.begin() + m, shape.begin() + n);
  shapes[N].assign(shape.begin() + n, shape.end());
  shapes[K].assign(reduce.getExtents());
  for (auto [size, extents] : llvm::zip_equal(sizes, shapes))
    size = ShapedType::getNumElements(extents);
  return sizes[M] > 1 && sizes[N] > 1 && llvm::all_of(sizes, [](int64_t size) {
           return size > 0 && size <= INT32_MAX;
         });
}

void Product::findLayout(Operand &operand) {
  auto load = operand.factor.getDefiningOp<LoadOp>();
  if (!load || !load.getSymbols().empty())
    return;
  SmallVector<AffineExpr> axes = getDims(sizes.size(), load.getContext());
  AffineExpr position = simplifyIndex(
      getPosition(load).replaceDimsAndSymbols(getPoint(axes), {}), sizes);
  LinearForm form = getLinearForm(position, sizes);
  if (!getIndexRange(position, sizes)
           .isWithin(getNumElements(load.getTensor())) ||
      !llvm::all_of(form.terms, [](const LinearForm::Term &term) {
        return isa<AffineDimExpr>(term.atom) && term.factor > 0;
      }))
    return;

  int64_t rowStride = form.getFactor(axes[operand.rows]);
  int64_t columnStride = form.getFactor(axes[operand.columns]);
  if (!(columnStride == 1 && rowStride >= sizes[operand.columns]) &&
      !(rowStride == 1 && columnStride >= sizes[operand.rows]))
    return;
  operand.tensor = load.getTensor();
  operand.layout = {form.constant, form.getFactor(axes[Batch]), rowStride,
                    columnStride};
}

std::optional<Product> Product::match(ReduceOp reduce) {
  auto product =
      StageOp(reduce).getYieldedValues()[0].getDefiningOp<arith::MulFOp>();
  if (!product || reduce.getCombiner() != Combiner::Add ||
      product.getType().getIntOrFloatBitWidth() < 32 || !isStraightLine(reduce))
    return std::nullopt;

  Product result(reduce);
  result.lhs = {lookThroughWidening(product.getLhs()), M, K};
  result.rhs = {lookThroughWidening(product.getRhs()), K, N};
  if (result.lhs.factor.getType() != result.rhs.factor.getType() ||
      product.getType().isF64()) {
    result.lhs.factor = product.getLhs();
    result.rhs.factor = product.getRhs();
  }
  if (!result.findAxes())
    return std::nullopt;
  result.findLayout(result.lhs);
  result.findLayout(result.rhs);
  if ((!result.lhs.tensor && result.sizes[N] < minReuse) ||
      (!result.rhs.tensor && result.sizes[M] < minReuse))
    return std::nullopt;
  return result;
}

void Product::writeOut(Operand &operand, OpBuilder &builder) {
  llvm::SmallBitVector used = getUsedDims(operand.factor, reduce);
  bool isBatched =
      used.any() && size_t(used.find_first()) < shapes[Batch].size();
  int64_t rows = sizes[operand.rows], columns = sizes[operand.columns];
  StageBuilder stage(builder, reduce.getLoc(),
                     {isBatched ? sizes[Batch] : 1, rows, columns});
  SmallVector<AffineExpr> positions(4, builder.getAffineConstantExpr(0));
  for (auto [axis, dim] : llvm::zip_equal(
           std::array{Batch, operand.rows, operand.columns}, stage.getDims()))
    positions[axis] = dim;

  IRMapping mapping;
  for (Operation &op : reduce.getBody()->without_terminator())
    stage.clone(op, mapping, getPoint(positions));
  MapOp map = stage.buildMap(mapping.lookup(operand.factor));
  setPool(map, getPool(reduce));
  operand.tensor = map.getResult(0);
  operand.layout = {0, isBatched ? rows * columns : 0, columns, 1};
}

MapOp Product::matchEpilogue(Value &bias) {
  auto sum =
      reduce->hasOneUse() ? dyn_cast<LoadOp>(*reduce->user_begin()) : LoadOp();
  auto map = sum ? dyn_cast<MapOp>(sum->getParentOp()) : MapOp();
  if (!map || map->getBlock() != reduce->getBlock() ||
      map.getNumResults() != 1 || !isStraightLine(map) ||
      getNumOutputs(map) != getNumOutputs(reduce))
    return {};
  auto reads = [&](LoadOp load, AffineExpr position) {
    return areEqualIndices(getPosition(load), position, map.getShape());
  };
  AffineExpr identity = getIdentityPosition(map.getShape(), map.getContext());
  Value value = StageOp(map).getYieldedValues()[0];
  Type type = value.getType();
  if (!reads(sum, identity) || type != lhs.factor.getType())
    return {};

  if (auto rounding = value.getDefiningOp<arith::TruncFOp>();
      rounding && !rounding.getRoundingmode())
    value = rounding.getIn();
  if (value == sum)
    return map;
  auto add = value.getDefiningOp<arith::AddFOp>();
  if (!add || !llvm::is_contained(add->getOperands(), sum.getResult()))
    return {};
  auto term =
      lookThroughWidening(add.getLhs() == sum ? add.getRhs() : add.getLhs())
          .getDefiningOp<LoadOp>();
  if (!term || term.getType() != type ||
      getNumElements(term.getTensor()) != sizes[N] ||
      !reads(term, identity % sizes[N]))
    return {};
  bias = term.getTensor();
  return map;
}

void Product::replaceWithGemm() {
  Value bias;
  Operation *last = matchEpilogue(bias);
  if (!last)
    last = reduce;
  OpBuilder builder(last);
  for (Operand *operand : {&lhs, &rhs})
    if (!operand->tensor)
      writeOut(*operand, builder);
  auto gemm = GemmOp::create(builder, reduce.getLoc(),
                             last->getResult(0).getType(), lhs.tensor,
                             rhs.tensor, bias, sizes, lhs.layout, rhs.layout);
  setPool(gemm, getPool(last));
  last->replaceAllUsesWith(gemm);
  if (last != reduce)
    last->erase();
  reduce.erase();
}

namespace {
struct SelectLibraryCallsPass
    : monograph::impl::SelectLibraryCallsBase<SelectLibraryCallsPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<ReduceOp> candidates;
    for (StageOp stage : collectStages(getOperation()))
      if (isa<ReduceOp>(*stage) && getNumPoints(stage) >= minProducts)
        candidates.push_back(cast<ReduceOp>(*stage));
    for (ReduceOp reduce : candidates)
      if (std::optional<Product> product = Product::match(reduce))
        product->replaceWithGemm();
  }
};
} // namespace
