//===- VerifyLevel.cpp - Checks that IR is at a level ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op's own verifier does not know the level, and a pass assumes the form
// that the passes before it leave. So IR that comes from outside is first held
// to that form: which ops a level has, where they stand, the types of their
// values, and the dialect's attributes on other dialects' ops.
//
// What the ops of the first two levels may be is left to
// `mg-convert-to-stages`, which can say what would work in their place.
//
//===----------------------------------------------------------------------===//

#include "VerifyLevel.h"

#include "monograph/Analysis/Schedule.h"
#include "monograph/Conversion/Checks.h"
#include "monograph/Transforms/InputLimits.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;
using ml_program::GlobalLoadConstOp;
using ml_program::GlobalLoadOp;
using ml_program::GlobalOp;
using ml_program::GlobalStoreOp;

namespace {
/// The first and the last level that something is part of.
struct Levels {
  Level first, last;
};

class LevelVerifier {
public:
  LevelVerifier(ModuleOp module, Level level)
      : module(module), symbols(module), level(level) {}

  LogicalResult verify();

private:
  /// Starts an error that says why `op` is not at the level.
  InFlightDiagnostic refuse(Operation *op) const;
  LogicalResult expectLevel(Operation *op, const Twine &what,
                            Levels levels) const;

  bool isPool(Attribute name) const;
  bool isWellFormed(NamedAttribute attribute) const;
  LogicalResult verifyAttributes(Operation *op) const;

  LogicalResult verifyValue(Operation *op, Value value, Level valueLevel) const;
  LogicalResult verifyScalarOp(Operation *op, StageOp stage) const;
  LogicalResult verifyStage(StageOp stage) const;
  LogicalResult verifyKernel(KernelOp kernel) const;
  LogicalResult verifyState(func::FuncOp function) const;
  LogicalResult verifyStep(Operation *op) const;
  LogicalResult verifyFunction(func::FuncOp function) const;

  ModuleOp module;
  SymbolTable symbols;
  Level level;
};

struct VerifyLevelPass : PassWrapper<VerifyLevelPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyLevelPass)

  explicit VerifyLevelPass(Level expected) { level = expected; }
  VerifyLevelPass(const VerifyLevelPass &other) : PassWrapper(other) {}

  StringRef getName() const final { return "VerifyLevel"; }
  StringRef getArgument() const final { return "mg-verify-level"; }
  StringRef getDescription() const final {
    return "Check that the module has the form of a level";
  }

  void runOnOperation() final {
    if (failed(LevelVerifier(getOperation(), level).verify()))
      signalPassFailure();
    markAllAnalysesPreserved();
  }

  Option<Level> level{*this, "level", llvm::cl::desc("The level to expect"),
                      getLevelValues()};
};
} // namespace

/// Calls `check` on each op within `root`, outermost first, until one fails.
static LogicalResult checkEach(Operation *root,
                               function_ref<LogicalResult(Operation *)> check) {
  WalkResult result =
      root->walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        return op == root ? success() : check(op);
      });
  return failure(result.wasInterrupted());
}

InFlightDiagnostic LevelVerifier::refuse(Operation *op) const {
  return op->emitError() << "this is not at the " << getLevelName(level)
                         << " level: ";
}

