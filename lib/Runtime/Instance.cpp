//===- Instance.cpp - A program's graphs, arenas and state ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Instance.h"

#include <algorithm>

using namespace monograph;
using namespace monograph::runtime;

std::shared_ptr<Instance> Instance::create(std::shared_ptr<Program> program,
                                           const PoolBindings &bindings) {
  std::shared_ptr<Instance> instance(
      new Instance(std::move(program), bindings));
  instance->program->device.addInstance(instance);
  return instance;
}

Instance::Instance(std::shared_ptr<Program> source,
                   const PoolBindings &bindings)
    : program(std::move(source)), backend(*program->device.backend),
      turnstile(backend), monitor(*program) {
  const fb::Program &root = program->getRoot();
  Items globals(root.globals());
  std::shared_ptr<const ContentsTable> contents = program->getContents();
  std::vector<std::string> missing;
  for (uint32_t global = 0; global < globals.size(); ++global)
    if (!(*contents)[global].isSet)
      missing.push_back(concat('\'', view(globals[global]->name()), '\''));
  if (!missing.empty())
    fail(MG_INVALID_ARGUMENT, "the artifact does not embed these weights, and ",
         "they were not given: ", summarize(missing));

  Slots slots(root, nullptr);
  bases.resize(slots.count);
  turnstiles.insert(turnstile);
  createArenas(bindings);
  states.resize(globals.size());
  for (uint32_t global = 0; global < globals.size(); ++global) {
    if (!globals[global]->is_state())
      continue;
    states[global] = pools[globals[global]->pool()]->allocate(
        getByteSize(*globals[global]->type()));
    bases[slots.firstGlobal + global] = states[global]->data;
  }
  resetState();
  adoptWeights(/*isCapturing=*/false);
  createEntryPoints();
}

Instance::~Instance() {
  ignoreErrors([&] {
    turnstile.gate->drain();
    if (std::optional<std::string> message = monitor.reset())
      program->device.adoptFault(*message);
  });
}

void Instance::createArenas(const PoolBindings &bindings) {
  Device &device = program->device;
  for (const auto &[name, pool] : bindings) {
    program->artifact->findPool(name);
    if (&pool->device != &device)
      fail(MG_INVALID_ARGUMENT, "pool '", name, "': expected memory on ",
           device.name, ", got memory on ", pool->device.name);
  }

  const fb::Program &root = program->getRoot();
  for (uint32_t index = 0; index < root.pools()->size(); ++index) {
    std::string name = root.pools()->Get(index)->name()->str();
    auto bound = bindings.find(name);
    std::shared_ptr<Pool> pool = device.defaultPool;
    if (bound != bindings.end())
      pool = bound->second;
    else if (index != 0)
      pool = std::make_shared<Pool>(device, name);

    size_t size = 0;
    for (const fb::Entry *entry : Items(root.entries()))
      size = std::max<size_t>(size, entry->arena_bytes()->Get(index));
    std::shared_ptr<Arena> arena;
    if (size != 0) {
      arena = bound != bindings.end() ? pool->getSharedArena(name)
                                      : std::make_shared<Arena>(pool);
      if (bound != bindings.end())
        turnstiles.insert(arena->turnstile);
      std::lock_guard lock(arena->turnstile);
      bases[index] = arena->reserve(size)->data;
    }
    pools.push_back(std::move(pool));
    arenas.push_back(std::move(arena));
    arenaSizes.push_back(size);
  }
}

void Instance::createEntryPoints() {
  const fb::Program &root = program->getRoot();
  Device &device = program->device;
  for (const fb::Entry *entry : Items(root.entries())) {
    size_t index = entryPoints.size();
    auto room = hasVaryingShapes(*entry)
                    ? std::make_shared<Room>(*program, index)
                    : nullptr;
    EntryPoint point = {nullptr, turnstiles,
                        Arguments(*program, index, std::move(room)),
                        Slots(root, entry)};
    for (const fb::Buffer *buffer : Items(entry->buffers())) {
      if (buffer->space() != fb::Space::Generator)
        continue;
      point.turnstiles.insert(device.generatorTurnstile);
      std::lock_guard lock(device.generatorTurnstile);
      bases[point.slots.generator] = device.getGenerator();
    }
    point.executable = device.makeWithRetry([&] {
      return program->module->instantiate(
          *entry, monitor.getStatus(),
          Bases(bases).first(point.slots.firstInput));
    });
    bases.resize(std::max(bases.size(), point.slots.count));
    entryPoints.push_back(std::move(point));
  }
}

