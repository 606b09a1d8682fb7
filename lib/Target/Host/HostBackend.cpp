//===- HostBackend.cpp - Shared objects -----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Backend.h"

#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"

using namespace llvm;
using namespace monograph;

static ErrorOr<std::string> findLinker() {
  for (StringRef name : {"cc", "gcc", "clang"})
    if (ErrorOr<std::string> path = sys::findProgramByName(name))
      return path;
  return std::errc::no_such_file_or_directory;
}

Expected<MachineCode> monograph::compileForHost(Module &module,
                                                const Target &target) {
  ErrorOr<std::string> linker = findLinker();
  if (!linker)
    return createStringError("code for the CPU is linked by a C compiler, but "
                             "none of cc, gcc and clang is on PATH");
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  std::unique_ptr<TargetMachine> machine = createTargetMachine(
      module, "x86_64-unknown-linux-gnu", target.architecture, "");
  // Emulated threads spend their time switching, and are for tests.
  std::string object =
      optimizeAndEmit(module, *machine, CodeGenFileType::ObjectFile,
                      /*isForSpeed=*/target.kind == Target::Kind::Host);

  MachineCode code;
  if (Error error =
          runTool(*linker, "kernels.o", object,
                  {"-shared", "-nostartfiles", "-Wl,--no-undefined", "-lm"})
              .moveInto(code.binary))
    return error;
  return code;
}
