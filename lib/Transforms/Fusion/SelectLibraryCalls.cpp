//===- SelectLibraryCalls.cpp - Matrix products for a library -------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A factor that is not a strided matrix, such as the patches of a convolution,
// is first written out as one.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"
#include "monograph/Analysis/MatrixProduct.h"
#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_SELECTLIBRARYCALLS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using enum MatrixProduct::Axis;

/// Writing a factor out pays only if each element is then used this often.
constexpr int64_t minReuse = 16;
constexpr int64_t byteAlignment = 4;

namespace {
struct Operand {
  Value factor;
  MatrixProduct::Axis rows, columns;
  /// Set if the factor is a strided matrix, or has been written out.
  Value tensor = {};
  SmallVector<int64_t, 4> layout = {};
};
} // namespace

static void findLayout(const MatrixProduct &product, Operand &operand) {
  auto load = operand.factor.getDefiningOp<LoadOp>();
  if (!load || !load.getSymbols().empty())
    return;
  ArrayRef<int64_t> sizes = product.sizes;
  SmallVector<AffineExpr> axes = getDims(sizes.size(), load.getContext());
  AffineExpr position = simplifyIndex(
      getPosition(load).replaceDimsAndSymbols(product.getPoint(axes), {}),
      sizes);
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

static void writeOut(MatrixProduct &product, Operand &operand,
                     OpBuilder &builder) {
  ReduceOp reduce = product.reduce;
  llvm::SmallBitVector used = getUsedDims(operand.factor, reduce);
  bool isBatched =
      used.any() && size_t(used.find_first()) < product.shapes[Batch].size();
  // The copy goes the way that its source lies, if that is known.
  size_t rank = getOutputShape(reduce).size(),
         end = rank + product.shapes[K].size();
  Operation *source = operand.factor.getDefiningOp();
  while (source->getNumOperands() == 1 && !isa<LoadOp, IndexOp>(source))
    source = source->getOperand(0).getDefiningOp();
  bool isAlongK =
      operand.factor.getType().isInteger() ||
      (isa<LoadOp>(source) && isContiguous(cast<LoadOp>(source), rank, end) &&
       !isContiguous(cast<LoadOp>(source), 0, rank));
  MatrixProduct::Axis outer = operand.rows, inner = operand.columns;
  if (isAlongK && outer == K)
    std::swap(outer, inner);
  int64_t rows = product.sizes[outer], columns = product.sizes[inner];
  StageBuilder stage(builder, reduce.getLoc(),
                     {isBatched ? product.sizes[Batch] : 1, rows, columns});
  SmallVector<AffineExpr> positions(4, builder.getAffineConstantExpr(0));
  for (auto [axis, dim] :
       llvm::zip_equal(std::array{Batch, outer, inner}, stage.getDims()))
    positions[axis] = dim;

  IRMapping mapping;
  for (Operation &op : reduce.getBody()->without_terminator())
    stage.clone(op, mapping, product.getPoint(positions));
  MapOp map = stage.buildMap(mapping.lookup(operand.factor));
  setPool(map, getPool(reduce));
  operand.tensor = map.getResult(0);
  operand.layout = {0, isBatched ? rows * columns : 0, columns, 1};
  if (outer != operand.rows)
    std::swap(operand.layout[2], operand.layout[3]);
}

/// Returns the map that only adds a bias to the sums or rounds them, if any.
static MapOp matchEpilogue(MatrixProduct &product, Value &bias) {
  ReduceOp reduce = product.reduce;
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
  if (!reads(sum, identity) || type != product.lhs.getType() ||
      type.isInteger())
    return {};

  if (auto rounding = value.getDefiningOp<arith::TruncFOp>())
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
      getNumElements(term.getTensor()) != product.sizes[N] ||
      !reads(term, identity % product.sizes[N]))
    return {};
  // In unaligned rows the library cannot both split a sum and add a bias, and a
  // small result has more need of the first.
  constexpr int64_t alignedLength = 8, smallResult = 1 << 20;
  if (getByteSize(type) == 2 && getNumOutputs(reduce) <= smallResult &&
      (product.sizes[N] % alignedLength != 0 ||
       product.sizes[K] % alignedLength != 0))
    return {};
  bias = term.getTensor();
  return map;
}

