//===- CUDABackend.cpp - PTX and cubins -----------------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Backend.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace llvm;
using namespace monograph;

/// Returns the path of a file of the CUDA toolkit, or the empty string.
static std::string findInToolkit(StringRef file) {
  SmallVector<std::string> roots;
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (std::optional<std::string> root = sys::Process::GetEnv(variable))
      roots.push_back(*root);
  if (ErrorOr<std::string> ptxas = sys::findProgramByName("ptxas"))
    roots.push_back(
        sys::path::parent_path(sys::path::parent_path(*ptxas)).str());
  roots.append({"/usr/local/cuda", "/usr/lib/cuda"});
  for (const std::string &root : roots)
    if (std::string path = root + "/" + file.str(); sys::fs::exists(path))
      return path;
  return "";
}

static Error linkLibdevice(Module &module) {
  if (none_of(module, [](Function &function) {
        return function.getName().starts_with("__nv_");
      }))
    return Error::success();
  auto bitcode =
      MemoryBuffer::getFile(findInToolkit("nvvm/libdevice/libdevice.10.bc"));
  if (!bitcode)
    return createStringError(
        "the math functions of a GPU are in the CUDA toolkit, which was not "
        "found; install it, or set CUDA_HOME to its folder");
  auto library =
      getOwningLazyBitcodeModule(std::move(*bitcode), module.getContext());
  if (!library)
    return library.takeError();
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());

  auto internalize = [](Module &linked, const StringSet<> &added) {
    internalizeModule(linked, [&](const GlobalValue &value) {
      return !added.contains(value.getName());
    });
  };
  if (Linker::linkModules(module, std::move(*library), Linker::LinkOnlyNeeded,
                          internalize))
    return createStringError("cannot link libdevice");

  // The library's square root is approximate unless it is told otherwise.
  if (Function *reflect = module.getFunction("__nvvm_reflect")) {
    for (User *call : make_early_inc_range(reflect->users())) {
      auto *key =
          dyn_cast<GlobalVariable>(call->getOperand(0)->stripPointerCasts());
      auto *name = key ? dyn_cast<ConstantDataSequential>(key->getInitializer())
                       : nullptr;
      if (!name || name->getAsCString() != "__CUDA_PREC_SQRT")
        continue;
      call->replaceAllUsesWith(ConstantInt::get(call->getType(), 1));
      cast<Instruction>(call)->eraseFromParent();
    }
  }
  return Error::success();
}

/// LLVM has no PTX for the hint that a load's bytes will not be read again.
static void lowerStreamingLoads(Module &module) {
  constexpr unsigned numWords = 4;
  IRBuilder<> builder(module.getContext());
  Type *word = builder.getInt32Ty();
  Type *words = FixedVectorType::get(word, numWords);
  for (Function &function : module) {
    for (Instruction &op : make_early_inc_range(instructions(function))) {
      auto *load = dyn_cast<LoadInst>(&op);
      if (!load || !load->hasMetadata(LLVMContext::MD_nontemporal) ||
          !CastInst::isBitCastable(words, load->getType()))
        continue;
      Value *address = load->getPointerOperand();
      auto *type = FunctionType::get(StructType::get(word, word, word, word),
                                     address->getType(), /*isVarArg=*/false);
      builder.SetInsertPoint(load);
      CallInst *call = builder.CreateCall(
          InlineAsm::get(type, "ld.global.cs.v4.b32 {$0, $1, $2, $3}, [$4];",
                         "=r,=r,=r,=r,l", /*hasSideEffects=*/false),
          address);
      call->setOnlyReadsMemory();
      call->setDoesNotThrow();
      Value *value = PoisonValue::get(words);
      for (unsigned lane : seq(numWords))
        value = builder.CreateInsertElement(
            value, builder.CreateExtractValue(call, lane), lane);
      load->replaceAllUsesWith(builder.CreateBitCast(value, load->getType()));
      load->eraseFromParent();
    }
  }
}

/// Returns the GPU that code is generated for: the newest that CUDA 12.8 knows
/// and whose PTX runs on this one. The kernels use nothing that is newer.
static unsigned getBaseline(unsigned computeCapability) {
  constexpr std::array known = {120U, 100U, 90U, 89U, 87U, 86U, 80U};
  // Code for sm_87 runs on nothing else.
  return *find_if(known, [&](unsigned gpu) {
    return gpu == computeCapability || (gpu < computeCapability && gpu != 87);
  });
}

/// The ptxas of CUDA 13.0 folds the high half of a product into a subtraction
/// of 64 bits, and loses a borrow if the other operand's low half is 0. LLVM
/// makes such halves from divisions while it selects instructions, so only the
/// PTX shows them all. A minimum that changes nothing keeps the two apart.
static std::string separateHighProducts(StringRef ptx) {
  SmallVector<StringRef, 0> lines;
  ptx.split(lines, '\n');
  std::string result;
  raw_string_ostream os(result);
  // Functions reuse the names of registers, which costs only a few minimums.
  StringSet<> widened;
  for (StringRef line : lines)
    if (line.ltrim().starts_with("cvt.u64.u32"))
      widened.insert(line.split(',').second.trim(" \t;"));
  for (ListSeparator newline("\n"); StringRef line : lines) {
    os << newline << line;
    if (StringRef rest = line.ltrim(); rest.consume_front("mul.hi.u32"))
      if (StringRef high = rest.split(',').first.trim(); widened.contains(high))
        os << "\n\tmin.u32 \t" << high << ", " << high << ", 0xfffffffe;";
  }
  return result;
}

Expected<MachineCode> monograph::compileForCUDA(Module &module,
                                                const Target &target) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  unsigned baseline = getBaseline(target.computeCapability);
  std::string gpu = "sm_" + std::to_string(baseline);
  // The PTX of the oldest driver that has both the GPU and WHILE nodes.
  std::unique_ptr<TargetMachine> machine = createTargetMachine(
      module, "nvptx64-nvidia-cuda", gpu, baseline <= 90 ? "+ptx84" : "+ptx87");
  if (Error error = linkLibdevice(module))
    return error;
  lowerStreamingLoads(module);

  MachineCode code;
  code.assembly = separateHighProducts(
      optimizeAndEmit(module, *machine, CodeGenFileType::AssemblyFile,
                      /*isForSpeed=*/true));
  // Without ptxas the driver compiles the PTX when the program loads.
  std::string ptxas = findInToolkit("bin/ptxas");
  if (ptxas.empty())
    return code;
  if (Error error =
          runTool(ptxas, "kernels.ptx", code.assembly, {"--gpu-name", gpu})
              .moveInto(code.binary))
    return error;
  return code;
}
