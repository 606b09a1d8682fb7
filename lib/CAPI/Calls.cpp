//===- Calls.cpp - Instances, calls and graphs in C -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wrap.h"

using namespace monograph::runtime;

static Instance &unwrap(MgInstance *instance) {
  return *REQUIRE(instance)->object;
}

static Tensors getInputs(const MgCall &call) {
  return requireArray(call.inputs, call.inputCount, "inputs");
}

static Tensors getResults(const MgCall &call) {
  return requireArray(call.results, call.resultCount, "results");
}

MgStatus mgInstanceCreate(MgProgram *program, const MgPoolBinding *pools,
                          size_t poolCount, MgInstance **instance) {
  return guard([&] {
    REQUIRE(instance);
    Instance::PoolBindings bindings;
    for (const MgPoolBinding &binding : requireArray(pools, poolCount, "pools"))
      bindings[REQUIRE(binding.name)] = REQUIRE(binding.pool)->object;
    *instance =
        new MgInstance{Instance::create(REQUIRE(program)->object, bindings)};
  });
}

void mgInstanceRelease(MgInstance *instance) { delete instance; }

MgStatus mgInstanceGetPool(MgInstance *instance, const char *name,
                           MgPool **pool) {
  return guard([&] {
    REQUIRE(pool);
    *pool = new MgPool{unwrap(instance).getPool(REQUIRE(name))};
  });
}

MgStatus mgInstanceCheck(MgInstance *instance) {
  return guard([&] { unwrap(instance).check(); });
}

MgStatus mgInstanceCancel(MgInstance *instance) {
  return guard([&] { unwrap(instance).cancel(); });
}

MgStatus mgInstanceSetTripLimit(MgInstance *instance, int64_t trips) {
  return guard([&] { unwrap(instance).setTripLimit(trips); });
}

MgStatus mgInstanceGetState(MgInstance *instance, const char *name,
                            const DLTensor *tensor) {
  return guard(
      [&] { unwrap(instance).getState(REQUIRE(name), *REQUIRE(tensor)); });
}

MgStatus mgInstanceSetState(MgInstance *instance, const char *name,
                            const DLTensor *tensor) {
  return guard(
      [&] { unwrap(instance).setState(REQUIRE(name), *REQUIRE(tensor)); });
}

MgStatus mgInstanceResetState(MgInstance *instance) {
  return guard([&] { unwrap(instance).resetState(); });
}

MgStatus mgLaunch(const MgCall *call, MgStream stream) {
  return guard([&] {
    unwrap(REQUIRE(call)->instance)
        .launch(call->entry, getInputs(*call), getResults(*call), stream);
  });
}

MgStatus mgLaunchAndMeasure(const MgCall *call, MgStream stream) {
  return guard([&] {
    unwrap(REQUIRE(call)->instance)
        .launchAndMeasure(call->entry, getInputs(*call), getResults(*call),
                          stream);
  });
}

void mgReplayBegin() { getReplayMutex().lock(); }

void mgReplayEnd() { getReplayMutex().unlock(); }

MgStatus mgProfile(const MgCall *call, MgStream stream, const char **json) {
  return guard([&] {
    REQUIRE(json);
    *json = keepText(
        unwrap(REQUIRE(call)->instance)
            .profile(call->entry, getInputs(*call), getResults(*call), stream));
  });
}

MgStatus mgGraphCreate(const MgCall *calls, size_t count, MgGraph **graph) {
  return guard([&] {
    REQUIRE(graph);
    std::vector<Graph::Call> steps;
    for (const MgCall &call : requireArray(calls, count, "calls"))
      steps.push_back({REQUIRE(call.instance)->object, call.entry,
                       getInputs(call), getResults(call)});
    *graph = new MgGraph{std::make_unique<Graph>(steps)};
  });
}

void mgGraphRelease(MgGraph *graph) { delete graph; }

MgStatus mgGraphLaunch(MgGraph *graph, MgStream stream) {
  return guard([&] { REQUIRE(graph)->object->launch(stream); });
}
