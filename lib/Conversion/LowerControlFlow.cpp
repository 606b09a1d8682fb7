//===- LowerControlFlow.cpp - From scf to mg control flow -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// mg.while tests at the end of its body, so scf.while is rotated: the test runs
// once before the loop and again after each trip. That doubles the test, and so
// one that holds a loop stays at the top of the body instead, with the rest of
// the trip under a branch.
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"

using namespace mlir;
using namespace monograph;
using namespace monograph::conversion;

/// Moves the block of an scf region, which may have none, to an arm.
static void moveToArm(Region &from, Region &arm) {
  arm.takeBody(from);
  if (arm.empty()) {
    auto builder = OpBuilder::atBlockEnd(&arm.emplaceBlock());
    YieldOp::create(builder, arm.getLoc());
    return;
  }
  Operation *yield = arm.front().getTerminator();
  OpBuilder builder(yield);
  YieldOp::create(builder, yield->getLoc(), yield->getOperands());
  yield->erase();
}

static Values lowerIf(OpBuilder &builder, scf::IfOp op) {
  auto branch = CondOp::create(builder, op.getLoc(), op.getResultTypes(),
                               op.getCondition());
  moveToArm(op.getThenRegion(), branch.getThenArm());
  moveToArm(op.getElseRegion(), branch.getElseArm());
  return branch.getResults();
}

/// Returns the number of the arm that `op` takes, where the default is last.
static Value buildSelector(OpBuilder &builder, scf::IndexSwitchOp op) {
  StageBuilder stage(builder, op.getLoc(), {});
  Type i32 = builder.getI32Type(), index = builder.getIndexType();
  int64_t numCases = op.getNumCases();
  Value selector;
  if (llvm::equal(op.getCases(), llvm::seq(numCases))) {
    selector = stage.create<arith::IndexCastOp>(
        i32, stage.create<arith::MinUIOp>(op.getArg(),
                                          stage.integer(index, numCases)));
  } else {
    selector = stage.integer(i32, numCases);
    for (auto [arm, value] : llvm::enumerate(op.getCases())) {
      Value matches = stage.create<arith::CmpIOp>(
          arith::CmpIPredicate::eq, op.getArg(), stage.integer(index, value));
      selector = stage.create<arith::SelectOp>(matches, stage.integer(i32, arm),
                                               selector);
    }
  }
  return stage.buildMap(selector).getResult(0);
}

static Values lowerSwitch(OpBuilder &builder, scf::IndexSwitchOp op) {
  auto branch =
      SwitchOp::create(builder, op.getLoc(), op.getResultTypes(),
                       buildSelector(builder, op), op.getNumCases() + 1);
  for (auto [from, arm] : llvm::zip(op.getCaseRegions(), branch.getArms()))
    moveToArm(from, arm);
  moveToArm(op.getDefaultRegion(), branch.getArms().back());
  return branch.getResults();
}

/// Moves the ops of `block` to where `builder` inserts, with `arguments` for
/// its own, and returns the operands of its terminator.
static Values splice(OpBuilder &builder, Block &block, ValueRange arguments) {
  for (auto [argument, value] :
       llvm::zip_equal(block.getArguments(), arguments))
    argument.replaceAllUsesWith(value);
  builder.getInsertionBlock()->getOperations().splice(
      builder.getInsertionPoint(), block.getOperations(), block.begin(),
      block.back().getIterator());
  Values yielded = block.back().getOperands();
  block.back().erase();
  return yielded;
}

static Values join(ValueRange first, ValueRange second) {
  return llvm::to_vector(llvm::concat<Value>(first, second));
}

/// The carries are whether to go on, the counter and then those of `op`.
static Values lowerFor(OpBuilder &builder, scf::ForOp op) {
  using Predicate = arith::CmpIPredicate;
  ImplicitLocOpBuilder b(op.getLoc(), builder);
  Value upper = op.getUpperBound(), step = op.getStep();
  Predicate less = op.getUnsignedCmp() ? Predicate::ult : Predicate::slt;

  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(step.getType()));
  Value advances = arith::CmpIOp::create(b, less, zero, step);
  Value shown = step;
  if (step.getType().isIndex())
    shown = arith::IndexCastOp::create(b, b.getI64Type(), step);
  else if (!step.getType().isInteger(64))
    shown = arith::ExtSIOp::create(b, b.getI64Type(), step);
  CheckOp::create(b, advances, "a loop's step is {}, but must be positive",
                  shown);

  Value starts = arith::AndIOp::create(
      b, arith::CmpIOp::create(b, less, op.getLowerBound(), upper), advances);
  auto test = [](OpBuilder &nested, Location location, ValueRange carries) {
    scf::ConditionOp::create(nested, location, carries.front(),
                             carries.drop_front());
  };
  auto trip = [&](OpBuilder &nested, Location location, ValueRange carries) {
    Values next = splice(nested, *op.getBody(), carries);
    // The distance left cannot overflow, though the next counter can.
    Value left = arith::SubIOp::create(nested, location, upper, carries[0]);
    Value more =
        arith::CmpIOp::create(nested, location, Predicate::ult, step, left);
    Value counter = arith::AddIOp::create(nested, location, carries[0], step);
    scf::YieldOp::create(nested, location, join({more, counter}, next));
  };
  auto loop = scf::WhileOp::create(
      b, op.getBody()->getArgumentTypes(),
      join({starts, op.getLowerBound()}, op.getInitArgs()), test, trip);
  return loop.getResults().drop_front();
}