Instance::EntryPoint &Instance::getEntryPoint(size_t entry) {
  program->artifact->getEntry(entry);
  return entryPoints[entry];
}

void Instance::checkIsWhole() const {
  if (turnstile.wasOrphaned())
    fail(MG_UNAVAILABLE,
         "this process was forked while another thread was using the instance, "
         "which is left half changed; make a new instance of the program");
}

void Instance::adoptWeights(bool isCapturing) {
  retiredWeights.push_back(weights);
  if (!isCapturing) {
    turnstile.gate->drain();
    retiredWeights.clear();
  }
  weights = program->getContents();
  lentWeights.clear();
  Slots slots(program->getRoot(), nullptr);
  for (size_t global = 0; global < weights->size(); ++global) {
    const Contents &weight = (*weights)[global];
    if (!states[global])
      bases[slots.firstGlobal + global] = const_cast<void *>(weight.data);
    if (weight.lender)
      lentWeights.push_back(global);
  }
  ++generation;
}

void Instance::reportFault() {
  turnstile.gate->drain();
  if (std::optional<std::string> message = monitor.reset())
    fail(MG_DEVICE_FAULT, *message);
}

void Instance::prepare(Arguments &arguments, bool isCapturing) {
  // Reporting waits for the device, which a capture must not.
  if (!isCapturing && monitor.needsReset())
    reportFault();
  if (!program->isCurrent(weights.get()))
    adoptWeights(isCapturing);
  for (size_t global : lentWeights)
    if ((*weights)[global].lender->expired())
      fail(MG_DEAD_INPUT, "the buffer of weight '",
           view(program->getRoot().globals()->Get(global)->name()), "' at ",
           (*weights)[global].data, " has been released");
  arguments.checkWeightsAreNotWritten(weights);
  for (size_t pool = 0; pool < arenas.size(); ++pool) {
    if (!arenas[pool])
      continue;
    char *base = arenas[pool]->reserve(arenaSizes[pool])->data;
    generation += base != bases[pool];
    bases[pool] = base;
  }
}

Bases Instance::getBases(const Arguments &arguments) {
  const Slots &slots = entryPoints[arguments.entryIndex].slots;
  Bases addresses = arguments.getAddresses();
  std::copy(addresses.begin(), addresses.end(),
            bases.begin() + slots.firstInput);
  return Bases(bases).first(slots.count);
}

void Instance::enqueue(const Arguments &arguments, Queue &queue) {
  arguments.copyIn(queue);
  queue.call(*entryPoints[arguments.entryIndex].executable,
             getBases(arguments));
  arguments.copyOut(queue);
}

void Instance::addResources(const Arguments &arguments, Resources &resources) {
  for (auto &buffer : arguments.getStagingBuffers())
    resources.push_back(std::move(buffer));
  resources.push_back(shared_from_this());
  resources.push_back(weights);
  for (size_t pool = 0; pool < arenas.size(); ++pool)
    if (arenas[pool])
      resources.push_back(arenas[pool]->reserve(arenaSizes[pool]));
  for (void *address : arguments.getAddresses())
    resources.push_back(program->device.ledger.findBuffer(address));
}

void Instance::capture(EntryPoint &point, Tensors inputs, Tensors results,
                       Stream stream) {
  Arguments &arguments = point.arguments;
  std::unique_lock lock = acquire(point.turnstiles);
  arguments.checkNeedsNoMeasuring();
  // The graph may be launched on any stream.
  arguments.assign(inputs, results, std::nullopt);
  prepare(arguments, /*isCapturing=*/true);
  auto resources = std::make_shared<Resources>();
  addResources(arguments, *resources);
  backend.addToCapture(
      stream, [&](Queue &queue) { enqueue(arguments, queue); },
      point.turnstiles.getGates(), resources);
  arguments.dropStagingBuffers();
}

template <typename Run>
void Instance::call(EntryPoint &point, Tensors inputs, Tensors results,
                    Stream stream, Run run) {
  Arguments &arguments = point.arguments;
  std::unique_lock lock = acquire(point.turnstiles);
  arguments.assign(inputs, results, stream);
  prepare(arguments, /*isCapturing=*/false);
  point.turnstiles.pass(stream, [&] {
    StreamQueue queue(backend, stream);
    arguments.copyIn(queue);
    run(getBases(arguments));
    if (arguments.needsMeasuring()) {
      backend.synchronizeStream(stream);
      if (monitor.hasFault())
        return;
      arguments.measure(results);
    }
    arguments.copyOut(queue);
  });
  arguments.dropStagingBuffers();
  if ((backend.isSynchronous() || arguments.needsMeasuring()) &&
      monitor.needsReset())
    reportFault();
}

