//===- APITest.cpp - The C API --------------------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"

#include <filesystem>
#include <random>
#include <thread>

using namespace monograph;
using namespace monograph::test;
using testing::ElementsAre;
using testing::HasSubstr;

#define ASSERT_OK(status) ASSERT_EQ(status, MG_OK) << mgLastError()
#define EXPECT_ERROR(call, status, part)                                       \
  EXPECT_EQ(call, status);                                                     \
  EXPECT_THAT(mgLastError(), HasSubstr(part))

template <typename Body>
static void runOnEightThreads(Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int number = 0; number < 8; ++number)
    threads.emplace_back(body, number);
}

namespace {
/// The tensors of a call of sketchLoop.
struct LoopCall {
  LoopCall(MgInstance *instance, float limit)
      : input{limit}, call{instance, 0, tensors.data(), 1, &tensors[1], 1} {}

  alignas(16) Values input, result = {};
  std::array<DLTensor, 2> tensors = {describe(input), describe(result)};
  MgCall call;
};

class API : public testing::Test {
protected:
  void SetUp() override {
    load(sketchLoop());
    ASSERT_OK(mgPoolCreate(device, "test", nullptr, &pool));
  }
  void TearDown() override {
    mgProgramRelease(program);
    mgPoolRelease(pool);
    mgInstanceRelease(instance);
  }

  void load(const Sketch &sketch, std::span<const MgOutsideOp> ops = {}) {
    mgInstanceRelease(instance);
    mgProgramRelease(program);
    std::vector<uint8_t> file = sketch.getArtifact();
    MgArtifact *artifact;
    ASSERT_OK(mgArtifactFromBytes(file.data(), file.size(), &artifact));
    ASSERT_OK(mgProgramLoadWithOps(artifact, nullptr, ops.data(), ops.size(),
                                   &program));
    mgArtifactRelease(artifact);
    ASSERT_OK(mgInstanceCreate(program, nullptr, 0, &instance));
    device = mgProgramDevice(program);
  }

  MgDevice *device = nullptr;
  MgProgram *program = nullptr;
  MgInstance *instance = nullptr;
  MgPool *pool = nullptr;
};
} // namespace

TEST_F(API, NamesWhatIsWrongWithACall) {
  LoopCall loop(instance, 5);
  auto expectRefusal = [&](auto &field, auto value, const char *message) {
    auto right = std::exchange(field, value);
    EXPECT_ERROR(mgLaunch(&loop.call, nullptr), MG_INVALID_ARGUMENT, message);
    field = right;
    EXPECT_EQ(mgLaunch(&loop.call, nullptr), MG_OK);
  };
  expectRefusal(loop.call.instance, nullptr, "'instance' is a null pointer");
  expectRefusal(loop.call.entry, 1, "no entry 1");
  expectRefusal(loop.call.inputs, nullptr, "'inputs' is a null pointer");
  expectRefusal(loop.call.resultCount, 0,
                "number of results for @main: expected 1, got 0");
  expectRefusal(loop.tensors[0].data, nullptr,
                "input 0 of @main: its data is a null");
  expectRefusal(loop.tensors[0].shape, nullptr,
                "got a tensor with no valid shape");
  expectRefusal(loop.tensors[1].dtype.lanes, 2, "got 4xvector<2xf32>");
  expectRefusal(
      loop.tensors[1].device.device_type, kDLCUDA,
      "result 0 of @main: expected a tensor on cpu, got one on cuda:0");
  EXPECT_THAT(loop.result, ElementsAre(6, 7, 8, 9));
}

TEST_F(API, CallsAnOutsideOpAndSurvivesItsError) {
  auto scale = [](void *factor, const MgOutsideCall *call) -> const char * {
    EXPECT_STREQ(call->config, "config");
    EXPECT_EQ(call->results[0].shape[0], 4);
    float first = *static_cast<float *>(call->inputs[0].data);
    *static_cast<float *>(call->results[0].data) =
        first * *static_cast<float *>(factor);
    return first < 0 ? "it is negative" : nullptr;
  };
  float factor = 3;
  Sketch sketch;
  sketch.addOutside("scale", Sketch::Input, Sketch::Result);
  load(sketch, std::array{MgOutsideOp{"scale", &factor, scale}});
  LoopCall bad(instance, -1), good(instance, 5);
  EXPECT_ERROR(mgLaunch(&bad.call, nullptr), MG_DEVICE_FAULT,
               "model.py:1: outside op 'scale' failed: it is negative");
  ASSERT_OK(mgLaunch(&good.call, nullptr));
  EXPECT_EQ(good.result[0], 15);
  EXPECT_THAT([&] { sketch.load(); },
              throwsError("outside op 'scale' was not supplied"));
}

