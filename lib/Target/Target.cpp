//===- Target.cpp - What code is generated for ----------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Target/Target.h"

#include "llvm/ADT/STLExtras.h"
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

Expected<monograph::Target> monograph::Target::parse(StringRef name) {
  if (name == "cpu")
    return Target{Kind::Host, getHostArchitecture().str()};
  if (name == "x86-64" || name == "x86-64-v3")
    return Target{Kind::Host, name.str()};

  static constexpr std::array<StringLiteral, 11> gpus = {
      "sm_80",  "sm_86",  "sm_87",  "sm_88",  "sm_89", "sm_90",
      "sm_100", "sm_103", "sm_110", "sm_120", "sm_121"};
  StringRef gpu = name;
  bool isEmulated = gpu.consume_back("-emulated");
  unsigned capability = 0;
  if (!is_contained(gpus, gpu) ||
      gpu.drop_front(3).getAsInteger(10, capability))
    return createStringError("unknown target '" + name +
                             "'; expected cpu, x86-64, x86-64-v3 or one of " +
                             join(gpus, ", "));
  if (isEmulated)
    return Target{Kind::EmulatedCUDA, getHostArchitecture().str(), capability};
  return Target{Kind::CUDA, gpu.str(), capability};
}
