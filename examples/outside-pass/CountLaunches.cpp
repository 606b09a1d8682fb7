//===- CountLaunches.cpp - A pass outside the project ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Ops.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

namespace {
/// Says how many kernel nodes the body of each loop holds.
struct CountLaunches : PassWrapper<CountLaunches, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CountLaunches)

  StringRef getArgument() const final { return "count-launches"; }

  void runOnOperation() final {
    getOperation().walk([](monograph::WhileNodeOp loop) {
      int count = 0;
      loop.walk([&](monograph::LaunchOp) { ++count; });
      emitRemark(loop.getLoc()) << "launches in this loop: " << count;
    });
  }
};
} // namespace

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "CountLaunches", "1",
          [] { PassRegistration<CountLaunches>(); }};
}