LogicalResult LevelVerifier::expectLevel(Operation *op, const Twine &what,
                                         Levels levels) const {
  if (level < levels.first)
    return refuse(op) << what << " first appears at the "
                      << getLevelName(levels.first) << " level";
  if (level > levels.last)
    return refuse(op) << what << " is gone after the "
                      << getLevelName(levels.last) << " level";
  return success();
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

bool LevelVerifier::isPool(Attribute name) const {
  auto symbol = dyn_cast<FlatSymbolRefAttr>(name);
  return symbol && (symbol.getValue() == MemPoolOp::defaultName ||
                    symbols.lookup<MemPoolOp>(symbol.getAttr()));
}

static bool isDecision(Attribute attribute) {
  auto fields = dyn_cast<DictionaryAttr>(attribute);
  return fields && fields.getAs<LocationAttr>("location") &&
         fields.getAs<StringAttr>("construct") &&
         fields.getAs<StringAttr>("lowering") &&
         fields.getAs<StringAttr>("reason");
}

bool LevelVerifier::isWellFormed(NamedAttribute attribute) const {
  using Dialect = MonographDialect;
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  auto isArena = [&](NamedAttribute arena) {
    auto sizes = dyn_cast<DenseI64ArrayAttr>(arena.getValue());
    return isPool(FlatSymbolRefAttr::get(arena.getName())) && sizes &&
           sizes.size() == 2 && sizes[0] >= 0 && sizes[1] >= 0;
  };
  if (name == Dialect::poolAttrName)
    return isPool(value);
  if (name == Dialect::nameAttrName ||
      name == Dialect::MetadataAttrHelper::getNameStr())
    return isa<StringAttr>(value);
  if (name == Dialect::AliasesAttrHelper::getNameStr())
    return isa<ArrayAttr>(value) &&
           llvm::all_of(cast<ArrayAttr>(value), llvm::IsaPred<StringAttr>);
  auto isListOf = [&](auto isItem) {
    return isa<ArrayAttr>(value) &&
           llvm::all_of(cast<ArrayAttr>(value), isItem);
  };
  if (name == Dialect::boundsAttrName)
    return level < Level::Staged && isListOf(llvm::IsaPred<IntegerAttr>);
  if (name == Dialect::sizesAttrName)
    return isListOf(SizeAttr::isOperand);
  if (name == Dialect::RequirementsAttrHelper::getNameStr())
    return isListOf(llvm::IsaPred<RequirementAttr>);
  if (name == Dialect::overwritesAttrName)
    return isa<IntegerAttr>(value);
  if (name == Dialect::unsignedAttrName || name == Dialect::measuredAttrName ||
      name == Dialect::GeneratorAttrHelper::getNameStr() ||
      name == Dialect::DeterministicAttrHelper::getNameStr())
    return isa<UnitAttr>(value);
  if (name == Dialect::resultAttrName || name == Dialect::mutatedAttrName)
    return level >= Level::Buffered && isa<UnitAttr>(value);
  if (name == Dialect::DecisionsAttrHelper::getNameStr())
    return level >= Level::Fused && isa<ArrayAttr>(value) &&
           llvm::all_of(cast<ArrayAttr>(value), isDecision);
  if (name == Dialect::ArenasAttrHelper::getNameStr())
    return level >= Level::Planned && isa<DictionaryAttr>(value) &&
           llvm::all_of(cast<DictionaryAttr>(value), isArena);
  if (name == Dialect::UnorderedAttrHelper::getNameStr())
    return isa<LocationAttr>(value);
  if (name == Dialect::EarlyAttrHelper::getNameStr())
    return level >= Level::Planned && isa<DenseI32ArrayAttr>(value);
  if (name == Dialect::PrefetchAttrHelper::getNameStr())
    return level >= Level::Planned && isa<UnitAttr>(value);
  if (isa<TargetAttr, ProductAttr, BoundedAttr>(value))
    return name == value.getAbstractAttribute().getName();
  // Earlier passes would not keep a schedule true.
  if (isa<GridAttr, TilingAttr, PlacesAttr, BarriersAttr, ExchangesAttr>(value))
    return name == value.getAbstractAttribute().getName() &&
           level >= Level::Planned;
  // A misspelt name would be ignored, and the program would mean another thing.
  return !name.starts_with("mg.");
}

LogicalResult LevelVerifier::verifyAttributes(Operation *op) const {
  SmallVector<DictionaryAttr> lists = {op->getDiscardableAttrDictionary()};
  if (auto function = dyn_cast<func::FuncOp>(op)) {
    function.getAllArgAttrs(lists);
    function.getAllResultAttrs(lists);
  }
  for (DictionaryAttr list : llvm::make_filter_range(lists, llvm::identity()))
    for (NamedAttribute attribute : list)
      if (!isWellFormed(attribute))
        return op->emitError()
               << "the " << getLevelName(level) << " level has no attribute '"
               << attribute.getName().getValue() << " = "
               << attribute.getValue() << "'"
               << (attribute.getName() == MonographDialect::poolAttrName
                       ? "; name a pool that 'mg.mempool' declares"
                       : "");
  return success();
}

//===----------------------------------------------------------------------===//
// Stages and kernels
//===----------------------------------------------------------------------===//

/// `valueLevel` says whether to expect a tensor or a buffer.
LogicalResult LevelVerifier::verifyValue(Operation *op, Value value,
                                         Level valueLevel) const {
  Type type = value.getType();
  if (valueLevel < Level::Buffered) {
    if (!isa<TensorType>(type))
      return refuse(op) << "expected a tensor, but got " << type;
    return conversion::checkType(op->getLoc(), type);
  }
  if (isa<TokenType, HandleType>(type) && isa<OpResult>(value))
    return success();
  auto buffer = dyn_cast<MemRefType>(type);
  if (!buffer || !buffer.getLayout().isIdentity() || buffer.getMemorySpace())
    return refuse(op) << "expected a plain memref, but got " << type;
  return conversion::checkType(
      op->getLoc(),
      RankedTensorType::get(buffer.getShape(), buffer.getElementType()));
}

LogicalResult LevelVerifier::verifyScalarOp(Operation *op,
                                            StageOp stage) const {
  if (op == &stage.getBlock().back())
    return success();
  bool hasLowering =
      isa_and_present<MonographDialect, arith::ArithDialect, math::MathDialect,
                      scf::SCFDialect>(op->getDialect());
  if (!hasLowering || !conversion::isScalarOp(op))
    return refuse(op) << "a stage cannot hold '" << op->getName() << "'";
  for (Type type : op->getResultTypes())
    if (failed(conversion::checkType(op->getLoc(), type)))
      return failure();
  return success();
}

LogicalResult LevelVerifier::verifyStage(StageOp stage) const {
  if (llvm::is_contained(stage.getDomain(), 0))
    return refuse(stage) << "the stage has no points";
  if (failed(conversion::checkDomain(stage, stage.getDomain())))
    return failure();
  return checkEach(stage,
                   [&](Operation *op) { return verifyScalarOp(op, stage); });
}

LogicalResult LevelVerifier::verifyKernel(KernelOp kernel) const {
  if (failed(
          expectLevel(kernel, "'mg.kernel'", {Level::Fused, Level::Scheduled})))
    return failure();
  for (Value argument : kernel.getArguments())
    if (failed(verifyValue(kernel, argument, Level::Fused)))
      return failure();
  for (StageOp stage : kernel.getOps<StageOp>()) {
    for (Value result : stage->getResults())
      if (failed(verifyValue(stage, result, Level::Fused)))
        return failure();
    if (failed(verifyStage(stage)))
      return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

/// Returns the levels at which a function may hold `op`, outside any stage.
static Levels getLevels(Operation *op) {
  using enum Level;
  auto span = [](Level first, Level last) {
    return [=](Operation *) { return Levels{first, last}; };
  };
  return TypeSwitch<Operation *, Levels>(op)
      .Case<YieldOp, func::ReturnOp>(span(Input, Scheduled))
      .Case<MemPoolBeginOp, MemPoolEndOp, func::CallOp>(span(Input, Input))
      .Case<StageOp, CompositeOp>(span(Input, Staged))
      .Case<ReshapeOp, OutsideOp, GlobalLoadOp, GlobalLoadConstOp,
            GlobalStoreOp>(span(Input, Fused))
      .Case<CondOp, SwitchOp, WhileOp>(span(Input, Buffered))
      .Case<DispatchOp, LibraryOp, CopyOp>(span(Fused, Fused))
      .Case<HandleOp, SignalOp, LoopSignalOp, IfNodeOp, IfElseNodeOp,
            SwitchNodeOp, WhileNodeOp>(span(Graph, Scheduled))
      .Case<NodeOp, RunOp, GlobalBufferOp, AllocOp>(span(Buffered, Scheduled))
      .Case<DeallocOp, HoldOp>(span(Planned, Scheduled))
      .Default(span(Input, Pooled));
}

/// A mutable global is loaded and then stored, outside any branch or loop.
LogicalResult LevelVerifier::verifyState(func::FuncOp function) const {
  DenseSet<SymbolRefAttr> stored;
  return checkEach(function, [&](Operation *op) -> LogicalResult {
    auto load = dyn_cast<GlobalLoadOp>(op);
    auto store = dyn_cast<GlobalStoreOp>(op);
    if (!load && !store)
      return success();
    SymbolRefAttr global = load ? load.getGlobal() : store.getGlobal();
    if (op->getParentOp() != function || stored.contains(global))
      return refuse(op) << "state is used only outside branches and loops, "
                           "and not after it is stored";
    if (store)
      stored.insert(global);
    return success();
  });
}

/// Verifies an op of a function that is outside any stage.
LogicalResult LevelVerifier::verifyStep(Operation *op) const {
  if (failed(expectLevel(op, "'" + op->getName().getStringRef() + "'",
                         getLevels(op))))
    return failure();
  if (level < Level::Staged)
    return success();
  for (Value result : op->getResults())
    if (failed(verifyValue(op, result, level)))
      return failure();

  if (auto node = dyn_cast<NodeOp>(op); node && !node.getAfter().empty())
    return expectLevel(op, "an edge", {Level::Planned, Level::Scheduled});
  if (auto alloc = dyn_cast<AllocOp>(op); alloc && alloc.getOffset())
    return expectLevel(op, "an offset", {Level::Planned, Level::Scheduled});
  if (auto dispatch = dyn_cast<DispatchOp>(op); dispatch && dispatch.getPools())
    for (Attribute pool : dispatch.getPoolsAttr())
      if (!isa<UnitAttr>(pool) && !isPool(pool))
        return refuse(op) << pool << " is not a pool";
  if (isa<DispatchOp, RunOp>(op)) {
    auto kernel = symbols.lookup<KernelOp>(
        op->getAttrOfType<FlatSymbolRefAttr>("kernel").getAttr());
    if (!op->hasAttr("can_fault") && kernel.canFault())
      return refuse(op) << "its kernel can fault, so it needs 'can_fault'";
  }
  auto stage = dyn_cast<StageOp>(op);
  return stage ? verifyStage(stage) : success();
}

LogicalResult LevelVerifier::verifyFunction(func::FuncOp function) const {
  if (level >= Level::Staged) {
    if (!function.isPublic() || !function.getBody().hasOneBlock())
      return refuse(function) << "expected a public function of one block";
    for (Value argument : function.getArguments())
      if (failed(verifyValue(function, argument, level)))
        return failure();
    if (failed(verifyState(function)))
      return failure();
  }
  WalkResult result = function.getBody().walk<WalkOrder::PreOrder>(
      [&](Operation *op) -> WalkResult {
        if (failed(verifyStep(op)))
          return WalkResult::interrupt();
        return isa<StageOp>(op) ? WalkResult::skip() : WalkResult::advance();
      });
  if (result.wasInterrupted())
    return failure();
  if (level >= Level::Buffered && function.getNumResults() != 0)
    return refuse(function) << "expected the results to be arguments";
  if (level >= Level::Planned &&
      !getMonographDialect(module)->getArenasAttrHelper().isAttrPresent(
          function))
    return refuse(function) << "the function has no 'mg.arenas'";
  return success();
}

/// Passes recurse as deep as regions nest, and only `mg-inline-calls` checks.
static LogicalResult verifyNesting(Operation *op, int64_t depth) {
  // Lowering a loop or an op with a body may add a few regions.
  if (depth > 2 * limits::maxNesting)
    return op->emitError() << "regions nest more than " << limits::maxNesting
                           << " deep here, which is the limit";
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      if (failed(verifyNesting(&nested, depth + 1)))
        return failure();
  return success();
}

LogicalResult LevelVerifier::verify() {
  if (level > Level::Input && failed(verifyNesting(module, 0)))
    return failure();
  // Functions go first, as they have the locations that a user knows.
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(verifyFunction(function)))
      return failure();
  for (Operation &op : *module.getBody()) {
    LogicalResult result =
        TypeSwitch<Operation *, LogicalResult>(&op)
            .Case([&](KernelOp kernel) { return verifyKernel(kernel); })
            .Case([&](GlobalOp global) -> LogicalResult {
              if (level < Level::Staged)
                return success();
              if (!isa<TensorType>(global.getType()))
                return refuse(global) << "expected a global tensor";
              return conversion::checkGlobal(global);
            })
            .Case<func::FuncOp, MemPoolOp>([](auto) { return success(); })
            .Default([&](Operation *other) {
              return expectLevel(other,
                                 "'" + other->getName().getStringRef() + "'",
                                 {Level::Input, Level::Pooled});
            });
    if (failed(result))
      return failure();
  }
  if (failed(verifyAttributes(module)))
    return failure();
  if (level == Level::Scheduled) {
    if (!getAnnotation<TargetAttr>(module))
      return refuse(module) << "the module has no 'mg.target'";
    if (Operation *op = findUnscheduled(module))
      return refuse(op)
             << "expected "
             << (isa<KernelOp>(op)
                     ? "an 'mg.grid' with blocks, threads, and rows or a tile"
                     : "'mg.tiling', 'mg.places' and 'mg.barriers'");
  }
  return checkEach(module, [&](Operation *op) { return verifyAttributes(op); });
}

std::unique_ptr<Pass> monograph::createVerifyLevel(Level level) {
  return std::make_unique<VerifyLevelPass>(level);
}
