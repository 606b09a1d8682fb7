//===- KernelAliasing.cpp - What a kernel can do in place -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The blocks of a kernel are unordered. Each runs the stages in order on its
// own rows, and a thread loads all that an element needs before it stores it.
// So a stage may write over an argument if each load from that argument is
//
// - in the same stage, from the one element that the thread will store, or
// - in an earlier stage, from a row that belongs to the same block.
//
//===----------------------------------------------------------------------===//

#include "KernelAliasing.h"

#include "monograph/Analysis/Stages.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace monograph;

namespace {
/// Writes the indices in one stage as expressions with common symbols.
class StageIndices {
public:
  explicit StageIndices(StageOp stage)
      : stage(stage), context(stage.getContext()), domain(stage.getDomain()) {}

  /// Returns true if `load` reads what its thread stores, and no other stores.
  bool readsOwnElement(LoadOp load);
  /// Returns true if `load` keeps to the row that its thread is in.
  bool readsOwnRow(LoadOp load, int64_t rows);

private:
  AffineExpr getExpr(Value index);
  SmallVector<AffineExpr> getExprs(AffineMap map, ValueRange operands);
  AffineExpr getPosition(LoadOp load) {
    return linearizeIndex(getExprs(load.getMap(), load.getSymbols()),
                          getShape(load.getTensor()), context);
  }

  bool dependsOnPoint(AffineExpr expr) const;
  bool areSymbolsUniform() const;
  bool isInjective(ArrayRef<AffineExpr> place) const;

  StageOp stage;
  MLIRContext *context;
  SmallVector<int64_t> domain;
  SmallVector<Value> symbols;
};
} // namespace

AffineExpr StageIndices::getExpr(Value index) {
  if (auto op = index.getDefiningOp<IndexOp>())
    return getExprs(op.getMap(), op.getSymbols()).front();
  if (APInt constant; matchPattern(index, m_ConstantInt(&constant)))
    return getAffineConstantExpr(constant.getSExtValue(), context);
  size_t position = llvm::find(symbols, index) - symbols.begin();
  if (position == symbols.size())
    symbols.push_back(index);
  return getAffineSymbolExpr(position, context);
}

SmallVector<AffineExpr> StageIndices::getExprs(AffineMap map,
                                               ValueRange operands) {
  auto replacements =
      llvm::map_to_vector(operands, [&](Value v) { return getExpr(v); });
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
    return expr.replaceSymbols(replacements);
  });
}

bool StageIndices::dependsOnPoint(AffineExpr expr) const {
  return llvm::any_of(llvm::seq(domain.size()), [&](unsigned dim) {
    return domain[dim] > 1 && expr.isFunctionOfDim(dim);
  });
}

/// Returns true if the symbols have the same values at every point.
bool StageIndices::areSymbolsUniform() const {
  llvm::SetVector<Value> values(llvm::from_range, symbols);
  for (size_t i = 0; i < values.size(); ++i) {
    Operation *op = values[i].getDefiningOp();
    if (!op || op->getNumRegions() != 0)
      return false;
    AffineMap map;
    if (auto load = dyn_cast<LoadOp>(op))
      map = load.getMap();
    else if (auto index = dyn_cast<IndexOp>(op))
      map = index.getMap();
    if (map && llvm::any_of(map.getResults(), [&](AffineExpr expr) {
          return dependsOnPoint(expr);
        }))
      return false;
    for (Value operand : op->getOperands())
      if (!isa<TensorType>(operand.getType()))
        values.insert(operand);
  }
  return true;
}

/// Returns true if each dimension can be recovered from one index of `place`.
bool StageIndices::isInjective(ArrayRef<AffineExpr> place) const {
  SmallVector<int64_t> unknown = domain;
  for (AffineExpr index : place) {
    auto varying = llvm::filter_to_vector(
        getLinearForm(index, domain).terms,
        [&](LinearForm::Term term) { return dependsOnPoint(term.atom); });
    if (varying.size() != 1)
      continue;
    if (auto dim = dyn_cast<AffineDimExpr>(varying.front().atom))
      unknown[dim.getPosition()] = 1;
  }
  return llvm::all_of(unknown, [](int64_t extent) { return extent <= 1; }) &&
         areSymbolsUniform();
}

