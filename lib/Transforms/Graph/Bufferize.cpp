//===- Bufferize.cpp - Give each tensor a buffer --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Bufferization is the translation out of SSA form, with tensors for registers.
// It decides first, and rewrites last:
//
// 1. Reshapes go, since a run takes a buffer of any shape.
// 2. Independent ops are reordered (Scheduling.cpp).
// 3. A copy goes wherever a tensor may have to move (CopyInsertion.cpp).
// 4. Tensors are grouped into buffers, which makes most of those copies
//    needless (Coalescing.cpp).
// 5. A new body is built from the groups.
//
// Between steps 1 and 5 the old body does not verify.
//
//===----------------------------------------------------------------------===//

#include "Bufferize/Coalescing.h"
#include "Bufferize/Scheduling.h"
#include "Nodes.h"

#include "monograph/Transforms/Passes.h"
#include "monograph/Transforms/StageBuilder.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace monograph {
#define GEN_PASS_DEF_BUFFERIZE
#include "monograph/Transforms/Passes.h.inc"
} // namespace monograph

using namespace mlir;
using namespace monograph;
using ml_program::GlobalLoadConstOp;
using ml_program::GlobalLoadOp;
using ml_program::GlobalOp;
using ml_program::GlobalStoreOp;

namespace {
/// The kernels that copy, one for each size and element type.
class CopyKernels {
public:
  explicit CopyKernels(SymbolTable &symbols) : symbols(symbols) {}

  KernelOp get(Value tensor, func::FuncOp user);

private:
  SymbolTable &symbols;
  DenseMap<Type, KernelOp> kernels;
};

class FunctionBufferizer {
public:
  FunctionBufferizer(func::FuncOp function, SymbolTable &symbols,
                     KernelAliasing &aliasing, CopyKernels &copyKernels)
      : function(function), symbols(symbols), aliasing(aliasing),
        copyKernels(copyKernels), builder(function.getContext()) {}

  LogicalResult run();

private:
  LogicalResult addArgumentsAndResults();
  SmallVector<FixedBuffer> collectGlobals();
  void assignPools();
  FlatSymbolRefAttr getFinalPool(const FixedBuffer &buffer);
  void bindFixedBuffers();

  Value getBuffer(Value tensor);
  SmallVector<Value> getBuffers(ValueRange tensors) {
    return llvm::map_to_vector(tensors, [&](Value v) { return getBuffer(v); });
  }
  RunOp createRun(Location location, FlatSymbolRefAttr kernel,
                  ValueRange inputs, ValueRange outputs);
  RunOp emitRun(Location location, FlatSymbolRefAttr kernel, ValueRange inputs,
                ValueRange outputs);
  void emitCall(LibraryOp call);
  void emitControlFlow(Operation *op);
  void emitOps(Block &block);
  void keepFromOutsideOps(BlockArgument argument);

  func::FuncOp function;
  SymbolTable &symbols;
  KernelAliasing &aliasing;
  CopyKernels &copyKernels;
  OpBuilder builder;
  Region body;

  /// The arguments, then the results, then `globals`.
  SmallVector<FixedBuffer> fixed;
  /// The numbers of the results that are returned.
  SmallVector<unsigned> returned;
  SmallVector<GlobalOp> globals;
  SmallVector<DictionaryAttr> argumentAttrs;

  /// These are taken while operands still have their shapes.
  DenseMap<Operation *, Callee> callees;
  BufferNumbers numbers;
  DenseMap<unsigned, FlatSymbolRefAttr> pools;
  DenseMap<unsigned, Value> buffers;
};

struct BufferizePass : monograph::impl::BufferizeBase<BufferizePass> {
  void runOnOperation() override;
};
} // namespace

static MemRefType getBufferType(Type tensor) {
  auto shaped = cast<ShapedType>(tensor);
  return MemRefType::get(shaped.getShape(), shaped.getElementType());
}

KernelOp CopyKernels::get(Value tensor, func::FuncOp user) {
  int64_t size = getNumElements(tensor);
  auto type = RankedTensorType::get(size, getElementTypeOrSelf(tensor));
  KernelOp &kernel = kernels[type];
  if (kernel)
    return kernel;

  std::string name;
  llvm::raw_string_ostream(name) << "copy_" << size << type.getElementType();
  OpBuilder builder(user.getContext());
  Location location = tensor.getLoc();
  kernel = KernelOp::create(builder, location, name, size, ArrayRef{false});
  symbols.insert(kernel, user->getIterator());
  Block *block = builder.createBlock(&kernel.getRegion(), {}, type, location);
  StageBuilder stage(builder, location, size);
  MapOp map =
      stage.buildMap(stage.load(block->getArgument(0), stage.getDims()));
  YieldOp::create(builder, location, map.getResults());
  return kernel;
}

