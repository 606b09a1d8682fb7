//===- Layout.cpp - Where the elements of a varying tensor lie ------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layout.h"

#include "monograph/Transforms/InputLimits.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::bounded;

int64_t bounded::getCapacity(const Size &size, const SizeContext &context) {
  if (std::optional<int64_t> constant = size.getConstant())
    return std::max<int64_t>(*constant, 0);
  return int64_t(
      std::clamp<double>(context.getRange(size).max, 1, limits::maxElements));
}

Layout Layout::get(ArrayRef<Size> sizes, const SizeContext &context,
                   const std::optional<Packing> &packing, size_t numReduced) {
  Layout layout;
  for (const Size &size : sizes) {
    int64_t capacity = getCapacity(size, context);
    layout.extents.push_back(
        {size, capacity, context.getRange(size).min >= double(capacity)});
  }
  if (!packing)
    return layout;
  unsigned first = llvm::find(sizes, packing->first) - sizes.begin(),
           second = llvm::find(sizes, packing->second) - sizes.begin();
  auto [outer, inner] = std::minmax(first, second);
  size_t numKept = sizes.size() - numReduced;
  if (inner < sizes.size() && (outer < numKept) == (inner < numKept))
    layout.pair = {outer, inner,
                   getCapacity(packing->first * packing->second, context)};
  return layout;
}

SmallVector<int64_t> Layout::getShape() const {
  SmallVector<int64_t> shape;
  for (const Extent &extent : extents)
    shape.push_back(extent.capacity);
  if (pair) {
    shape[pair->outer] = 1;
    shape[pair->inner] = pair->capacity;
  }
  return shape;
}

Layout Layout::unpack(unsigned dim) const {
  return pair && pair->contains(dim) ? Layout{extents} : *this;
}

Layout Layout::drop(unsigned dim) const {
  Layout rest = *this;
  rest.extents.erase(rest.extents.begin() + dim);
  if (rest.pair) {
    rest.pair->outer -= rest.pair->outer > dim;
    rest.pair->inner -= rest.pair->inner > dim;
  }
  return rest;
}

bool bounded::staysPacked(AttentionOp op, const SizeAnalysis &analysis,
                          const std::optional<Packing> &packing) {
  auto isPacked = [&](Value operand) {
    Sizes sizes = analysis.getExtents(operand);
    return std::minmax(sizes[0], sizes[2]) ==
               std::minmax(packing->first, packing->second) &&
           ShapedType::isStaticShape(
               {getShape(operand)[1], getShape(operand)[3]});
  };
  return packing && isPacked(op.getQuery()) && isPacked(op.getKey()) &&
         isPacked(op.getValue()) &&
         FusedAttentionAttr::supports(getTarget(op), op.getQuery().getType(),
                                      op.getValue().getType(),
                                      /*isPacked=*/true);
}