bool StageIndices::readsOwnElement(LoadOp load) {
  if (getNumPoints(stage) == 1)
    return true;
  if (isa<MapOp>(stage))
    return areEqualIndices(getPosition(load),
                           getIdentityPosition(domain, context), domain);
  if (!isa<ScatterOp>(stage))
    return false;
  auto place = llvm::map_to_vector(stage.getYieldedValues().drop_front(),
                                   [&](Value v) { return getExpr(v); });
  return isInjective(place) &&
         areEqualIndices(
             getPosition(load),
             linearizeIndex(place, getShape(stage->getResult(0)), context),
             domain);
}

bool StageIndices::readsOwnRow(LoadOp load, int64_t rows) {
  return isInOwnRow(stage, getPosition(load), getNumElements(load.getTensor()),
                    rows);
}

static bool isReplicated(KernelOp kernel, Operation *stage) {
  return kernel.getRows() > 1 &&
         kernel.getReplicated()[std::distance(kernel.getBody()->begin(),
                                              stage->getIterator())];
}

/// Returns true if `load` is sure to come before `writer` stores its element.
static bool precedesStore(KernelOp kernel, LoadOp load, StageOp writer) {
  auto reader = load->getParentOfType<StageOp>();
  if (isReplicated(kernel, reader) || isReplicated(kernel, writer))
    return false;
  if (reader == writer)
    return StageIndices(reader).readsOwnElement(load);
  if (!reader->isBeforeInBlock(writer))
    return false;
  return kernel.getRows() == 1 ||
         (isa<MapOp>(writer) &&
          StageIndices(reader).readsOwnRow(load, kernel.getRows()));
}

bool KernelAliasing::canOverwrite(OpOperand &operand, OpResult result) {
  auto dispatch = dyn_cast<DispatchOp>(result.getOwner());
  if (!dispatch)
    return getDestination(result) == &operand;
  KernelOp kernel = getKernel(dispatch);
  Value argument = kernel.getArguments()[operand.getOperandNumber()];
  Value yielded = kernel.getYieldedValues()[result.getResultNumber()];
  auto [answer, isNew] = answers.try_emplace({argument, yielded});
  if (isNew)
    answer->second = llvm::all_of(argument.getUsers(), [&](Operation *user) {
      auto writer = yielded.getDefiningOp<StageOp>();
      auto load = dyn_cast<LoadOp>(user);
      return load ? precedesStore(kernel, load, writer) : user == writer;
    });
  return answer->second;
}

OpOperand *KernelAliasing::getDestination(Value result) const {
  if (auto outside = result.getDefiningOp<OutsideOp>()) {
    ArrayRef<int64_t> writes = outside.getWrites();
    unsigned number = cast<OpResult>(result).getResultNumber();
    return number < writes.size() ? &outside->getOpOperand(writes[number])
                                  : nullptr;
  }
  auto dispatch = result.getDefiningOp<DispatchOp>();
  if (!dispatch)
    return nullptr;
  auto scatter =
      getKernel(dispatch)
          .getYieldedValues()[cast<OpResult>(result).getResultNumber()]
          .getDefiningOp<ScatterOp>();
  if (!scatter)
    return nullptr;
  return &dispatch->getOpOperand(
      cast<BlockArgument>(scatter.getDestination()).getArgNumber());
}

LogicalResult KernelAliasing::separateDestinations(ModuleOp module) {
  DenseMap<Operation *, SmallVector<unsigned>> repeatedArguments;
  for (auto kernel : module.getOps<KernelOp>()) {
    for (auto scatter : kernel.getOps<ScatterOp>()) {
      auto shared = dyn_cast<BlockArgument>(scatter.getDestination());
      if (!shared || !scatter->hasOneUse() ||
          *scatter->user_begin() != kernel.getBody()->getTerminator())
        return scatter.emitOpError("expected to update an argument of its "
                                   "kernel, and only to be yielded");
      if (shared.hasOneUse())
        continue;
      scatter.getDestinationMutable().assign(
          kernel.getBody()->addArgument(shared.getType(), shared.getLoc()));
      repeatedArguments[kernel].push_back(shared.getArgNumber());
    }
  }
  module.walk([&](DispatchOp dispatch) {
    for (unsigned argument : repeatedArguments.lookup(getKernel(dispatch)))
      dispatch.getInputsMutable().append(dispatch.getOperand(argument));
  });
  return success();
}
