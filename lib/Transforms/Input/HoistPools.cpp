//===- HoistPools.cpp - Turn pool markers into annotations ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One walk in program order keeps a stack of the open regions. A block may pop
// only what it pushed, and must pop all of that.
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace monograph {
#define GEN_PASS_DEF_HOISTPOOLS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
class Hoister {
public:
  explicit Hoister(ModuleOp module) : symbols(module) {}

  LogicalResult visit(Block &block);

private:
  LogicalResult visit(Operation *op);
  LogicalResult close(MemPoolEndOp end);
  LogicalResult checkDevice(Operation *op, std::optional<uint64_t> named);
  LogicalResult checkAnnotation(Operation *op);

  SymbolTable symbols;
  SmallVector<MemPoolBeginOp> open;
  struct Device {
    uint64_t number;
    Location firstNamed;
  };
  std::optional<Device> device;
};

struct HoistPoolsPass : monograph::impl::HoistPoolsBase<HoistPoolsPass> {
  void runOnOperation() override {
    if (failed(Hoister(getOperation()).visit(*getOperation().getBody())))
      signalPassFailure();
  }
};
} // namespace

LogicalResult Hoister::visit(Block &block) {
  size_t numInherited = open.size();
  for (Operation &op : llvm::make_early_inc_range(block))
    if (failed(visit(&op)))
      return failure();
  if (open.size() == numInherited)
    return success();
  InFlightDiagnostic error = open.back().emitOpError()
                             << "has no 'mg.mempool.end "
                             << open.back().getPoolAttr() << "' in its block";
  error.attachNote(block.back().getLoc()) << "the block ends here";
  return error;
}

LogicalResult Hoister::visit(Operation *op) {
  if (auto pool = dyn_cast<MemPoolOp>(op))
    return checkDevice(pool, pool.getDevice());
  if (auto begin = dyn_cast<MemPoolBeginOp>(op)) {
    open.push_back(begin);
    return checkDevice(begin, begin.getDevice());
  }
  if (auto end = dyn_cast<MemPoolEndOp>(op))
    return close(end);

  if (failed(checkAnnotation(op)))
    return failure();
  // An op that fills an empty tensor makes the memory which that stands for.
  if (auto filler = dyn_cast<DestinationStyleOpInterface>(op))
    for (Value destination : filler.getDpsInits())
      if (auto empty = destination.getDefiningOp<tensor::EmptyOp>())
        inheritPool(op, getPool(empty));
  if (!open.empty())
    inheritPool(op, open.back().getPoolAttr());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (failed(visit(block)))
        return failure();
  return success();
}

LogicalResult Hoister::close(MemPoolEndOp end) {
  if (open.empty())
    return end.emitOpError() << "has no 'mg.mempool.begin " << end.getPoolAttr()
                             << "' before it in its block";
  MemPoolBeginOp begin = open.back();
  if (begin->getBlock() != end->getBlock()) {
    InFlightDiagnostic error =
        end.emitOpError("must be in the block where its region begins");
    error.attachNote(begin.getLoc()) << "the innermost open region begins here";
    return error;
  }
  if (begin.getPoolAttr() != end.getPoolAttr()) {
    InFlightDiagnostic error = end.emitOpError()
                               << "expected to end the region of "
                               << begin.getPoolAttr() << ", but names "
                               << end.getPoolAttr();
    error.attachNote(begin.getLoc()) << "the innermost open region begins here";
    return error;
  }
  if (failed(checkDevice(end, end.getDevice())))
    return failure();
  open.pop_back_val().erase();
  end.erase();
  return success();
}

LogicalResult Hoister::checkDevice(Operation *op,
                                   std::optional<uint64_t> named) {
  if (!named)
    return success();
  if (!device)
    device = {*named, op->getLoc()};
  if (*named == device->number)
    return success();
  InFlightDiagnostic error = op->emitOpError()
                             << "expected device " << device->number
                             << ", but got device " << *named
                             << "; a program runs on one device";
  error.attachNote(device->firstNamed)
      << "device " << device->number << " is named here";
  return error;
}

LogicalResult Hoister::checkAnnotation(Operation *op) {
  Attribute annotation = op->getDiscardableAttr(MonographDialect::poolAttrName);
  if (!annotation)
    return success();
  FlatSymbolRefAttr pool = getPool(op);
  if (pool && (pool.getValue() == MemPoolOp::defaultName ||
               symbols.lookup<MemPoolOp>(pool.getAttr())))
    return success();
  return op->emitOpError()
         << "expected 'mg.pool' to name an mg.mempool, but it is "
         << annotation;
}