/// Creates a loop and has `builder` insert into its body.
static WhileOp startLoop(ImplicitLocOpBuilder &builder, Value predicate,
                         ValueRange inits) {
  auto loop = WhileOp::create(builder, inits.getTypes(), predicate, inits);
  builder.createBlock(&loop.getRegion(), {}, inits.getTypes(),
                      SmallVector<Location>(inits.size(), builder.getLoc()));
  return loop;
}

static Values lowerRotated(ImplicitLocOpBuilder &builder, scf::WhileOp op) {
  IRMapping mapping;
  mapping.map(op.getBeforeArguments(), op.getInits());
  for (Operation &nested : op.getBeforeBody()->without_terminator())
    builder.clone(nested, mapping);
  Values first =
      llvm::map_to_vector(op.getConditionOp().getOperands(), [&](Value value) {
        return mapping.lookupOrDefault(value);
      });

  WhileOp loop =
      startLoop(builder, first.front(), ValueRange(first).drop_front());
  Values next =
      splice(builder, *op.getAfterBody(), loop.getBody()->getArguments());
  YieldOp::create(builder, splice(builder, *op.getBeforeBody(), next));
  return loop.getResults();
}

/// The last trip leaves the results in the carries, or in extra ones if their
/// types differ.
static Values lowerUnrotated(ImplicitLocOpBuilder &builder, scf::WhileOp op) {
  Values inits = op.getInits();
  size_t numArguments = inits.size();
  bool sharesCarries =
      llvm::equal(op.getInits().getTypes(), op.getResultTypes());
  if (!sharesCarries)
    for (Type type : op.getResultTypes())
      inits.push_back(
          ExtentBuilder(builder, op.getLoc()).createPlaceholder(type));

  Value always = arith::ConstantOp::create(builder, builder.getBoolAttr(true));
  WhileOp loop = startLoop(builder, always, inits);
  ValueRange carries = loop.getBody()->getArguments();
  ValueRange arguments = carries.take_front(numArguments);
  Values tested = splice(builder, *op.getBeforeBody(), arguments);
  ValueRange forwarded = ValueRange(tested).drop_front();

  auto branch = CondOp::create(builder, loop.getResultTypes(), tested.front());
  YieldOp::create(builder, join(tested.front(), branch.getResults()));
  builder.createBlock(&branch.getThenArm());
  Values next = splice(builder, *op.getAfterBody(), forwarded);
  YieldOp::create(builder, join(next, carries.drop_front(numArguments)));
  builder.createBlock(&branch.getElseArm());
  YieldOp::create(builder,
                  join(sharesCarries ? ValueRange() : arguments, forwarded));
  return loop.getResults().take_back(op.getNumResults());
}

static Values lowerWhile(OpBuilder &builder, scf::WhileOp op) {
  ImplicitLocOpBuilder located(op.getLoc(), builder);
  // A do-while loop needs no rotation, since its branch will fold away.
  bool isDoWhile =
      op.getAfterBody()->without_terminator().empty() &&
      llvm::equal(op.getAfterArguments(), op.getYieldOp().getOperands()) &&
      !op.getBeforeBody()->without_terminator().empty();
  bool testHoldsLoop = op.getBefore()
                           .walk([](scf::WhileOp nested) {
                             return isScalarOnly(nested)
                                        ? WalkResult::advance()
                                        : WalkResult::interrupt();
                           })
                           .wasInterrupted();
  return isDoWhile || testHoldsLoop ? lowerUnrotated(located, op)
                                    : lowerRotated(located, op);
}

Values conversion::lowerControlFlow(OpBuilder &builder, Operation *op) {
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return lowerIf(builder, branch);
  if (auto branch = dyn_cast<scf::IndexSwitchOp>(op))
    return lowerSwitch(builder, branch);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return lowerFor(builder, loop);
  return lowerWhile(builder, cast<scf::WhileOp>(op));
}
