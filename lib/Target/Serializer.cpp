//===- Serializer.cpp - A planned module as FlatBuffer tables -------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Serializer.h"

#include "Calls.h"
#include "Sizes.h"
#include "monograph/Analysis/SourceLocation.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace monograph;

template <typename T>
static T &append(std::vector<std::unique_ptr<T>> &tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

uint32_t Serializer::getPool(StringRef name) {
  auto [number, isNew] = pools.try_emplace(name, pools.size());
  if (isNew) {
    fb::PoolT &pool = append(program.pools);
    pool.name = name;
    if (auto declaration = symbols.lookup<MemPoolOp>(name))
      pool.device = declaration.getDevice().value_or(-1);
  }
  return number->second;
}

uint32_t Serializer::getPool(Attribute name) {
  return name ? getPool(cast<FlatSymbolRefAttr>(name).getValue()) : 0;
}

LogicalResult Serializer::serialize() {
  getPool(MemPoolOp::defaultName);
  for (MemPoolOp pool : module.getOps<MemPoolOp>())
    getPool(pool.getSymName());
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && failed(addEntry(function)))
      return failure();
  if (program.entries.empty())
    return emitError(module.getLoc(),
                     "expected a public function, such as @main, to compile");
  for (std::unique_ptr<fb::EntryT> &added : program.entries)
    added->arena_bytes.resize(pools.size());

  for (auto [message, location] : kernels.getFaultSites().getSites()) {
    fb::FaultSiteT &site = append(program.fault_sites);
    site.message = message.str();
    site.location = getSourcePosition(location);
  }
  if (StringAttr metadata =
          getMonographDialect(module)->getMetadataAttrHelper().getAttr(module))
    program.metadata = metadata.str();
  return success();
}

void Serializer::addBuffer(Value value, fb::Space space, uint32_t index,
                           uint64_t offset) {
  numbers[value] = entry->buffers.size();
  entry->buffers.emplace_back(space, index, offset,
                              getByteSize(value.getType()));
}

void Serializer::addArguments(func::FuncOp function) {
  SizeSerializer sizes(*entry);
  sizes.addRequirements(function);
  // The results that vary come first among the arguments, and know their
  // places.
  auto addResult = [&](Value argument, size_t index) -> fb::ResultT & {
    addBuffer(argument, fb::Space::Result, index);
    entry->results.resize(std::max(entry->results.size(), index + 1));
    return *(entry->results[index] = std::make_unique<fb::ResultT>());
  };
  for (BlockArgument argument : function.getArguments()) {
    auto get = [&](StringRef name) {
      return function.getArgAttr(argument.getArgNumber(), name);
    };
    if (auto list =
            cast_if_present<ArrayAttr>(get(MonographDialect::sizesAttrName))) {
      addBuffer(argument, fb::Space::Sizes, 0);
      for (Attribute size : list)
        entry->sizes.push_back(sizes.add(size));
      continue;
    }
    if (get(MonographDialect::measuredAttrName)) {
      addBuffer(argument, fb::Space::Measured, 0);
      continue;
    }
    std::unique_ptr<fb::TensorTypeT> type = serializeType(
        argument.getType(), get(MonographDialect::unsignedAttrName) != nullptr);
    auto bounded = cast_if_present<BoundedAttr>(get(BoundedAttr::name));
    std::vector<int32_t> extents =
        bounded ? sizes.add(bounded, *type) : std::vector<int32_t>();
    int64_t place = bounded ? bounded.getResult() : -1;
    if (get(MonographDialect::resultAttrName))
      place = llvm::find(entry->results, nullptr) - entry->results.begin();
    if (place != -1) {
      fb::ResultT &result = addResult(argument, place);
      result.type = std::move(type);
      result.extents = std::move(extents);
      result.pool = getPool(get(MonographDialect::poolAttrName));
      continue;
    }
    addBuffer(argument, fb::Space::Input, entry->inputs.size());
    fb::InputT &input = append(entry->inputs);
    input.type = std::move(type);
    input.extents = std::move(extents);
    input.is_mutated = get(MonographDialect::mutatedAttrName) != nullptr;
    if (auto name = dyn_cast_if_present<StringAttr>(
            get(MonographDialect::nameAttrName)))
      input.name = name.str();
  }
}

LogicalResult Serializer::addEntry(func::FuncOp function) {
  DictionaryAttr arenas =
      getMonographDialect(module)->getArenasAttrHelper().getAttr(function);
  if (!arenas || function.isExternal() ||
      !llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<MemRefType>))
    return function.emitOpError("expected to be at the planned level");
  entry = &append(program.entries);
  entry->name = function.getSymName();
  for (NamedAttribute arena : arenas) {
    uint32_t pool = getPool(arena.getName().getValue());
    entry->arena_bytes.resize(pools.size());
    entry->arena_bytes[pool] = cast<DenseI64ArrayAttr>(arena.getValue())[0];
  }
  numbers.clear();
  globalBuffers.clear();
  addArguments(function);
  if (llvm::is_contained(entry->results, nullptr))
    return function.emitOpError(
        "expected 'mg.bounded' to leave no gap among the results");
  return addGraph(function.front());
}

