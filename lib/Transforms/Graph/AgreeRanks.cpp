//===- AgreeRanks.cpp - Keeps all ranks on one path -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A rank that skipped a collective would leave the others waiting in it. A rank
// that has stopped sends 0 with each loop signal, so taking the least value
// ends a loop on all ranks at the same trip.
//
//===----------------------------------------------------------------------===//

#include "Nodes.h"
#include "Prerequisites.h"

#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/StageBuilder.h"

#include "llvm/ADT/MapVector.h"

namespace monograph {
#define GEN_PASS_DEF_AGREERANKS
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;

/// One of the collectives of each group, by the group's name.
using Groups = llvm::SmallMapVector<StringRef, OutsideAttr, 2>;

static Groups findGroups(Operation *root) {
  Groups groups;
  root->walk([&](Operation *op) {
    OutsideAttr callee = getOutsideCallee(op);
    if (callee && !callee.getGroup().empty())
      groups.try_emplace(callee.getGroup(), callee);
  });
  return groups;
}

namespace {
class Agreements {
public:
  Agreements(func::FuncOp function, SymbolTable &symbols)
      : function(function), symbols(symbols), builder(function.getContext()) {}

  void run();

private:
  /// Adds a run of a new kernel to `launch`. `compute` gives its results.
  RunOp
  addRun(LaunchOp launch, StringRef name, ValueRange inputs, ValueRange outputs,
         function_ref<SmallVector<Value>(StageBuilder &, ValueRange)> compute);
  /// Inserts the nodes that find the least of all ranks' `own` flags, and check
  /// that this rank has it. With a `handle`, they send it there.
  void agree(Operation *before, Location location, const Groups &groups,
             Value own, Value handle);
  void steerTogether(NodeOp node, const Groups &groups);
  void endTogether(const Groups &groups);

  func::FuncOp function;
  SymbolTable &symbols;
  OpBuilder builder;
};

struct AgreeRanksPass : monograph::impl::AgreeRanksBase<AgreeRanksPass> {
  void runOnOperation() override;
};
} // namespace

RunOp Agreements::addRun(
    LaunchOp launch, StringRef name, ValueRange inputs, ValueRange outputs,
    function_ref<SmallVector<Value>(StageBuilder &, ValueRange)> compute) {
  Location location = launch.getLoc();
  OpBuilder inside(function.getContext());
  auto kernel = KernelOp::create(inside, location, name, /*rows=*/1,
                                 /*replicated=*/ArrayRef{false});
  symbols.insert(kernel, function->getIterator());
  Block *body = inside.createBlock(&kernel.getRegion());
  StageBuilder stage(inside, location, /*domain=*/{});
  auto scalars = llvm::map_to_vector(inputs, [&](Value input) {
    auto type = RankedTensorType::get({}, getElementTypeOrSelf(input));
    return stage.load(body->addArgument(type, location), {});
  });
  MapOp map = stage.buildMap(compute(stage, scalars));
  YieldOp::create(inside, location, map.getResults());
  inside.setInsertionPointToStart(launch.getBody());
  return RunOp::create(inside, location, SymbolRefAttr::get(kernel), inputs,
                       outputs, /*can_fault=*/nullptr, /*copy=*/nullptr);
}

static void addSignal(LaunchOp launch, Value source, Value target) {
  auto builder = OpBuilder::atBlockTerminator(launch.getBody());
  SignalOp::create(builder, launch.getLoc(), source, target, /*last=*/nullptr,
                   /*equals=*/nullptr);
}

void Agreements::agree(Operation *before, Location location,
                       const Groups &groups, Value own, Value handle) {
  Value least = createFlag(before, location);
  builder.setInsertionPoint(before);
  addSignal(createLaunch(builder, location), own, least);
  Type word = RankedTensorType::get({}, builder.getI32Type());
  for (auto [group, collective] : groups) {
    auto callee = builder.getAttr<OutsideAttr>(
        OutsideAttr::agreeOp, builder.getFunctionType(word, word),
        builder.getDenseI64ArrayAttr({0}), /*config=*/"", group,
        collective.getOnHost(), /*kernel=*/nullptr);
    CallNodeOp::create(builder, location, builder.getType<TokenType>(), callee,
                       least, least, /*workspace=*/nullptr,
                       /*after=*/ValueRange());
  }

  LaunchOp launch = createLaunch(builder, location);
  auto check = [&](StageBuilder &stage, ValueRange flags) {
    CheckOp::create(stage.getBuilder(), location,
                    stage.create<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                                flags[0], flags[1]),
                    handle ? "another rank stopped here, or took another path"
                           : "another rank ended the call with a fault",
                    /*value=*/nullptr);
    return SmallVector<Value>();
  };
  addRun(launch, "check_ranks", {own, least}, {}, check).setCanFault(true);
  if (handle)
    addSignal(launch, least, handle);
}

void Agreements::steerTogether(NodeOp node, const Groups &groups) {
  Value handle = node->getOperand(0);
  for (OpOperand *use :
       llvm::to_vector(llvm::make_pointer_range(handle.getUses()))) {
    if (use->getOwner() == node)
      continue;
    Operation *sender = use->getOwner()->getParentOp();
    use->set(createFlag(sender, node.getLoc()));
    agree(node->isAncestor(sender) ? sender->getBlock()->getTerminator() : node,
          node.getLoc(), groups, use->get(), handle);
  }
}

/// A loop that always wants a trip gets one unless this rank has stopped.
void Agreements::endTogether(const Groups &groups) {
  Operation *end = function.front().getTerminator();
  Location location = function.getLoc();
  Value wantsTrip = createScalar(end, location, 1);
  Value counter = createScalar(end, location, 64);
  Value isWell = createFlag(end, location);
  builder.setInsertionPoint(end);
  LaunchOp launch = createLaunch(builder, location);
  addRun(launch, "always", {}, wantsTrip, [&](StageBuilder &stage, ValueRange) {
    return SmallVector<Value>{stage.integer(builder.getI1Type(), 1)};
  });
  builder.setInsertionPoint(launch.getBody()->getTerminator());
  LoopSignalOp::create(builder, location, wantsTrip, counter, isWell,
                       /*first=*/true, /*bounded=*/true);
  agree(end, location, groups, isWell, /*handle=*/nullptr);
}

void Agreements::run() {
  SmallVector<std::pair<NodeOp, Groups>> steered;
  function.walk([&](NodeOp node) {
    if (!isa<IfNodeOp, IfElseNodeOp, SwitchNodeOp, WhileNodeOp>(*node))
      return;
    if (Groups groups = findGroups(node); !groups.empty())
      steered.emplace_back(node, std::move(groups));
  });
  for (const auto &[node, groups] : steered)
    steerTogether(node, groups);
  endTogether(findGroups(function));
}

void AgreeRanksPass::runOnOperation() {
  SymbolTable symbols(getOperation());
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    if (findGroups(function).empty())
      continue;
    if (failed(expectNodes(function)))
      return signalPassFailure();
    Agreements(function, symbols).run();
  }
}