TEST_F(API, GivesAResultsShapeAndMeasuresACall) {
  LoopCall loop(instance, 5);
  int64_t extent = 0;
  ASSERT_OK(
      mgProgramResultShape(program, 0, loop.tensors.data(), 1, 0, &extent));
  EXPECT_EQ(extent, 4);
  EXPECT_NE(
      mgProgramResultShape(program, 0, loop.tensors.data(), 1, 1, &extent),
      MG_OK);
  ASSERT_OK(mgLaunchAndMeasure(&loop.call, nullptr));
  EXPECT_THAT(loop.result, ElementsAre(6, 7, 8, 9));
}

TEST_F(API, TakesNegativeStridesAndByteOffsets) {
  LoopCall loop(instance, 5);
  int64_t stride = -1;
  loop.tensors[1].strides = &stride;
  loop.tensors[1].byte_offset = 3 * sizeof(float);
  ASSERT_OK(mgLaunch(&loop.call, nullptr));
  EXPECT_THAT(loop.result, ElementsAre(9, 8, 7, 6));
}

TEST_F(API, RefusesAGraphWhoseBufferWasReleased) {
  MgBuffer *buffer, *successor;
  MgGraph *graph;
  ASSERT_OK(mgBufferAllocate(pool, 64, nullptr, &buffer));
  LoopCall loop(instance, 5);
  auto *memory = static_cast<Values *>(mgBufferData(buffer));
  loop.tensors[1].data = &memory[1];
  ASSERT_OK(mgGraphCreate(&loop.call, 1, &graph));
  ASSERT_OK(mgGraphLaunch(graph, nullptr));
  EXPECT_THAT(memory[1], ElementsAre(6, 7, 8, 9));

  mgBufferRelease(buffer);
  ASSERT_OK(mgBufferAllocate(pool, 64, nullptr, &successor));
  EXPECT_EQ(mgBufferData(successor), memory);
  EXPECT_ERROR(mgGraphLaunch(graph, nullptr), MG_DEAD_INPUT,
               "result 0 of @main at 0x");
  mgBufferRelease(successor);
  mgGraphRelease(graph);
}

TEST_F(API, RefusesACallWhoseWeightWasReleased) {
  MgBuffer *buffer;
  ASSERT_OK(mgBufferAllocate(pool, sizeof(Values), nullptr, &buffer));
  DLTensor weight = describe(*new (mgBufferData(buffer)) Values{0, 10, 20, 30});
  MgLoan loan = {};
  ASSERT_OK(mgProgramSetWeight(program, "start", &weight, &loan));
  LoopCall loop(instance, 5);
  ASSERT_OK(mgLaunch(&loop.call, nullptr));
  EXPECT_THAT(loop.result, ElementsAre(6, 16, 26, 36));
  mgBufferRelease(buffer);
  EXPECT_ERROR(mgLaunch(&loop.call, nullptr), MG_DEAD_INPUT, "weight 'start'");
}

TEST_F(API, KeepsALoanForAsLongAsAnInstanceUsesIt) {
  alignas(16) Values start = {};
  DLTensor weight = describe(start);
  int released = 0;
  MgLoan loan = {&released,
                 [](void *count, void *) { ++*static_cast<int *>(count); }};
  EXPECT_ERROR(mgProgramSetWeight(program, "end", &weight, &loan),
               MG_INVALID_ARGUMENT, "'end'; it has 'start'");
  EXPECT_EQ(released, 1);

  LoopCall loop(instance, 5);
  ASSERT_OK(mgProgramSetWeight(program, "start", &weight, &loan));
  ASSERT_OK(mgLaunch(&loop.call, nullptr));
  ASSERT_OK(mgProgramSetWeight(program, "start", &weight, nullptr));
  EXPECT_EQ(released, 1);
  ASSERT_OK(mgLaunch(&loop.call, nullptr));
  EXPECT_EQ(released, 2);
}