//===----------------------------------------------------------------------===//
// The function's boundary
//===----------------------------------------------------------------------===//

/// Reports whatever in `function` is not at the fused level.
static LogicalResult expectFused(func::FuncOp function) {
  auto isStaticTensor = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape() &&
           isSupportedElementType(tensor.getElementType());
  };
  constexpr StringLiteral advice = "; first run 'monograph-lower{to=fused}'";
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getArgumentTypes(), isStaticTensor))
    return function.emitOpError()
           << "expected one block that takes static tensors" << advice;

  WalkResult result = function.getBody().walk<WalkOrder::PreOrder>(
      [&](Operation *op) -> WalkResult {
        bool isFused =
            isa<DispatchOp, LibraryOp, ReshapeOp, CondOp, SwitchOp, WhileOp,
                YieldOp, GlobalLoadConstOp, func::ReturnOp>(op) ||
            (isa<GlobalLoadOp, GlobalStoreOp>(op) &&
             op->getParentOp() == function);
        if (isFused && llvm::all_of(op->getResultTypes(), isStaticTensor))
          return WalkResult::advance();
        return op->emitOpError() << "cannot be bufferized here" << advice;
      });
  return failure(result.wasInterrupted());
}

LogicalResult FunctionBufferizer::addArgumentsAndResults() {
  for (Value argument : function.getArguments())
    fixed.push_back({argument, nullptr});
  for (OpOperand &result : function.front().back().getOpOperands()) {
    unsigned number = result.getOperandNumber();
    auto overwritten = function.getResultAttrOfType<IntegerAttr>(
        number, MonographDialect::overwritesAttrName);
    if (!overwritten) {
      returned.push_back(number);
      fixed.push_back({nullptr, result.get()});
      continue;
    }
    uint64_t argument = overwritten.getValue().getLimitedValue();
    if (argument >= function.getNumArguments() || fixed[argument].final ||
        function.getArgumentTypes()[argument] !=
            function.getResultTypes()[number])
      return function.emitOpError()
             << "expected result " << number
             << " to overwrite an argument of its type that no other result "
                "overwrites";
    fixed[argument].final = result.get();
  }
  return success();
}

/// Leaves one load of each global, at the top, and no stores.
SmallVector<FixedBuffer> FunctionBufferizer::collectGlobals() {
  llvm::MapVector<GlobalOp, FixedBuffer> found;
  auto find = [&](Operation *access, SymbolRefAttr name) -> FixedBuffer & {
    auto global = symbols.lookup<GlobalOp>(name.getRootReference());
    FixedBuffer &buffer = found[global];
    if (!buffer.initial) {
      builder.setInsertionPointToStart(&function.front());
      buffer.initial = GlobalLoadOp::create(builder, access->getLoc(),
                                            global.getType(), name);
    }
    return buffer;
  };

  function.walk([&](Operation *op) {
    if (auto store = dyn_cast<GlobalStoreOp>(op)) {
      FixedBuffer &buffer = find(op, store.getGlobal());
      buffer.final = store.getValue();
      op->erase();
    } else if (isa<GlobalLoadOp, GlobalLoadConstOp>(op)) {
      FixedBuffer &buffer =
          find(op, op->getAttrOfType<SymbolRefAttr>("global"));
      op->getResult(0).replaceAllUsesWith(buffer.final ? buffer.final
                                                       : buffer.initial);
      op->erase();
    }
  });
  llvm::append_range(globals, llvm::make_first_range(found));
  return llvm::to_vector(llvm::make_second_range(found));
}

/// A buffer takes the pool of the first of its tensors that names one.
void FunctionBufferizer::assignPools() {
  function.walk([&](Operation *op) {
    for (Value tensor : op->getResults())
      if (FlatSymbolRefAttr pool = getTensorPool(tensor))
        pools.try_emplace(numbers.at(tensor), pool);
  });
}

/// Returns the pool that the last contents of `buffer` were made in, if any.
FlatSymbolRefAttr FunctionBufferizer::getFinalPool(const FixedBuffer &buffer) {
  return pools.lookup(
      numbers.at(buffer.final.getDefiningOp<CopyOp>().getSource()));
}