LogicalResult Serializer::addGlobalBuffer(GlobalBufferOp op) {
  auto global = symbols.lookup<ml_program::GlobalOp>(op.getGlobal());
  auto [buffer, isFirstUse] =
      globalBuffers.try_emplace(global, entry->buffers.size());
  numbers[op] = buffer->second;
  if (!isFirstUse)
    return success();
  if (getMonographDialect(module)->getGeneratorAttrHelper().isAttrPresent(
          global)) {
    addBuffer(op, fb::Space::Generator, 0);
    return success();
  }

  auto [number, isNew] = globals.try_emplace(global, globals.size());
  addBuffer(op, fb::Space::Global, number->second);
  if (!isNew)
    return success();
  fb::GlobalT &table = append(program.globals);
  table.name = global.getSymName();
  table.type = serializeType(
      global.getType(), global->hasAttr(MonographDialect::unsignedAttrName));
  if (ArrayAttr aliases =
          getMonographDialect(global)->getAliasesAttrHelper().getAttr(global))
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      table.aliases.push_back(alias.str());
  table.is_state = global.getIsMutable();
  table.pool = getPool(monograph::getPool(global));
  return tensors.add(global);
}

LogicalResult Serializer::declare(Operation *op) {
  if (auto global = dyn_cast<GlobalBufferOp>(op))
    return addGlobalBuffer(global);
  if (auto alloc = dyn_cast<AllocOp>(op); alloc && alloc.getOffset())
    addBuffer(alloc, fb::Space::Arena, getPool(alloc.getPoolName()),
              *alloc.getOffset());
  else if (auto handle = dyn_cast<HandleOp>(op))
    numbers[handle] = entry->handle_count++;
  else if (!isa<DeallocOp>(op))
    return op->emitOpError("cannot be in a planned graph");
  return success();
}

FailureOr<uint32_t> Serializer::addGraph(Block &block) {
  uint32_t index = entry->graphs.size();
  fb::GraphT &graph = append(entry->graphs);
  for (Operation &op : block.without_terminator()) {
    if (auto node = dyn_cast<NodeOp>(op)) {
      numbers[node.getToken()] = graph.nodes.size();
      fb::NodeT &table = append(graph.nodes);
      table.location = getSourcePosition(op.getLoc());
      for (Value token : node.getAfter())
        table.dependencies.push_back(numbers.at(token));
      if (failed(setOperation(table, node)))
        return failure();
    } else if (failed(declare(&op))) {
      return failure();
    }
  }
  return index;
}

fb::KernelNodeT Serializer::serializeKernel(const KernelCall &call) {
  const KernelFunction &function = kernels.getFunctions()[call.function];
  fb::KernelNodeT node;
  node.function = call.function;
  for (Value buffer : call.buffers)
    node.buffers.push_back(numbers.at(buffer));
  for (Value handle : call.handles)
    node.handles.push_back(numbers.at(handle));
  node.takes_status = function.takesStatus;
  entry->has_loops |= function.hasLoop;
  return node;
}

LogicalResult Serializer::setOperation(fb::NodeT &node, NodeOp op) {
  if (auto launch = dyn_cast<LaunchOp>(*op)) {
    node.operation.Set(serializeKernel(kernels.generate(launch)));
    return success();
  }
  if (auto resident = dyn_cast<ResidentOp>(*op)) {
    for (Value buffer : getArguments(resident))
      if (resident.owns(buffer) && failed(declare(buffer.getDefiningOp())))
        return failure();
    node.operation.Set(serializeKernel(kernels.generate(resident)));
    return success();
  }
  if (auto call = dyn_cast<CallNode>(*op))
    return serializeCall(call, numbers, node.operation);

  using enum fb::ConditionalKind;
  fb::ConditionalNodeT conditional;
  conditional.kind = isa<IfNodeOp>(*op)       ? If
                     : isa<IfElseNodeOp>(*op) ? IfElse
                     : isa<SwitchNodeOp>(*op) ? Switch
                                              : While;
  conditional.handle = numbers.at(op->getOperand(0));
  for (Region &region : op->getRegions()) {
    FailureOr<uint32_t> body = addGraph(region.front());
    if (failed(body))
      return failure();
    conditional.bodies.push_back(*body);
  }
  node.operation.Set(std::move(conditional));
  return success();
}
