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

#include "Epilogue.h"
#include "Parts.h"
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

/// A copy of a factor goes the way that its source lies, if that is known.
static bool liesAlongK(const MatrixProduct &product, Value factor) {
  size_t rank = getOutputShape(product.reduce).size(),
         end = rank + product.shapes[K].size();
  if (factor.getType().isInteger() || (product.packed && factor == product.rhs))
    return true;
  // A weight comes before its zero point and its scale.
  Operation *source = factor.getDefiningOp();
  while (source &&
         (source->getNumOperands() == 1 ||
          isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::AndIOp,
              arith::ShRUIOp>(source)) &&
         !isa<LoadOp, IndexOp>(source))
    source = source->getOperand(0).getDefiningOp();
  auto load = dyn_cast_if_present<LoadOp>(source);
  if (!load || isContiguous(load, 0, rank))
    return false;
  ArrayRef<AffineExpr> place = load.getMap().getResults();
  return isContiguous(load, rank, end) ||
         (load.getType().isInteger() && !place.empty() &&
          place.back().isFunctionOfDim(end - 1));
}

static void writeOut(MatrixProduct &product, Operand &operand,
                     OpBuilder &builder) {
  ReduceOp reduce = product.reduce;
  llvm::SmallBitVector used = getUsedDims(operand.factor, reduce);
  bool isBatched =
      used.any() && size_t(used.find_first()) < product.shapes[Batch].size();
  MatrixProduct::Axis outer = operand.rows, inner = operand.columns;
  if (outer == K && liesAlongK(product, operand.factor))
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

static Epilogue::Abilities getAbilities(const MatrixProduct &product,
                                        const Operand &lhs,
                                        const Operand &rhs) {
  constexpr int64_t alignedLength = 8, smallResult = 1 << 20,
                    largeResult = 1 << 18;
  auto isAligned = [](int64_t length) { return length % alignedLength == 0; };
  auto hasAlignedRows = [&](const Operand &operand) {
    return llvm::all_of(
               operand.layout,
               [&](int64_t step) { return step == 1 || isAligned(step); }) &&
           (!operand.tensor || operand.layout[0] != 1);
  };
  Type type = product.lhs.getType();
  int64_t numOutputs = getNumOutputs(product.reduce);
  bool hasAlignedSizes =
      isAligned(product.sizes[N]) && isAligned(product.sizes[K]);
  bool takesMore = hasAlignedSizes && product.sizes[Batch] == 1 &&
                   !type.isF64() && hasAlignedRows(lhs) && hasAlignedRows(rhs);
  return {
      // In unaligned rows the library cannot both split a sum and add a bias,
      // and a small result has more need of the first.
      .bias = hasAlignedSizes || !isHalf(type) || numOutputs > smallResult,
      // A small one is free in the kernel that follows.
      .residual = takesMore && numOutputs >= largeResult,
      .relu = takesMore,
      // The library's tanh has some eleven bits.
      .gelu = takesMore && type.isBF16()};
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

  Epilogue epilogue(product.reduce, product.lhs.getType(), product.sizes[N], 1,
                    getAbilities(product, lhs, rhs));
  Value result = epilogue.getResult(), residual = epilogue.getResidual();
  Expander expander(result.getDefiningOp());
  OpBuilder &builder = expander.builder;
  for (Operand *operand : {&lhs, &rhs})
    if (!operand->tensor)
      writeOut(product, *operand, builder);
  Value bias = epilogue.buildBias(expander);
  Location location = product.reduce.getLoc();
  Operation *call;
  if (!residual && epilogue.getActivation() == Activation::None) {
    call =
        GemmOp::create(builder, location, result.getType(), lhs.tensor,
                       rhs.tensor, bias, product.sizes, lhs.layout, rhs.layout);
  } else {
    SmallVector<Value> inputs = {lhs.tensor, rhs.tensor, bias, residual};
    llvm::erase(inputs, Value());
    call = LibraryCallOp::create(
        builder, location, result.getType(),
        MatmulAttr::get(builder.getContext(),
                        builder.getDenseI64ArrayAttr(product.sizes),
                        builder.getDenseI64ArrayAttr(lhs.layout),
                        builder.getDenseI64ArrayAttr(rhs.layout),
                        residual != nullptr, epilogue.getActivation()),
        inputs);
  }
  annotate(call, choice);
  epilogue.replaceWith(expander.finish(call));
  return std::nullopt;
}

/// The library would cut the long sums of a small product into parts, but add
/// those up in so few blocks that this takes as long as the product. So it is
/// given the parts, as a batch.
static void splitIfThin(StageOp stage, const Target &target,
                        int64_t minProducts) {
  constexpr int64_t tileSide = 64, fewestParts = 32, longestPart = 256;
  std::optional<MatrixProduct> product = MatrixProduct::match(stage);
  if (!product || getAnnotation<ProductAttr>(stage) || !target.hasThreads() ||
      !product->lhs.getType().isF32() || product->sizes[Batch] != 1 ||
      product->shapes[K].size() != 1 ||
      product->choose(target, minProducts).getLowering() !=
          ProductLowering::Library)
    return;
  int64_t length = product->sizes[K];
  int64_t numTiles = llvm::divideCeil(product->sizes[M], tileSide) *
                     llvm::divideCeil(product->sizes[N], tileSide);
  int64_t numParts =
      chooseNumParts(length, numTiles, /*work=*/0, target.multiprocessors);
  if (numParts < fewestParts || length % numParts != 0 ||
      length / numParts > longestPart)
    return;
  ReduceOp parts = splitIntoParts(product->reduce, numParts, /*partDim=*/0);
  annotate(parts, ProductAttr::get(parts.getContext(), ProductLowering::Library,
                                   "its long sums are cut into a batch"));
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
  for (StageOp stage : collectStages(getOperation()))
    splitIfThin(stage, target, minProducts);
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