void FunctionBufferizer::bindFixedBuffers() {
  Block *entry = builder.createBlock(&body);
  ArrayRef<FixedBuffer> rest = fixed;
  auto bindNext = [&](Value buffer) {
    const FixedBuffer &next = rest.consume_front();
    buffers[numbers.at(next.initial ? next.initial : next.final)] = buffer;
  };

  for (BlockArgument argument : function.getArguments()) {
    NamedAttrList attrs(function.getArgAttrDict(argument.getArgNumber()));
    if (rest.front().final)
      attrs.set(MonographDialect::mutatedAttrName, builder.getUnitAttr());
    argumentAttrs.push_back(attrs.getDictionary(builder.getContext()));
    bindNext(entry->addArgument(getBufferType(argument.getType()),
                                argument.getLoc()));
  }
  for (unsigned result : returned) {
    NamedAttrList attrs(function.getResultAttrDict(result));
    attrs.set(MonographDialect::resultAttrName, builder.getUnitAttr());
    if (FlatSymbolRefAttr pool = getFinalPool(rest.front()))
      attrs.set(MonographDialect::poolAttrName, pool);
    argumentAttrs.push_back(attrs.getDictionary(builder.getContext()));
    Value source = rest.front().final.getDefiningOp<CopyOp>().getSource();
    bindNext(entry->addArgument(
        getBufferType(function.getResultTypes()[result]), source.getLoc()));
  }
  for (GlobalOp global : globals) {
    if (rest.front().final && !getPool(global))
      setPool(global, getFinalPool(rest.front()));
    bindNext(GlobalBufferOp::create(
        builder, rest.front().initial.getLoc(), getBufferType(global.getType()),
        global.getSymName(), !global.getIsMutable()));
  }
}

//===----------------------------------------------------------------------===//
// The body
//===----------------------------------------------------------------------===//

/// An allocation is made where it is first needed, and placed later.
Value FunctionBufferizer::getBuffer(Value tensor) {
  unsigned number = numbers.at(tensor);
  Value &buffer = buffers[number];
  if (!buffer) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&body.front());
    buffer = AllocOp::create(builder, tensor.getLoc(),
                             getBufferType(tensor.getType()),
                             pools.lookup(number), /*offset=*/nullptr);
  }
  return buffer;
}

RunOp FunctionBufferizer::createRun(Location location, FlatSymbolRefAttr kernel,
                                    ValueRange inputs, ValueRange outputs) {
  auto inside =
      OpBuilder::atBlockBegin(createLaunch(builder, location).getBody());
  return RunOp::create(inside, location, kernel, inputs, outputs,
                       /*can_fault=*/nullptr, /*copy=*/nullptr);
}

RunOp FunctionBufferizer::emitRun(Location location, FlatSymbolRefAttr kernel,
                                  ValueRange inputs, ValueRange outputs) {
  SmallVector<Value> inputBuffers = getBuffers(inputs);
  return createRun(location, kernel, inputBuffers, getBuffers(outputs));
}

void FunctionBufferizer::emitCall(LibraryOp call) {
  SmallVector<Value> inputs = getBuffers(call->getOperands());
  Callee callee = callees.at(call);
  Value workspace;
  if (int64_t bytes =
          callee.getWorkspaceBytes(getTarget(function), TypeRange(inputs)))
    workspace = AllocOp::create(builder, call.getLoc(),
                                MemRefType::get(bytes, builder.getI8Type()),
                                getPool(call), /*offset=*/nullptr);
  auto node = CallNodeOp::create(
      builder, call.getLoc(), builder.getType<TokenType>(), callee, inputs,
      getBuffers(call->getResults()), workspace, /*after=*/ValueRange());
  annotate(node, getAnnotation<ProductAttr>(call));
}

void FunctionBufferizer::emitControlFlow(Operation *op) {
  OperationState state(op->getLoc(), op->getName());
  state.addOperands(getBuffer(op->getOperand(0)));
  state.propertiesAttr = op->getPropertiesAsAttribute();
  for (Region &region : op->getRegions()) {
    Region *emitted = state.addRegion();
    for (Block &block : region) {
      OpBuilder::InsertionGuard guard(builder);
      builder.createBlock(emitted);
      emitOps(block);
      Operation &yield = block.back();
      YieldOp::create(
          builder, yield.getLoc(),
          getBuffers(yield.getOperands().take_front(isa<WhileOp>(op) ? 1 : 0)));
    }
  }
  builder.create(state);
}

void FunctionBufferizer::emitOps(Block &block) {
  // What buffers are known to hold. A dead tensor stays until it is
  // overwritten, so there is no need to copy it back.
  DenseMap<unsigned, Value> contents;
  auto remember = [&](ValueRange tensors) {
    for (Value tensor : tensors)
      contents[numbers.at(tensor)] = getOriginal(tensor);
  };
  remember(block.getArguments());

  for (Operation &op : block) {
    TypeSwitch<Operation *>(&op)
        .Case([&](DispatchOp dispatch) {
          emitRun(op.getLoc(), dispatch.getKernelAttr(), dispatch.getInputs(),
                  dispatch.getResults())
              .setCanFault(dispatch.getCanFault());
        })
        .Case([&](CopyOp copy) {
          if (numbers.at(copy.getSource()) == numbers.at(copy) ||
              contents.lookup(numbers.at(copy)) == getOriginal(copy) ||
              getNumElements(copy) == 0)
            return;
          emitRun(op.getLoc(),
                  SymbolRefAttr::get(copyKernels.get(copy, function)),
                  copy.getSource(), copy.getResult())
              .setCopy(copy.getReason());
        })
        .Case([&](LibraryOp call) { emitCall(call); })
        .Case<CondOp, SwitchOp, WhileOp>([&](Operation *nested) {
          emitControlFlow(nested);
          contents.clear();
        });
    remember(op.getResults());
  }
}

