//===- FuseControlFlow.cpp - Control flow on scalars as a stage -----------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A branch or loop in which every tensor has one element becomes a map of one
// point. Its tensors become the scalars of scf.if and scf.while ops, so a trip
// costs a few instructions of one thread, and not a launch.
//
//===----------------------------------------------------------------------===//

#include "monograph/Analysis/Stages.h"
#include "monograph/Transforms/Decisions.h"
#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/Rewrites.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace monograph {
#define GEN_PASS_DEF_FUSECONTROLFLOW
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

using Values = SmallVector<Value>;

/// LLVM's time grows faster than the size of a function.
constexpr int64_t maxFusedOps = 1024;

/// A tensor in a pool must have memory, which a scalar has not.
static bool canBeScalar(Value tensor) {
  Operation *producer = lookThroughReshapes(tensor).getDefiningOp();
  return getNumElements(tensor) == 1 && !(producer && getPool(producer));
}

static bool isFusible(Operation *root) {
  int64_t numOps = 0;
  auto fits = [&](Operation *op) {
    if (++numOps > maxFusedOps)
      return false;
    if (op->getParentOfType<MapOp>() ||
        isa<ReshapeOp, ml_program::GlobalLoadConstOp>(op))
      return true;
    if (auto map = dyn_cast<MapOp>(op))
      return getNumPoints(map) == 1 && !getPool(map);
    return (isBranchOrLoop(op) || isa<YieldOp>(op)) &&
           llvm::all_of(op->getOperands(), canBeScalar);
  };
  WalkResult result = root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    return fits(op) ? WalkResult::advance() : WalkResult::interrupt();
  });
  return !result.wasInterrupted();
}

namespace {
/// Writes one branch or loop, with all that is in it, as a map.
class ScalarFusion {
public:
  explicit ScalarFusion(Operation *root);

  /// Replaces the root.
  void run();

private:
  Value getElement(Value tensor);
  Values getElements(ValueRange tensors);
  void setElements(ValueRange tensors, ValueRange values);

  /// Each of these returns the elements of what the ops give.
  Values fuse(Operation *op);
  Values fuseBlock(Block &block);
  Values fuseLoop(WhileOp loop);
  /// Picks among the arms from `begin` up to `end` by halving them.
  Values fuseArms(Operation *branch, unsigned begin, unsigned end);

  Operation *root;
  OpBuilder outer;
  StageBuilder stage;
  DenseMap<Value, Value> elements;
};

struct FuseControlFlowPass
    : monograph::impl::FuseControlFlowBase<FuseControlFlowPass> {
  void runOnOperation() override;
};
} // namespace

ScalarFusion::ScalarFusion(Operation *root)
    : root(root), outer(root), stage(outer, root->getLoc(), {}) {
  stage.setLoadHook([this](Value tensor, StageBuilder::Point) {
    return elements.lookup(tensor);
  });
}

static SmallVector<Type> getElementTypes(ValueRange tensors) {
  return llvm::map_to_vector(
      tensors, [](Value tensor) { return getElementTypeOrSelf(tensor); });
}

Value ScalarFusion::getElement(Value tensor) {
  return stage.load(tensor,
                    SmallVector<AffineExpr>(getShape(tensor).size(),
                                            outer.getAffineConstantExpr(0)));
}

Values ScalarFusion::getElements(ValueRange tensors) {
  return llvm::map_to_vector(tensors,
                             [&](Value tensor) { return getElement(tensor); });
}

void ScalarFusion::setElements(ValueRange tensors, ValueRange values) {
  for (auto [tensor, value] : llvm::zip_equal(tensors, values))
    elements[tensor] = value;
}

Values ScalarFusion::fuseBlock(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
    if (isa<ml_program::GlobalLoadConstOp>(op))
      op.moveBefore(root);
    else if (!isa<ReshapeOp>(op))
      setElements(op.getResults(), fuse(&op));
  }
  return getElements(block.back().getOperands());
}

Values ScalarFusion::fuseArms(Operation *branch, unsigned begin, unsigned end) {
  if (end - begin == 1) {
    Region &arm = branch->getRegion(begin);
    return arm.empty() ? Values() : fuseBlock(arm.front());
  }

  unsigned middle = (begin + end) / 2;
  Value selector = getElement(branch->getOperand(0)), takesFirst = selector;
  if (isa<SwitchOp>(branch))
    takesFirst =
        stage.create<arith::CmpIOp>(arith::CmpIPredicate::ult, selector,
                                    stage.integer(selector.getType(), middle));
  OpBuilder &builder = stage.getBuilder();
  auto choice =
      scf::IfOp::create(builder, branch->getLoc(),
                        getElementTypes(branch->getResults()), takesFirst);
  auto fill = [&](Region &region, unsigned from, unsigned to) {
    stage.buildIn(&region.emplaceBlock(), [&] {
      scf::YieldOp::create(builder, branch->getLoc(),
                           fuseArms(branch, from, to));
    });
  };
  fill(choice.getThenRegion(), begin, middle);
  fill(choice.getElseRegion(), middle, end);
  return choice.getResults();
}

/// The first carry is whether to go on.
Values ScalarFusion::fuseLoop(WhileOp loop) {
  OpBuilder &builder = stage.getBuilder();
  auto test = [](OpBuilder &nested, Location location, ValueRange carries) {
    scf::ConditionOp::create(nested, location, carries.front(),
                             carries.drop_front());
  };
  auto fused = scf::WhileOp::create(
      builder, loop.getLoc(), getElementTypes(loop.getResults()),
      getElements(loop.getOperands()), test, /*afterBuilder=*/nullptr);
  setElements(loop.getBody()->getArguments(), fused.getAfterArguments());
  stage.buildIn(fused.getAfterBody(), [&] {
    scf::YieldOp::create(builder, loop.getLoc(), fuseBlock(*loop.getBody()));
  });
  return fused.getResults();
}

Values ScalarFusion::fuse(Operation *op) {
  if (auto loop = dyn_cast<WhileOp>(op))
    return fuseLoop(loop);
  if (auto map = dyn_cast<MapOp>(op))
    return stage.evaluate(
        map, SmallVector<AffineExpr>(map.getShape().size(),
                                     outer.getAffineConstantExpr(0)));
  return fuseArms(op, 0, op->getNumRegions());
}

void ScalarFusion::run() {
  MapOp map = stage.buildMap(fuse(root));
  inheritPool(map, getPool(root));
  for (auto [result, fused] :
       llvm::zip_equal(root->getResults(), map.getResults()))
    result.replaceAllUsesWith(
        createReshape(outer, root->getLoc(), fused, getShape(result)));
  root->erase();
}

void FuseControlFlowPass::runOnOperation() {
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    SmallVector<Attribute> decisions;
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isBranchOrLoop(op) || !isFusible(op))
        return WalkResult::advance();
      op->walk<WalkOrder::PreOrder>([&](Operation *nested) {
        if (isBranchOrLoop(nested))
          decisions.push_back(describeDecision(nested, "inside a kernel",
                                               "it works on a few scalars"));
      });
      ScalarFusion(op).run();
      return WalkResult::skip();
    });
    addDecisions(function, decisions);
  }
}