void Instance::launch(size_t entry, Tensors inputs, Tensors results,
                      Stream stream) {
  getEntryPoint(entry).arguments.checkNeedsNoMeasuring();
  launchAndMeasure(entry, inputs, results, stream);
}

void Instance::launchAndMeasure(size_t entry, Tensors inputs, Tensors results,
                                Stream stream) {
  EntryPoint &point = getEntryPoint(entry);
  if (backend.isCapturing(stream))
    return capture(point, inputs, results, stream);
  call(point, inputs, results, stream,
       [&](Bases addresses) { point.executable->launch(addresses, stream); });
}

std::string Instance::profile(size_t entry, Tensors inputs, Tensors results,
                              Stream stream) {
  if (backend.isCapturing(stream))
    fail(MG_INVALID_ARGUMENT, "a call cannot be profiled inside a capture");
  EntryPoint &point = getEntryPoint(entry);
  Profile times;
  call(point, inputs, results, stream, [&](Bases addresses) {
    times = point.executable->profile(addresses, stream);
  });
  check();
  return program->artifact->describe(program->artifact->getEntry(entry), times);
}

void Instance::check() {
  std::unique_lock lock = acquire(turnstile);
  reportFault();
}

void Instance::reportKnownFault() {
  if (!monitor.hasFault())
    return;
  std::lock_guard lock(turnstile);
  if (turnstile.gate->isIdle())
    reportFault();
}

void Instance::cancel() {
  backend.checkIsReachable();
  monitor.cancel();
}

void Instance::setTripLimit(int64_t trips) {
  std::unique_lock lock = acquire(turnstile);
  turnstile.gate->drain();
  monitor.setTripLimit(trips);
}

Buffer &Instance::findState(std::string_view name, const DLTensor &tensor) {
  size_t global = program->artifact->findGlobal(name);
  if (!states[global])
    fail(MG_INVALID_ARGUMENT, '\'', name, "' is a weight, not a state");
  checkType(tensor, program->artifact->getGlobalType(global),
            concat("state '", name, '\''));
  return *states[global];
}

void Instance::getState(std::string_view name, const DLTensor &tensor) {
  Buffer &state = findState(name, tensor);
  if (!isDense(tensor) ||
      !(isOnHost(tensor) || isOn(tensor, program->device.id)))
    fail(MG_INVALID_ARGUMENT, "state '", name,
         "' can be read only into a dense tensor on the host or on ",
         program->device.name);
  std::unique_lock lock = acquire(turnstile);
  std::unique_lock replays = turnstile.takeOver();
  backend.copyNow(getAddress(tensor), state.data, state.size);
}

void Instance::setState(std::string_view name, const DLTensor &tensor) {
  Buffer &state = findState(name, tensor);
  bool isDirect = isOn(tensor, program->device.id) && isDense(tensor);
  SharedBytes dense = isDirect ? SharedBytes() : download(tensor);
  const void *source = dense.bytes.data();
  if (isDirect)
    source = getAddress(tensor);
  std::unique_lock lock = acquire(turnstile);
  std::unique_lock replays = turnstile.takeOver();
  backend.copyNow(state.data, source, state.size);
}

/// Null `contents` stand for zeros.
static void initialize(const Buffer &state, const void *contents,
                       Queue &queue) {
  if (contents)
    return queue.copy(state.data, contents, state.size);
  static constexpr uint32_t zero = 0;
  size_t words = state.size / sizeof zero, tail = state.size % sizeof zero;
  queue.fill(state.data, zero, words);
  queue.copy(state.data + state.size - tail, &zero, tail);
}

void Instance::resetState() {
  std::shared_ptr<const ContentsTable> contents = program->getContents();
  auto initializeAll = [&](Queue &queue) {
    for (size_t global = 0; global < states.size(); ++global)
      if (states[global])
        initialize(*states[global], (*contents)[global].data, queue);
  };
  std::unique_lock lock = acquire(turnstile);
  std::unique_lock replays = turnstile.takeOver();
  backend.runNow(initializeAll);
}
