//===- Graph.cpp - Calls with fixed addresses -----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The calls are recorded once, and again only when a weight or an arena moves.
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Graph.h"

using namespace monograph;
using namespace monograph::runtime;

Graph::Graph(std::span<const Call> calls) {
  if (calls.empty())
    fail(MG_INVALID_ARGUMENT, "a graph needs at least one call");
  Device &device = calls.front().instance->program->device;
  backend = device.backend.get();
  backend->checkIsReachable();
  for (const Call &call : calls) {
    const Program &program = *call.instance->program;
    if (&program.device != &device)
      fail(MG_INVALID_ARGUMENT,
           "the calls of a graph must be on one device, not ", device.name,
           " and ", program.device.name);
    Instance::EntryPoint &point = call.instance->getEntryPoint(call.entry);
    Arguments arguments(program, call.entry, point.arguments.room);
    arguments.checkNeedsNoMeasuring();
    arguments.assign(call.inputs, call.results, std::nullopt);
    size_t index = 0;
    for (Tensors tensors : {call.inputs, call.results}) {
      for (const DLTensor &tensor : tensors) {
        const void *address = getAddress(tensor);
        if (std::shared_ptr<Buffer> buffer = device.ledger.findBuffer(address))
          watches.push_back(
              {buffer, concat(arguments.describe(index), " at ", address)});
        ++index;
      }
    }
    turnstiles.insert(point.turnstiles);
    steps.push_back({call.instance, std::move(arguments)});
  }
  std::lock_guard lock(turnstiles);
  prepare(/*isCapturing=*/false);
}

Graph::~Graph() {
  for (Step &step : steps)
    if (!step.arguments.getStagingBuffers().empty())
      ignoreErrors([&] { step.instance->turnstile.gate->drain(); });
}

void Graph::checkWatches() const {
  std::vector<std::string> dead;
  for (const Watch &watch : watches)
    if (watch.buffer.expired())
      dead.push_back(watch.description);
  if (!dead.empty())
    fail(MG_DEAD_INPUT,
         "the graph uses buffers that have been released: ", summarize(dead));
}

void Graph::prepare(bool isCapturing) {
  for (Step &step : steps) {
    step.instance->checkIsWhole();
    step.instance->prepare(step.arguments, isCapturing);
    if (step.generation != step.instance->generation)
      recording = nullptr;
    step.generation = step.instance->generation;
  }
  if (!recording && !isCapturing)
    recording = backend->record([this](Queue &queue) { enqueue(queue); });
}

void Graph::enqueue(Queue &queue) {
  for (const Step &step : steps)
    step.instance->enqueue(step.arguments, queue);
}

void Graph::launch(Stream stream) {
  backend->checkIsReachable();
  checkWatches();
  bool isCapturing = backend->isCapturing(stream);
  std::lock_guard lock(turnstiles);
  prepare(isCapturing);
  if (isCapturing) {
    auto resources = std::make_shared<Instance::Resources>();
    for (Step &step : steps)
      step.instance->addResources(step.arguments, *resources);
    return backend->addToCapture(
        stream, [this](Queue &queue) { enqueue(queue); }, turnstiles.getGates(),
        resources);
  }
  turnstiles.pass(stream, [&] { recording(stream); });
  if (backend->isSynchronous())
    for (Step &step : steps)
      step.instance->reportFault();
}