/// The library multiplies bytes only if both sides lie along K in aligned rows.
static bool suitsByteKernels(const Operand &operand) {
  return operand.layout[operand.rows == K ? 2 : 3] == 1 &&
         llvm::all_of(operand.layout,
                      [](int64_t step) {
                        return step == 1 || step % byteAlignment == 0;
                      }) &&
         operand.layout[0] != 1 && operand.layout[1] != 1;
}

/// Returns why the library cannot have the product, if it does not get it.
static std::optional<StringRef> replaceWithGemm(MatrixProduct &product,
                                                ProductAttr choice) {
  Operand lhs = {product.lhs, M, K}, rhs = {product.rhs, K, N};
  bool isOfBytes = product.lhs.getType().isInteger();
  if (isOfBytes &&
      (product.sizes[K] % byteAlignment != 0 || product.sizes[N] % 4 != 0))
    return "the library multiplies bytes only in aligned rows";
  for (Operand *operand : {&lhs, &rhs}) {
    findLayout(product, *operand);
    if (isOfBytes && operand->tensor && !suitsByteKernels(*operand))
      operand->tensor = nullptr;
  }
  if ((!lhs.tensor && product.sizes[N] < minReuse) ||
      (!rhs.tensor && product.sizes[M] < minReuse))
    return "a factor is computed, and is used too seldom to be written out";

  Value bias;
  Operation *last = matchEpilogue(product, bias);
  if (!last)
    last = product.reduce;
  OpBuilder builder(last);
  for (Operand *operand : {&lhs, &rhs})
    if (!operand->tensor)
      writeOut(product, *operand, builder);
  auto gemm = GemmOp::create(
      builder, product.reduce.getLoc(), last->getResult(0).getType(),
      lhs.tensor, rhs.tensor, bias, product.sizes, lhs.layout, rhs.layout);
  setPool(gemm, getPool(last));
  annotate(gemm, choice);
  last->replaceAllUsesWith(gemm);
  if (last != product.reduce)
    last->erase();
  product.reduce.erase();
  return std::nullopt;
}

namespace {
struct SelectLibraryCallsPass
    : monograph::impl::SelectLibraryCallsBase<SelectLibraryCallsPass> {
  using Base::Base;

  void runOnOperation() override;
};
} // namespace

void SelectLibraryCallsPass::runOnOperation() {
  Target target = getTarget(getOperation());
  auto reductions =
      llvm::filter_to_vector(collectStages(getOperation()), [](StageOp stage) {
        return isa<ReduceOp>(*stage);
      });
  for (StageOp stage : reductions) {
    auto choice = getAnnotation<ProductAttr>(stage);
    std::optional<MatrixProduct> product = MatrixProduct::match(stage);
    // A choice that has its reason was made here, and others by hand.
    bool isByHand = choice && choice.getReason().empty();
    std::optional<StringRef> obstacle;
    if (!product) {
      obstacle = "it is not a product of two matrices";
    } else {
      choice = isByHand ? ProductAttr::get(&getContext(), choice.getLowering(),
                                           "it was written by hand")
               : choice ? choice
                        : product->choose(target, minProducts);
      annotate(stage, choice);
      if (choice.getLowering() == ProductLowering::Library)
        obstacle = replaceWithGemm(*product, choice);
      else if (choice.getLowering() == ProductLowering::Tiles &&
               !product->canBeTiled())
        obstacle = "tiles need one product of f32, f16 or bf16, with K a "
                   "multiple of 8";
    }
    if (obstacle && isByHand &&
        choice.getLowering() != ProductLowering::Reduction) {
      stage.emitOpError() << "cannot run as '"
                          << stringifyProductLowering(choice.getLowering())
                          << "': " << *obstacle;
      return signalPassFailure();
    }
    if (obstacle && product)
      annotate(stage, ProductAttr::get(&getContext(),
                                       ProductLowering::Reduction, *obstacle));
  }
}
