//===- Pipelines.cpp - From the input level to the plan -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Pipelines/Pipelines.h"

#include "VerifyLevel.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

using namespace mlir;
using namespace monograph;

StringRef monograph::getLevelName(Level level) {
  static constexpr std::array names = {"input",   "pooled",   "staged",
                                       "fused",   "buffered", "graph",
                                       "planned", "scheduled"};
  return names[llvm::to_underlying(level)];
}

llvm::cl::ValuesClass monograph::getLevelValues() {
  auto describe = [](Level level, StringRef description) {
    return clEnumValN(level, getLevelName(level), description);
  };
  return llvm::cl::values(
      describe(Level::Input, "As a front end writes it"),
      describe(Level::Pooled, "Ops name their pools"),
      describe(Level::Staged, "Maps, reductions and scatters"),
      describe(Level::Fused, "Kernels and library calls"),
      describe(Level::Buffered, "Launches on buffers"),
      describe(Level::Graph, "Conditional nodes and guards"),
      describe(Level::Planned, "Offsets and edges"),
      describe(Level::Scheduled, "Threads, shared memory and barriers"));
}

void monograph::addChecksFor(Level level, OpPassManager &passes) {
  passes.addPass(createVerifyLevel(level));
  if (level >= Level::Planned)
    passes.addPass(createVerifyPlan());
}

void monograph::addPassesFor(Level level, OpPassManager &passes,
                             CondLowering cond) {
  switch (level) {
  case Level::Input:
    break;
  case Level::Pooled:
    passes.addPass(createHoistPools());
    passes.addPass(createInlineCalls());
    break;
  case Level::Staged:
    passes.addPass(createBoundShapes());
    passes.addPass(createConvertToStages());
    passes.addPass(createSimplify());
    break;
  case Level::Fused:
    passes.addPass(createOrderScatters());
    passes.addPass(createExpandSort());
    passes.addPass(createExpandScan());
    passes.addPass(createExpandSample());
    passes.addPass(createExpandLinearAlgebra());
    passes.addPass(createFuseConvolutions());
    passes.addPass(createExpandConvolution());
    if (isChosenByCost(cond))
      passes.addPass(createFuseControlFlow());
    passes.addPass(createInlineStages({.viewsOnly = true}));
    passes.addPass(createRecognizeAttention());
    passes.addPass(createBucketAttention());
    passes.addPass(createFuseAttention());
    passes.addPass(createTileAttention());
    passes.addPass(createExpandAttention());
    passes.addPass(createInlineStages({.viewsOnly = true}));
    passes.addPass(createSimplify());
    passes.addPass(createSelectLibraryCalls());
    passes.addPass(createForwardScatters());
    passes.addPass(createSplitComponents());
    passes.addPass(createInlineStages());
    passes.addPass(createSimplify());
    // Inlining may have brought a product and its sum together.
    passes.addPass(createSelectLibraryCalls());
    passes.addPass(createShapeReductions());
    passes.addPass(createFormKernels());
    break;
  case Level::Buffered:
    passes.addPass(createBufferize());
    passes.addPass(createMergeLaunches());
    break;
  case Level::Graph:
    if (isChosenByCost(cond) && cond != CondLowering::Graph)
      passes.addPass(createMakeResident(
          {.always = cond != CondLowering::Auto,
           .scope = cond == CondLowering::Cluster    ? Scope::Cluster
                    : cond == CondLowering::Resident ? Scope::Block
                                                     : Scope::Grid}));
    passes.addPass(createForwardCopies());
    passes.addPass(createLowerCond({.cond = cond}));
    passes.addPass(createAlternateBuffers());
    passes.addPass(createAgreeRanks());
    break;
  case Level::Planned:
    passes.addPass(createPlanMemory());
    passes.addPass(createOrderNodes());
    passes.addPass(createVerifyPlan());
    break;
  case Level::Scheduled:
    passes.addPass(createSchedule());
    passes.addPass(createVerifyPlan());
    break;
  }
}

static void addPassesBetween(OpPassManager &passes, Level from, Level to,
                             CondLowering cond) {
  addChecksFor(from, passes);
  for (Level level = from; level < to;)
    addPassesFor(level = getNextLevel(level), passes, cond);
}

namespace {
struct Pipeline : PipelineInterface {
  using PipelineInterface::PipelineInterface;

  void addPasses(OpPassManager &passes, Level from, Level to,
                 CondLowering cond) const final {
    addPassesBetween(passes, from, to, cond);
  }
};

struct LowerOptions : PassPipelineOptions<LowerOptions> {
  Option<CondLowering> cond{
      *this, "cond", llvm::cl::desc("How to lower control flow"),
      llvm::cl::init(CondLowering::Auto), getCondLoweringValues()};
  Option<Level> from{*this, "from", llvm::cl::desc("The level to start from"),
                     llvm::cl::init(Level::Input), getLevelValues()};
  Option<Level> to{*this, "to", llvm::cl::desc("The level to stop at"),
                   llvm::cl::init(Level::Planned), getLevelValues()};
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The device to compile for")};
  Option<bool> cudnn{*this, "cudnn",
                     llvm::cl::desc("Let the target's work go to cuDNN"),
                     llvm::cl::init(true)};
};
} // namespace

void monograph::registerPassesAndPipelines() {
  registerMonographPasses();
  registerPass([] { return createVerifyLevel(Level::Input); });
  PassPipelineRegistration<LowerOptions>(
      "monograph-lower", "Lower a tensor program to a planned graph",
      [](OpPassManager &passes, const LowerOptions &options) {
        if (!options.target.empty() || !options.cudnn)
          passes.addPass(createSetTarget(
              {.name = options.target.empty() ? Target::typicalGPU.str()
                                              : options.target.getValue(),
               .cudnn = options.cudnn}));
        addPassesBetween(passes, options.from, options.to, options.cond);
      });
}

void monograph::registerDialects(DialectRegistry &registry) {
  registry.insert<MonographDialect, affine::AffineDialect, arith::ArithDialect,
                  bufferization::BufferizationDialect, cf::ControlFlowDialect,
                  func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                  ml_program::MLProgramDialect, scf::SCFDialect,
                  tensor::TensorDialect, ub::UBDialect>();
  registry.addExtension(+[](MLIRContext *, MonographDialect *dialect) {
    dialect->addInterfaces<Pipeline>();
  });
}
