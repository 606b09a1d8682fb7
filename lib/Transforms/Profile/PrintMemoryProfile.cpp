//===- PrintMemoryProfile.cpp - The profile as text -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Prints, for each public function, the bytes in use around each op, and then
// each piece of storage with its definition and its uses.
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/MemoryProfile.h"
#include "monograph/Analysis/SourceLocation.h"
#include "monograph/Transforms/Passes.h"

#include "llvm/Support/FormatVariadic.h"

namespace monograph {
#define GEN_PASS_DEF_PRINTMEMORYPROFILE
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

static std::string describe(Operation *op) {
  std::string position = getSourcePosition(op->getLoc());
  return op->getName().getStringRef().str() +
         (position.empty() ? "" : " at " + position);
}

static std::string describe(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return llvm::formatv("argument {0} of {1}", argument.getArgNumber(),
                         describe(argument.getOwner()->getParentOp()));
  return describe(value.getDefiningOp());
}

static void printSteps(const Lifetimes &lifetimes, const MemoryProfile &profile,
                       raw_ostream &os) {
  constexpr const char *columns = "{0,12} {1,12} {2,12}  ";
  os << llvm::formatv(columns, "before", "peak", "after") << "op\n";
  for (auto [step, usage] : llvm::zip_equal(lifetimes.steps, profile.usage)) {
    os << llvm::formatv(columns, usage.before, usage.peak, usage.after);
    os.indent(2 * step.depth) << describe(step.op) << '\n';
  }
}

static void printStorage(const Storage &storage, int64_t peakTime,
                         raw_ostream &os) {
  os << stringifyKind(storage.kind) << " of " << storage.bytes << " bytes from "
     << describe(storage.value);
  if (!storage.isResident() && isLiveAt(storage, peakTime))
    os << ", live at the peak";
  os << '\n';
  for (auto [index, user] : llvm::enumerate(storage.uses))
    os << (index + 1 == storage.uses.size() ? "  last used by " : "  used by ")
       << describe(user) << '\n';
}

namespace {
struct PrintMemoryProfilePass
    : monograph::impl::PrintMemoryProfileBase<PrintMemoryProfilePass> {
  using Base::Base;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (start < 0 || start > planner::maxTotalBytes) {
      emitError(getOperation().getLoc())
          << "expected a start from 0 to 2^61 bytes, but got "
          << start.getValue();
      return signalPassFailure();
    }
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic() && failed(print(function, llvm::outs())))
        signalPassFailure();
  }

  LogicalResult print(func::FuncOp function, raw_ostream &os) {
    FailureOr<Lifetimes> lifetimes = computeLifetimes(function);
    if (failed(lifetimes))
      return failure();
    MemoryProfile profile(*lifetimes, start);
    os << llvm::formatv(
        "@{0}: a peak of {1} bytes, besides {2} of weights and {3} of state\n",
        function.getName(), profile.peakBytes,
        getTotalBytes(*lifetimes, Storage::Kind::Weight),
        getTotalBytes(*lifetimes, Storage::Kind::State));
    printSteps(*lifetimes, profile, os);
    for (const Storage &storage : lifetimes->storage)
      printStorage(storage, profile.peakTime, os);
    os << '\n';
    os.flush();
    return success();
  }
};
} // namespace
