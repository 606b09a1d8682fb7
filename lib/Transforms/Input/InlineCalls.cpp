//===- InlineCalls.cpp - Inline every call --------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// First measures what each public function would grow to, visiting each callee
// once. That finds recursion, and refuses a program that is over the limits
// before anything is copied. Then expands calls from the outside in, so the
// time taken follows the size of the result.
//
//===----------------------------------------------------------------------===//

#include "monograph/Transforms/InputLimits.h"
#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/Rewrites.h"

#include "mlir/IR/IRMapping.h"

namespace monograph {
#define GEN_PASS_DEF_INLINECALLS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
/// The size of an op once the calls in it are inlined.
struct Size {
  int64_t numOps = 1;
  int64_t nesting = 0;
};

class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  /// Measures `op`, which `depth` regions and calls enclose.
  FailureOr<Size> measure(Operation *op, int64_t depth);

  /// Inlines the calls in `op`, and `op` itself if it is one.
  void expand(Operation *op);

private:
  FailureOr<Size> measureRegions(Operation *op, int64_t depth);
  FailureOr<Size> measureCall(func::CallOp call, int64_t depth);
  void inlineCall(func::CallOp call);

  func::FuncOp getCallee(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCalleeAttr().getAttr());
  }

  SymbolTable symbols;
  DenseMap<Operation *, Size> calleeSizes;
  SmallVector<func::CallOp> callStack;
};

struct InlineCallsPass : monograph::impl::InlineCallsBase<InlineCallsPass> {
  void runOnOperation() override;
};
} // namespace

static LogicalResult checkSize(Operation *op, Size size, int64_t depth) {
  if (depth + size.nesting > limits::maxNesting)
    return emitError(op->getLoc())
           << "regions and calls nest more than " << limits::maxNesting
           << " deep here, which is the limit";
  if (size.numOps > limits::maxOps)
    return emitError(op->getLoc())
           << "the program has more than " << limits::maxOps
           << " ops once its calls are inlined, which is the limit; write "
              "repeated work as a loop";
  return success();
}

FailureOr<Size> Inliner::measure(Operation *op, int64_t depth) {
  if (failed(checkSize(op, {}, depth)))
    return failure();
  if (isa<func::ConstantOp, func::CallIndirectOp>(op))
    return op->emitOpError("is not supported; call functions by name, and "
                           "choose between them with scf.if");
  auto call = dyn_cast<func::CallOp>(op);
  FailureOr<Size> size =
      call ? measureCall(call, depth) : measureRegions(op, depth);
  if (failed(size) || failed(checkSize(op, *size, depth)))
    return failure();
  return size;
}

FailureOr<Size> Inliner::measureRegions(Operation *op, int64_t depth) {
  Size total;
  for (Region &region : op->getRegions()) {
    for (Operation &nested : region.getOps()) {
      FailureOr<Size> size = measure(&nested, depth + 1);
      if (failed(size))
        return failure();
      total.numOps += size->numOps;
      total.nesting = std::max(total.nesting, size->nesting + 1);
    }
  }
  return total;
}

FailureOr<Size> Inliner::measureCall(func::CallOp call, int64_t depth) {
  func::FuncOp callee = getCallee(call);
  if (auto known = calleeSizes.find(callee); known != calleeSizes.end())
    return known->second;

  if (!callee || !callee.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(callee.front().back()))
    return call.emitOpError()
           << "expected " << call.getCalleeAttr()
           << " to have a body of one block, with scf or mg ops for its "
              "control flow";
  if (auto *cycle = llvm::find(callStack, call); cycle != callStack.end()) {
    InFlightDiagnostic error = call.emitOpError()
                               << "is recursive; write it as a loop";
    for (func::CallOp step : llvm::make_range(cycle, callStack.end()))
      error.attachNote(step.getLoc())
          << "@" << step->getParentOfType<func::FuncOp>().getName() << " calls "
          << step.getCalleeAttr() << " here";
    return error;
  }

  callStack.push_back(call);
  FailureOr<Size> size = measureRegions(callee, depth);
  callStack.pop_back();
  if (succeeded(size))
    calleeSizes[callee] = *size;
  return size;
}

void Inliner::expand(Operation *op) {
  op->walk([&](func::CallOp call) { inlineCall(call); });
}

void Inliner::inlineCall(func::CallOp call) {
  Block &body = getCallee(call).front();
  IRMapping mapping;
  mapping.map(body.getArguments(), call.getOperands());
  OpBuilder builder(call);
  SmallVector<Operation *> copies;
  for (Operation &op : body.without_terminator())
    copies.push_back(builder.clone(op, mapping));
  for (auto [result, returned] :
       llvm::zip_equal(call.getResults(), body.back().getOperands()))
    result.replaceAllUsesWith(mapping.lookup(returned));

  for (Operation *copy : copies) {
    copy->walk([&](Operation *op) {
      op->setLoc(CallSiteLoc::get(op->getLoc(), call.getLoc()));
      inheritPool(op, getPool(call));
    });
    expand(copy);
  }
  call.erase();
}

void InlineCallsPass::runOnOperation() {
  Inliner inliner(getOperation());
  SmallVector<func::FuncOp> entries, helpers;
  for (auto function : getOperation().getOps<func::FuncOp>())
    (function.isPublic() ? entries : helpers).push_back(function);

  Size total;
  for (func::FuncOp entry : entries) {
    FailureOr<Size> size = inliner.measure(entry, 0);
    if (failed(size))
      return signalPassFailure();
    total.numOps += size->numOps;
    if (failed(checkSize(entry, total, 0)))
      return signalPassFailure();
  }
  for (func::FuncOp entry : entries)
    inliner.expand(entry);
  for (func::FuncOp function : helpers)
    function.erase();
}
