//===- Backend.h - From kernel functions to machine code --------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_BACKEND_H
#define MONOGRAPH_LIB_TARGET_BACKEND_H

#include "monograph/Dialect/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace monograph {

struct MachineCode {
  /// A shared object, or a cubin if ptxas is installed.
  std::string binary;
  /// For a GPU, the PTX.
  std::string assembly;
};

/// Lowers the kernel functions in `code`, which is changed, to LLVM IR.
std::unique_ptr<llvm::Module> lowerToLLVMIR(mlir::ModuleOp code,
                                            const Target &target,
                                            llvm::LLVMContext &context);

llvm::Expected<MachineCode> compileForCUDA(llvm::Module &module,
                                           const Target &target);
llvm::Expected<MachineCode> compileForHost(llvm::Module &module,
                                           const Target &target);

/// Makes a machine for a registered back end, and sets `module` up for it.
std::unique_ptr<llvm::TargetMachine>
createTargetMachine(llvm::Module &module, llvm::StringRef triple,
                    llvm::StringRef processor, llvm::StringRef features);

/// Optimizes `module` and generates code for it.
std::string optimizeAndEmit(llvm::Module &module, llvm::TargetMachine &machine,
                            llvm::CodeGenFileType type, bool isForSpeed);

/// Runs `program <file of input> -o <file> <flags>`, and returns what it wrote.
llvm::Expected<std::string> runTool(llvm::StringRef program,
                                    llvm::StringRef inputName,
                                    llvm::StringRef input,
                                    llvm::ArrayRef<llvm::StringRef> flags);

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_BACKEND_H
