//===- DeviceModule.cpp - A program's kernels on a GPU --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceModule.h"
#include "Cudnn.h"
#include "Matmul.h"
#include "monograph/Runtime/Walker.h"

#include <array>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static constexpr int firstVersionWithSwitch = 12080;

static void checkDriver(const fb::Program &program) {
  for (const fb::Entry *entry : Items(program.entries()))
    forEachNode(*entry, [](const fb::Node &node) {
      const auto *conditional = node.operation_as_ConditionalNode();
      if (conditional && (conditional->kind() == fb::ConditionalKind::IfElse ||
                          conditional->kind() == fb::ConditionalKind::Switch))
        Driver::get().requireVersion(
            firstVersionWithSwitch,
            "this program's IF/ELSE and SWITCH nodes; update the driver, or "
            "compile with --cond=paired");
    });
}

/// Returns null, and says why, if the device cannot run the image.
static CUmodule loadImage(const void *image, std::string &reason) {
  std::array<char, 1024> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(),
                                  reinterpret_cast<void *>(log.size() - 1)};
  CUmodule module = nullptr;
  CUresult result = TRY_DRIVER(cuModuleLoadDataEx, &module, image,
                               options.size(), options.data(), values.data());
  if (result == CUDA_SUCCESS)
    return module;
  reason = concat(describe(result), log[0] ? ": " : "", log.data());
  return nullptr;
}

static Kernels loadKernels(Context &context, const fb::Code &code, Bytes cubin,
                           const char *ptx) {
  if (Items(code.functions()).size() == 0)
    return {};
  RelaxedScope scope(context.handle);
  std::string reason = "it holds no PTX";
  CUmodule module = nullptr;
  if (!cubin.empty()) // The copy is aligned, as an ELF file must be.
    module = loadImage(std::vector(cubin.begin(), cubin.end()).data(), reason);
  if (!module && ptx)
    module = loadImage(ptx, reason);
  if (!module)
    fail(MG_UNAVAILABLE, "the program was compiled for ",
         view(code.architecture()), ", and cannot be loaded on this sm_",
         context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
         context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
         " GPU: ", reason);

  Kernels kernels = {
      own(context.handle, module, Driver::get().cuModuleUnloadPointer), {}};
  uint32_t sharedLimit = context.getAttribute(
      CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  for (const fb::Function *declared : *code.functions()) {
    CUfunction &function = kernels.functions.emplace_back();
    CALL_DRIVER(cuModuleGetFunction, &function, module,
                declared->symbol()->c_str());
    if (declared->shared_bytes() > sharedLimit)
      fail(MG_UNAVAILABLE, "kernel ", view(declared->symbol()), " needs ",
           declared->shared_bytes(),
           " bytes of shared memory, and this GPU has ", sharedLimit,
           "; compile the program for this GPU");
    if (declared->shared_bytes() != 0)
      CALL_DRIVER(cuFuncSetAttribute, function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  declared->shared_bytes());
  }
  return kernels;
}

DeviceModule::DeviceModule(Context &context, const fb::Program &program)
    : context(context), program(program) {
  checkDriver(program);
  const fb::Code &code = *program.code();
  kernels = loadKernels(context, code, view(code.binary()),
                        code.ptx() ? code.ptx()->c_str() : nullptr);
  captureLibraryCalls();
}

/// The kinds of library work. Returns null for a node of another kind.
static std::unique_ptr<LibraryCall> makeLibraryCall(Context &context,
                                                    const fb::Entry &entry,
                                                    const fb::Node &node) {
  switch (node.operation_type()) {
  case fb::Operation::MatmulNode:
    return std::make_unique<Matmul>(context, entry, node);
  case fb::Operation::AttentionNode:
  case fb::Operation::ConvolutionNode:
    return makeCudnnCall(context, entry, node);
  default:
    return nullptr;
  }
}

void DeviceModule::captureLibraryCalls() {
  std::vector<std::pair<const fb::Node *, std::unique_ptr<LibraryCall>>> calls;
  size_t scratchBytes = 0;
  for (const fb::Entry *entry : Items(program.entries()))
    forEachNode(*entry, [&](const fb::Node &node) {
      std::unique_ptr<LibraryCall> call =
          makeLibraryCall(context, *entry, node);
      if (!call)
        return;
      calls.emplace_back(&node, std::move(call));
      scratchBytes = std::max(
          scratchBytes, CapturedCall::getScratchBytes(*calls.back().second));
    });
  if (calls.empty())
    return;
  Owned<void *> scratch = context.allocate(scratchBytes);
  for (auto &[node, call] : calls)
    libraryCalls.try_emplace(node, context, std::move(call),
                             static_cast<char *>(scratch.get()));
}

/// Replaces the declaration of the driver's setter by one that stores the
/// value.
static std::string redirectHandles(std::string ptx) {
  constexpr std::string_view setter = "cudaGraphSetConditional";
  constexpr std::string_view replacement = "monographSetHandleOnHost";
  for (size_t at = 0; (at = ptx.find(setter, at)) != std::string::npos;)
    ptx.replace(at, setter.size(), replacement);
  for (size_t at = 0; (at = ptx.find(".extern", at)) != std::string::npos;
       ++at) {
    size_t size = ptx.find(';', at) + 1 - at;
    if (ptx.substr(at, size).find(replacement) != std::string::npos)
      return ptx.replace(at, size, concat(".func ", replacement, R"(
(.param .b64 handle, .param .b32 value) {
  .reg .b64 %address;
  .reg .b32 %value;
  ld.param.b64 %address, [handle];
  ld.param.b32 %value, [value];
  st.b32 [%address], %value;
  ret;
})"));
  }
  return ptx;
}

const Kernels &DeviceModule::getHostDrivenKernels() {
  std::lock_guard lock(mutex);
  const fb::Code &code = *program.code();
  if (!hostDriven)
    hostDriven = loadKernels(
        context, code, {},
        code.ptx() ? redirectHandles(code.ptx()->str()).c_str() : nullptr);
  return *hostDriven;
}

KernelLaunch::KernelLaunch(const EntryCode &code, const Kernels &kernels,
                           const fb::Node &node, Bases bases,
                           std::span<const cuuint64_t> handles) {
  const fb::KernelNode &kernel = *node.operation_as_KernelNode();
  values.reserve(view(kernel.buffers()).size() + view(kernel.handles()).size() +
                 1);
  for (uint32_t buffer : view(kernel.buffers()))
    values.push_back(toDevicePointer(
        code.slots.locate(*code.entry.buffers()->Get(buffer), bases)));
  for (uint32_t handle : view(kernel.handles()))
    values.push_back(handles[handle]);
  if (kernel.takes_status())
    values.push_back(toDevicePointer(code.status));
  pointers.reserve(values.size());
  for (cuuint64_t &value : values)
    pointers.push_back(&value);

  const fb::Function &function =
      *code.module.program.code()->functions()->Get(kernel.function());
  parameters.func = kernels.functions[kernel.function()];
  parameters.gridDimX = function.blocks();
  parameters.blockDimX = function.threads();
  parameters.gridDimY = parameters.gridDimZ = 1;
  parameters.blockDimY = parameters.blockDimZ = 1;
  parameters.sharedMemBytes = function.shared_bytes();
  parameters.kernelParams = pointers.data();
}
