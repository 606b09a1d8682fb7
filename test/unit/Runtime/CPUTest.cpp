//===- CPUTest.cpp - The emulator and the checking mode -------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The compiler makes no faulty programs, so these are built by hand to show
// that the checks would catch one.
//
//===----------------------------------------------------------------------===//

#include "Sketch.h"

#include <cmath>

using namespace monograph;
using namespace monograph::test;
using testing::ElementsAre;

/// Counts the seeds, of 20, under which the result has a NaN.
static int countPoisonedRuns(const Sketch &sketch) {
  int count = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Values result = call(*sketch.load(seed), {1, 2, 3, 4});
    count += std::isnan(result[0] + result[1] + result[2] + result[3]);
  }
  return count;
}

TEST(Checking, PassesARightProgram) {
  for (uint64_t seed = 0; seed < 5; ++seed)
    EXPECT_THAT(call(*sketchLoop().load(seed), {9}),
                ElementsAre(10, 11, 12, 13));
}

TEST(Checking, ShowsAMissingEdge) {
  Sketch sketch;
  uint32_t middle = sketch.addArenaBuffer(0);
  sketch.addKernel("increment", {Sketch::Input, middle});
  sketch.addKernel("increment", {middle, Sketch::Result});
  EXPECT_THAT(call(*sketch.load(), {1, 2, 3, 4}), ElementsAre(3, 4, 5, 6));
  EXPECT_GT(countPoisonedRuns(sketch), 0);
  sketch.getNode(1).dependencies = {0};
  EXPECT_EQ(countPoisonedRuns(sketch), 0);
}

TEST(Checking, ShowsAnOverlapOfLiveBuffers) {
  for (uint64_t offset : {0, 4, 16, 28, 32}) {
    Sketch sketch;
    uint32_t live = sketch.addArenaBuffer(16),
             other = sketch.addArenaBuffer(offset);
    sketch.addKernel("increment", {Sketch::Input, live});
    sketch.addKernel("increment", {Sketch::Input, other}, {0});
    sketch.addKernel("increment", {live, Sketch::Result}, {1});
    EXPECT_EQ(countPoisonedRuns(sketch), offset % 32 == 0 ? 0 : 20) << offset;
  }
}

TEST(Checking, ShowsAnUnwrittenResult) {
  EXPECT_EQ(countPoisonedRuns(Sketch()), 20);
}

TEST(Checking, ShowsAHandleThatWasNotSetAgain) {
  Sketch sketch = sketchLoop();
  sketch.getEntry().graphs[1]->nodes.pop_back();
  EXPECT_THAT(
      [&] { call(*sketch.load(1), {9}); },
      throwsError("model.py:3: a conditional node read a handle that no"));
}

TEST(Emulator, RunsShufflesAndBarriers) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.addKernel("sumThreads", {Sketch::Input, Sketch::Result});
  EXPECT_THAT(call(*sketch.load(), {1}), testing::Each(64 + 63 * 32));
  EXPECT_THAT(call(*sketch.load(7), {2}), testing::Each(128 + 63 * 32));
}

TEST(Emulator, PoisonsSharedMemory) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.addKernel("readsSharedMemoryFirst", {Sketch::Input, Sketch::Result});
  EXPECT_THAT(call(*sketch.load(), {}), testing::Each(testing::IsNan()));
}

TEST(Emulator, ShowsAWrongEarlyLoad) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.program.code->programmatic_edges = true;
  uint32_t buffer = sketch.addArenaBuffer(0);
  uint32_t writer = sketch.addKernel("increment", {Sketch::Input, buffer});
  sketch.addKernel("readsEarly", {buffer, Sketch::Result}, {writer});
  sketch.program.code->functions.back()->blocks = 1;
  EXPECT_THAT(
      call(*sketch.load(1), {4}),
      testing::ElementsAre(testing::IsNan(), 5, testing::_, testing::_));
}

TEST(Emulator, ReportsAHang) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.addKernel("shufflesInOneLane", {});
  EXPECT_THAT(
      [&] { call(*sketch.load(), {}); },
      throwsError(
          "model.py:1: in kernel shufflesInOneLane, block 0 can never finish: "
          "63 threads wait at a barrier, 1 wait at a shuffle"));
}

TEST(Emulator, InterleavesBlocksThatWaitForEachOther) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.addKernel("exchanges", {Sketch::Input, Sketch::Result});
  sketch.program.code->functions.back()->cooperation = fb::Cooperation::Grid;
  for (uint64_t seed = 0; seed < 4; ++seed)
    EXPECT_THAT(call(*sketch.load(seed), {1, 2, 3, 4}),
                testing::ElementsAre(4, 6, 8, 2));
}

TEST(Emulator, ReportsADeadlockAmongBlocks) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.addKernel("exchangesInOneBlock", {});
  sketch.program.code->functions.back()->cooperation = fb::Cooperation::Cluster;
  EXPECT_THAT(
      [&] { call(*sketch.load(), {}); },
      throwsError("block 2 can never finish: 0 threads wait at a barrier, 0 "
                  "wait at a shuffle, 64 wait for other blocks"));
}

TEST(Emulator, ReportsMailThatNeverComes) {
  Sketch sketch(fb::Machine::EmulatedCUDA);
  sketch.addKernel("pausesInOneBlock", {});
  sketch.program.code->functions.back()->cooperation = fb::Cooperation::Grid;
  EXPECT_THAT([&] { call(*sketch.load(), {}); },
              throwsError("0 wait at a shuffle, 64 wait for other blocks"));
}

TEST(HostCode, IsRefusedIfItCannotRun) {
  Sketch sketch;
  sketch.addKernel("absent", {});
  auto load = [&] { sketch.load(); };
  EXPECT_THAT(load, throwsError("no function named 'absent'"));
  sketch.program.code->binary.assign(100, 0);
  EXPECT_THAT(load, throwsError("cannot load the program's code"));
  sketch.program.code->architecture = "aarch64";
  EXPECT_THAT(load, throwsError("compiled for aarch64"));
}
