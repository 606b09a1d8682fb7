//===- Target.cpp - What code is generated for ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Dialect/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;
using namespace monograph;

static StringRef getHostArchitecture() {
  StringMap<bool> features = sys::getHostCPUFeatures();
  bool isV3 =
      all_of(std::array{"avx2", "bmi2", "f16c", "fma", "lzcnt", "movbe"},
             [&](StringRef name) { return features.lookup(name); });
  return isV3 ? "x86-64-v3" : "x86-64";
}

namespace {
struct Device {
  StringLiteral name;
  int64_t multiprocessors, sharedKiB, clusterBlocks;
};
} // namespace

static constexpr Device host = {"cpu", 16, 96, 1};
static constexpr std::array<Device, 11> gpus = {{{"sm_80", 108, 163, 1},
                                                 {"sm_86", 84, 99, 1},
                                                 {"sm_87", 16, 163, 1},
                                                 {"sm_88", 12, 99, 1},
                                                 {"sm_89", 128, 99, 1},
                                                 {"sm_90", 132, 227, 8},
                                                 {"sm_100", 148, 227, 8},
                                                 {"sm_103", 148, 227, 8},
                                                 {"sm_110", 20, 227, 8},
                                                 {"sm_120", 170, 99, 8},
                                                 {"sm_121", 48, 99, 8}}};

Expected<monograph::Target> monograph::Target::parse(StringRef name,
                                                     int64_t multiprocessors,
                                                     int64_t sharedBytes) {
  constexpr int64_t mostMultiprocessors = 1 << 16, leastSharedBytes = 48 << 10;
  if (multiprocessors < 0 || multiprocessors > mostMultiprocessors)
    return createStringError(
        "expected from 1 to " + Twine(mostMultiprocessors) +
        " multiprocessors, but got " + Twine(multiprocessors));
  if (sharedBytes != 0 && sharedBytes < leastSharedBytes)
    return createStringError("expected at least " + Twine(leastSharedBytes) +
                             " bytes of shared memory, but got " +
                             Twine(sharedBytes));

  Target target;
  const Device *device = &host;
  if (is_contained({"cpu", "x86-64", "x86-64-v3"}, name)) {
    target.architecture = name == "cpu" ? getHostArchitecture() : name;
  } else {
    StringRef gpu = name;
    bool isEmulated = gpu.consume_back("-emulated");
    device =
        find_if(gpus, [&](const Device &known) { return known.name == gpu; });
    if (device == gpus.end() ||
        gpu.drop_front(3).getAsInteger(10, target.computeCapability))
      return createStringError(
          "unknown target '" + name +
          "'; expected cpu, x86-64, x86-64-v3 or one of " +
          join(map_to_vector(
                   gpus,
                   [](const Device &known) -> StringRef { return known.name; }),
               ", "));
    target.kind = isEmulated ? Kind::EmulatedCUDA : Kind::CUDA;
    target.usesCudnn = true;
    target.architecture = isEmulated ? getHostArchitecture() : gpu;
  }
  target.multiprocessors =
      multiprocessors ? multiprocessors : device->multiprocessors;
  target.sharedBytes = sharedBytes ? sharedBytes : device->sharedKiB << 10;
  // With at most eight groups, one then has room for twice the portable size.
  constexpr int64_t numGroups = 8;
  bool hasLargeGroup =
      device->clusterBlocks > 1 && target.computeCapability < 120 &&
      target.multiprocessors > numGroups * 2 * device->clusterBlocks;
  target.clusterBlocks = device->clusterBlocks * (hasLargeGroup ? 2 : 1);
  return target;
}

std::string monograph::Target::getName() const {
  if (kind != Kind::EmulatedCUDA)
    return architecture;
  return "sm_" + std::to_string(computeCapability) + "-emulated";
}