TEST_F(API, HasAVersion) {
  EXPECT_THAT(mgVersion(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

TEST_F(API, CancelsFromAnotherThread) {
  std::jthread canceller([&](const std::stop_token &stop) {
    while (!stop.stop_requested())
      mgInstanceCancel(instance);
  });
  LoopCall endless(instance, INFINITY), brief(instance, 5);
  EXPECT_ERROR(mgLaunch(&endless.call, nullptr), MG_DEVICE_FAULT,
               "loop.py:1: cancelled at 42");
  canceller = {};
  ASSERT_OK(mgLaunch(&brief.call, nullptr));
  EXPECT_EQ(brief.result[0], 6);
}

TEST_F(API, EightThreadsGiveTheResultsOfOne) {
  runOnEightThreads([&](int number) {
    // Some have an instance and an arena of their own, and the others share.
    MgInstance *own;
    MgPoolBinding binding = {"default", pool};
    ASSERT_OK(mgInstanceCreate(program, &binding, number % 2, &own));
    LoopCall loop(number % 4 == 0 ? instance : own, 100 + number);
    MgGraph *graph;
    MgStream stream;
    ASSERT_OK(mgGraphCreate(&loop.call, 1, &graph));
    ASSERT_OK(mgStreamCreate(device, &stream));
    Values start = {1, 2, 3, 4};
    DLTensor weight = describe(start);
    for (int i = 0; i < 50; ++i) {
      loop.result = {};
      ASSERT_OK(i % 2 ? mgLaunch(&loop.call, stream)
                      : mgGraphLaunch(graph, nullptr));
      EXPECT_EQ(loop.result[3], 104 + number);
      ASSERT_OK(mgProgramSetWeight(program, "start", &weight, nullptr));
      ASSERT_OK(mgDeviceSynchronize(device));
    }
    mgGraphRelease(graph);
    mgInstanceRelease(own);
    ASSERT_OK(mgInstanceCheck(instance));
    mgStreamRelease(device, stream);
  });
}

TEST_F(API, SpreadsLargeKernelsOverThreads) {
  constexpr uint32_t size = 1 << 15;
  Sketch sketch;
  fb::EntryT &entry = sketch.getEntry();
  entry.inputs[0]->type->shape = entry.results[0]->type->shape = {size};
  entry.buffers = {{fb::Space::Input, 0, 0, 4ULL * size},
                   {fb::Space::Result, 0, 0, 4ULL * size}};
  sketch.addKernel("increment", {Sketch::Input, Sketch::Result});
  sketch.program.code->functions[0]->blocks = size;
  load(sketch);
  MgSignature signature;
  ASSERT_OK(mgProgramSignature(program, 0, &signature));

  runOnEightThreads([&](int number) {
    MgInstance *own;
    ASSERT_OK(mgInstanceCreate(program, nullptr, 0, &own));
    std::vector<float> values(size, number);
    DLTensor tensor = signature.inputs[0];
    tensor.data = values.data();
    MgCall call = {own, 0, &tensor, 1, &tensor, 1};
    for (int i = 0; i < 20; ++i)
      ASSERT_OK(mgLaunch(&call, nullptr));
    EXPECT_EQ(std::count(values.begin(), values.end(), number + 20), size);
    mgInstanceRelease(own);
  });
}

TEST_F(API, BuffersNeverOverlapAndMergeAgain) {
  constexpr size_t capacity = 1 << 16;
  alignas(256) static std::array<char, capacity> memory;
  bool isReturned = false;
  MgPoolSource source = {
      &isReturned, memory.data(), capacity, nullptr,
      [](void *flag, void *) { *static_cast<bool *>(flag) = true; }};
  MgPool *fixed;
  ASSERT_OK(mgPoolCreate(device, "fixed", &source, &fixed));
  runOnEightThreads([&](int number) {
    std::mt19937 random(number);
    std::array<std::pair<MgBuffer *, size_t>, 8> held = {};
    for (int step = 0; step < 2000; ++step) {
      auto &[buffer, size] = held[random() % held.size()];
      auto *data = static_cast<char *>(mgBufferData(buffer));
      ASSERT_EQ(size_t(std::count(data, data + size, number)), size);
      mgBufferRelease(std::exchange(buffer, nullptr));
      size = random() % 3000;
      MgStatus status =
          mgBufferAllocate(fixed, size, &memory[number % 2], &buffer);
      ASSERT_THAT(status, testing::AnyOf(MG_OK, MG_OUT_OF_MEMORY));
      size = buffer ? size : 0;
      std::fill_n(static_cast<char *>(mgBufferData(buffer)), size, number);
    }
    for (auto [buffer, size] : held)
      mgBufferRelease(buffer);
  });

  MgBuffer *whole;
  ASSERT_OK(mgBufferAllocate(fixed, capacity, nullptr, &whole));
  mgPoolRelease(fixed);
  EXPECT_FALSE(isReturned);
  mgBufferRelease(whole);
  EXPECT_TRUE(isReturned);
}

TEST_F(API, TakesMemoryFromTheCallersAllocator) {
  int outstanding = 0;
  MgPoolSource source = {&outstanding, nullptr, 0,
                         [](void *count, size_t bytes) {
                           ++*static_cast<int *>(count);
                           return std::aligned_alloc(256, bytes);
                         },
                         [](void *count, void *memory) {
                           --*static_cast<int *>(count);
                           std::free(memory);
                         }};
  MgPoolBinding binding = {"default", nullptr};
  MgInstance *own;
  ASSERT_OK(mgPoolCreate(device, "theirs", &source, &binding.pool));
  ASSERT_OK(mgInstanceCreate(program, &binding, 1, &own));
  mgInstanceRelease(own);
  EXPECT_EQ(outstanding, 1);
  ASSERT_OK(mgMemoryEmptyCache(device));
  EXPECT_EQ(outstanding, 0);
  mgPoolRelease(binding.pool);

  source.allocate = nullptr;
  EXPECT_ERROR(mgPoolCreate(device, "", &source, &binding.pool),
               MG_INVALID_ARGUMENT, "either memory or");
}

TEST_F(API, ExportsABuffer) {
  MgBuffer *buffer;
  DLManagedTensor *tensor;
  ASSERT_OK(mgBufferAllocate(pool, sizeof(Values), nullptr, &buffer));
  DLTensor like = describe({});
  ASSERT_OK(mgBufferExport(buffer, &like, &tensor));
  like.dtype.bits = 64;
  EXPECT_ERROR(mgBufferExport(buffer, &like, &tensor), MG_INVALID_ARGUMENT,
               "4xf64 does not fit");
  mgBufferRelease(buffer);
  EXPECT_EQ(mgPoolUseCount(pool), 2u);
  tensor->deleter(tensor);
  EXPECT_EQ(mgPoolUseCount(pool), 1u);

  EXPECT_ERROR(mgBufferAllocate(pool, SIZE_MAX, nullptr, &buffer),
               MG_OUT_OF_MEMORY, "pool 'test'");
  EXPECT_ERROR(mgBufferAllocate(pool, 1ULL << 46, nullptr, &buffer),
               MG_OUT_OF_MEMORY, "70368744177664 bytes");
}

TEST_F(API, SavesAndProfiles) {
  load(sketchProducts());
  std::string path =
      testing::TempDir() + "monograph-" + std::to_string(getpid());
  ASSERT_OK(mgProgramSave(program, path.c_str()));
  runtime::SharedBytes saved = runtime::readFile(path);
  std::filesystem::remove(path);
  EXPECT_THAT(sketchProducts().getArtifact(),
              testing::ElementsAreArray(saved.bytes));

  LoopCall product(instance, 1);
  const char *json;
  ASSERT_OK(mgProfile(&product.call, nullptr, &json));
  EXPECT_THAT(json, HasSubstr("\"location\": \"model.py:1\""));
  EXPECT_THAT(product.result, ElementsAre(14, 20, 7, 10));
}
