//===- SoakTest.cpp - Everything at once, on eight threads ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This is what ThreadSanitizer runs. test/python/runtime/soak.py adds a GPU's
// streams and captures.
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"

#include <random>
#include <sys/wait.h>
#include <thread>

using namespace monograph;
using namespace monograph::test;

#define ASSERT_OK(status) ASSERT_EQ(status, MG_OK) << mgLastError()

static constexpr int numThreads = 8;

/// Returns input * weight + bias, through the arena, and counts its calls.
static Sketch sketchCounted() {
  Sketch sketch;
  uint32_t weight = sketch.addGlobalBuffer("weight"),
           bias = sketch.addGlobalBuffer("bias"),
           calls = sketch.addGlobalBuffer("calls", /*isState=*/true),
           product = sketch.addArenaBuffer(0);
  sketch.addMatmul(Sketch::Input, weight, product);
  sketch.getNode(0).operation.AsMatmulNode()->bias = bias;
  sketch.addKernel("increment", {product, Sketch::Result}, {0});
  sketch.addKernel("increment", {calls, calls});
  return sketch;
}

namespace {
class Soak : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;

  void setWeights(float scale);
  void call(MgInstance *instance, float value, int replays);
  void callNewInstance(float value);
  void readState(MgInstance *instance, float &count);
  void callInChild();
  void serve(int seed);

  MgProgram *program = nullptr;
  MgDevice *device = nullptr;
  MgPool *pool = nullptr;
  /// All but the first share an arena.
  std::array<MgInstance *, 3> instances = {};
  std::array<std::atomic<int>, 3> calls = {};
};
} // namespace

void Soak::SetUp() {
  std::vector<uint8_t> file = sketchCounted().getArtifact();
  MgArtifact *artifact;
  ASSERT_OK(mgArtifactFromBytes(file.data(), file.size(), &artifact));
  ASSERT_OK(mgProgramLoad(artifact, nullptr, &program));
  mgArtifactRelease(artifact);
  device = mgProgramDevice(program);
  setWeights(1);
  ASSERT_OK(mgPoolCreate(device, "shared", nullptr, &pool));
  MgPoolBinding binding = {"default", pool};
  for (MgInstance *&instance : instances)
    ASSERT_OK(mgInstanceCreate(program, &binding, &instance != instances.data(),
                               &instance));
}

void Soak::TearDown() {
  std::ranges::for_each(instances, mgInstanceRelease);
  mgPoolRelease(pool);
  mgProgramRelease(program);
}

void Soak::setWeights(float scale) {
  // The weight is lent, and is poisoned when it is given back.
  auto *weight = new Values{scale, 0, 0, scale};
  Values bias = {scale, scale, 0, 0};
  MgLoan loan = {weight, [](void *lent, void *) {
                   static_cast<Values *>(lent)->fill(NAN);
                   delete static_cast<Values *>(lent);
                 }};
  std::array weights = {MgWeight{"weight", describe(*weight)},
                        MgWeight{"bias", describe(bias)}};
  std::array<const MgLoan *, 2> loans = {&loan, nullptr};
  ASSERT_OK(mgProgramSetWeights(program, weights.data(), loans.data(), 2));
}

/// Makes one plain call, or that many replays of a graph.
void Soak::call(MgInstance *instance, float value, int replays) {
  alignas(16) Values input = {value, value, value, value}, result;
  DLTensor inputs = describe(input), results = describe(result);
  MgCall call = {instance, 0, &inputs, 1, &results, 1};
  MgGraph *graph = nullptr;
  if (replays != 0)
    ASSERT_OK(mgGraphCreate(&call, 1, &graph));
  for (int i = 0; i < std::max(replays, 1); ++i) {
    result = {};
    ASSERT_OK(graph ? mgGraphLaunch(graph, nullptr) : mgLaunch(&call, nullptr));
    ASSERT_THAT(result, testing::AnyOf(testing::Each(value + 2),
                                       testing::Each(2 * value + 3)));
  }
  mgGraphRelease(graph);
}

void Soak::callNewInstance(float value) {
  MgInstance *instance;
  ASSERT_OK(mgInstanceCreate(program, nullptr, 0, &instance));
  call(instance, value, 0);
  mgInstanceRelease(instance);
}

void Soak::readState(MgInstance *instance, float &count) {
  Values state = {};
  DLTensor tensor = describe(state);
  ASSERT_OK(mgInstanceGetState(instance, "calls", &tensor));
  count = state[0] - 1;
  ASSERT_THAT(state,
              testing::ElementsAre(count + 1, count + 2, count + 3, count + 4));
}

void Soak::callInChild() {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    callNewInstance(5);
    _exit(HasFailure());
  }
  int status;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_EQ(status, 0);
}

void Soak::serve(int seed) {
  const char *text = std::getenv("MONOGRAPH_SOAK_STEPS");
  std::mt19937 random(seed);
  for (long steps = text ? std::strtol(text, nullptr, 10) : 2000;
       steps > 0 && !HasFailure(); --steps) {
    size_t which = random() % instances.size(), action = random() % 1000;
    float value = 2 + random() % 100, count;
    if (action < 600) {
      int replays = action < 500 ? 0 : 3;
      call(instances[which], value, replays);
      calls[which] += std::max(replays, 1);
    } else if (action < 750) {
      setWeights(1 + action % 2);
    } else if (action < 850) {
      readState(instances[which], count);
    } else if (action < 900) {
      callNewInstance(value);
    } else if (action < 999) {
      ASSERT_OK(action % 2 ? mgDeviceSynchronize(device)
                           : mgMemoryEmptyCache(device));
    } else {
      callInChild();
    }
  }
}

TEST_F(Soak, EveryResultAndEveryCountIsRight) {
  {
    std::array<std::jthread, numThreads> threads;
    for (int seed = 0; seed < numThreads; ++seed)
      threads[seed] = std::jthread([this, seed] { serve(seed); });
  }
  for (size_t which = 0; which < instances.size(); ++which) {
    float count = 0;
    readState(instances[which], count);
    EXPECT_EQ(count, calls[which]);
  }
}