/// An outside op is captured once, but an argument moves from call to call. So
/// if such an op uses it, the body works on a copy in the arena.
void FunctionBufferizer::keepFromOutsideOps(BlockArgument argument) {
  if (llvm::none_of(argument.getUsers(), [](Operation *user) {
        OutsideAttr callee = getOutsideCallee(user);
        return callee && !callee.getKernel() && !callee.getOnHost();
      }))
    return;
  Block &entry = body.front();
  builder.setInsertionPointToStart(&entry);
  Value standIn =
      AllocOp::create(builder, argument.getLoc(), argument.getType(),
                      /*pool=*/nullptr, /*offset=*/nullptr);
  argument.replaceAllUsesWith(standIn);
  auto copy = [&](Value from, Value to) {
    if (getNumElements(from) != 0)
      createRun(argument.getLoc(),
                SymbolRefAttr::get(copyKernels.get(from, function)), from, to)
          .setCopy("an outside op needs an address that does not change");
  };
  DictionaryAttr attrs = argumentAttrs[argument.getArgNumber()];
  bool isResult = attrs.contains(MonographDialect::resultAttrName);
  if (!isResult)
    copy(argument, standIn);
  builder.setInsertionPointToEnd(&entry);
  if (isResult || attrs.contains(MonographDialect::mutatedAttrName))
    copy(standIn, argument);
}

/// Moves `alloc` to the top of the innermost block that holds all its uses.
static void sinkAllocation(AllocOp alloc) {
  Region *scope = nullptr;
  for (Operation *user : alloc->getUsers()) {
    Region *region = isa<RunOp>(user) ? user->getParentOp()->getParentRegion()
                                      : user->getParentRegion();
    if (!scope)
      scope = region;
    while (!scope->isAncestor(region))
      scope = scope->getParentRegion();
  }
  alloc->moveBefore(&scope->front(), scope->front().begin());
}

LogicalResult FunctionBufferizer::run() {
  if (failed(expectFused(function)))
    return failure();
  function.walk([&](LibraryOp call) { callees[call] = call.getCallee(); });
  function.walk([](ReshapeOp reshape) {
    reshape.getResult().replaceAllUsesWith(reshape.getSource());
    reshape.erase();
  });
  SmallVector<FixedBuffer> globalBuffers = collectGlobals();
  if (failed(addArgumentsAndResults()))
    return failure();
  fixed.append(globalBuffers);

  SmallVector<Value> finalTensors;
  SmallVector<Update> updates;
  for (auto [initial, final] : fixed) {
    if (final)
      finalTensors.push_back(final);
    if (final && initial)
      updates.emplace_back(final, initial);
  }
  Operation *terminator = function.front().getTerminator();
  terminator->setOperands(finalTensors);

  schedule(function.front(), updates, aliasing);
  CopyPlan plan = insertCopies(function, fixed, aliasing);
  FailureOr<BufferNumbers> coalesced =
      coalesce(function, fixed, plan, aliasing);
  if (failed(coalesced))
    return failure();
  numbers = std::move(*coalesced);
  assignPools();

  bindFixedBuffers();
  emitOps(function.front());
  if (getTarget(function).hasThreads())
    for (BlockArgument argument : body.getArguments())
      keepFromOutsideOps(argument);
  builder.setInsertionPointToEnd(&body.front());
  func::ReturnOp::create(builder, terminator->getLoc());
  function.getBody().takeBody(body);
  function.setFunctionType(
      builder.getFunctionType(function.front().getArgumentTypes(), {}));
  function.setAllArgAttrs(argumentAttrs);
  function.removeResAttrsAttr();
  for (AllocOp alloc : llvm::to_vector(function.getOps<AllocOp>()))
    sinkAllocation(alloc);
  return success();
}

void BufferizePass::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTable symbols(module);
  KernelAliasing aliasing(symbols);
  CopyKernels copyKernels(symbols);
  if (failed(aliasing.separateDestinations(module)))
    return signalPassFailure();
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(
            FunctionBufferizer(function, symbols, aliasing, copyKernels).run()))
      return signalPassFailure();
}
