//===- SetTarget.cpp - Says which device a module is for ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Schedule.h"
#include "monograph/Transforms/Passes.h"

namespace monograph {
#define GEN_PASS_DEF_SETTARGET
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

namespace {
struct SetTargetPass : monograph::impl::SetTargetBase<SetTargetPass> {
  using Base::Base;

  void runOnOperation() override;
};
} // namespace

void SetTargetPass::runOnOperation() {
  ModuleOp module = getOperation();
  llvm::Expected<Target> target =
      Target::parse(name, multiprocessors, sharedBytes);
  if (!target) {
    module.emitError(llvm::toString(target.takeError()));
    return signalPassFailure();
  }
  auto current = getAnnotation<TargetAttr>(module);
  target->usesCudnn &= cudnn && (!current || current.getCudnn());
  if (current && getTarget(module).getName() == target->getName()) {
    if (multiprocessors == 0)
      target->multiprocessors = getTarget(module).multiprocessors;
    if (sharedBytes == 0)
      target->sharedBytes = getTarget(module).sharedBytes;
  } else if (current && isScheduled(module)) {
    module.emitError() << "the module is scheduled for "
                       << current.getArchitecture()
                       << ", so it cannot be compiled for " << name.getValue();
    return signalPassFailure();
  }
  setTarget(module, *target);
}
