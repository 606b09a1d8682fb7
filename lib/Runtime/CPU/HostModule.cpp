//===- HostModule.cpp - Host code, loaded from memory ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HostModule.h"

#include <atomic>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cpu;

static void checkArchitecture(std::string_view architecture) {
  bool hasVersion3 = __builtin_cpu_supports("avx2") &&
                     __builtin_cpu_supports("fma") &&
                     __builtin_cpu_supports("bmi2");
  if (architecture != "x86-64" && !(architecture == "x86-64-v3" && hasVersion3))
    fail(MG_UNAVAILABLE, "the program was compiled for ", architecture,
         ", which this processor cannot run; compile it again here");
}

/// The loader takes a path that it has seen for the library that it loaded
/// then, and descriptors are reused. So this spells a number into the path, in
/// "./" and "/", which leave its meaning as it is.
static std::string makeUniquePath(int descriptor) {
  static std::atomic<uint64_t> next = 1;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = next++; bits != 0; bits /= 2)
    path += bits % 2 ? "./" : "/";
  return path + std::to_string(descriptor);
}

static std::shared_ptr<void> loadLibrary(Bytes binary) {
  int descriptor = memfd_create("monograph", MFD_CLOEXEC);
  if (descriptor < 0 || write(descriptor, binary.data(), binary.size()) !=
                            ssize_t(binary.size())) {
    std::string reason = std::generic_category().message(errno);
    close(descriptor);
    fail(MG_IO_ERROR, "cannot hold the program's code in memory: ", reason);
  }
  void *library =
      dlopen(makeUniquePath(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL);
  close(descriptor);
  if (!library)
    fail(MG_INVALID_FILE, "cannot load the program's code: ", dlerror());
  return {library, dlclose};
}

HostModule::HostModule(const fb::Program &program, const OutsideOps &outsideOps,
                       std::optional<uint64_t> checkSeed)
    : program(program), outsideOps(outsideOps), checkSeed(checkSeed) {
  const fb::Code &code = *program.code();
  checkArchitecture(view(code.architecture()));
  for (const fb::Function *function : Items(code.functions())) {
    if (!library)
      library = loadLibrary(view(code.binary()));
    void *address = dlsym(library.get(), function->symbol()->c_str());
    if (!address)
      fail(MG_INVALID_FILE, "the program's code has no function named '",
           view(function->symbol()), '\'');
    functions.push_back(reinterpret_cast<abi::HostFunction>(address));
  }
}
