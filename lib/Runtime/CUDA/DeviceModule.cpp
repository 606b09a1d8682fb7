//===- DeviceModule.cpp - A program's kernels on a GPU --------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceModule.h"
#include "Cudnn.h"
#include "Matmul.h"
#include "PtxCall.h"
#include "monograph/Runtime/Walker.h"

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static constexpr int firstVersionWithSwitch = 12080,
                     firstVersionWithGridLoops = 12060;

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

/// Blocks that wait for each other would hang unless all of them run at once.
static void checkCooperation(Context &context, const fb::Function &declared,
                             CUfunction function) {
  int room = 0;
  if (declared.cooperation() == fb::Cooperation::Cluster) {
    constexpr uint32_t portableBlocks = 8;
    if (declared.blocks() > portableBlocks)
      CALL_DRIVER(cuFuncSetAttribute, function,
                  CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    CUlaunchConfig launch = {declared.blocks(),
                             1,
                             1,
                             declared.threads(),
                             1,
                             1,
                             declared.shared_bytes(),
                             nullptr,
                             nullptr,
                             0};
    CALL_DRIVER(cuOccupancyMaxActiveClusters, &room, function, &launch);
    room *= declared.blocks();
  } else if (context.getAttribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)) {
    // Older drivers refuse such a launch in the body of a conditional node.
    Driver::get().requireVersion(firstVersionWithGridLoops,
                                 "this program's loops across the grid; update "
                                 "the driver, or compile with --cond=graph");
    CALL_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &room, function,
                declared.threads(), declared.shared_bytes());
    room *= context.getAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  }
  if (uint32_t(room) < declared.blocks())
    fail(MG_UNAVAILABLE, "kernel ", view(declared.symbol()), " needs ",
         declared.blocks(),
         " blocks to run at once, and this GPU has room for ", room,
         "; compile the program for this GPU, or with --cond=graph");
}

static Kernels loadKernels(Context &context, const fb::Code &code, Bytes cubin,
                           const char *ptx) {
  if (Items(code.functions()).size() == 0)
    return {};
  RelaxedScope scope(context.handle);
  std::string reason = "it holds no PTX";
  Owned<CUmodule> module;
  if (!cubin.empty()) // The copy is aligned, as an ELF file must be.
    module = context.loadImage(std::vector(cubin.begin(), cubin.end()).data(),
                               reason);
  if (!module && ptx)
    module = context.loadImage(ptx, reason);
  if (!module)
    fail(MG_UNAVAILABLE, "the program was compiled for ",
         view(code.architecture()), ", and cannot be loaded on this sm_",
         context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
         context.getAttribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
         " GPU: ", reason);

  Kernels kernels = {module, {}};
  for (const fb::Function *declared : *code.functions()) {
    kernels.functions.push_back(context.getFunction(
        module.get(), declared->symbol()->c_str(), declared->shared_bytes()));
    if (declared->cooperation() != fb::Cooperation::None)
      checkCooperation(context, *declared, kernels.functions.back());
  }
  return kernels;
}

DeviceModule::DeviceModule(Context &context, const fb::Program &program,
                           const OutsideOps &outsideOps)
    : context(context), program(program), outsideOps(outsideOps) {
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
  case fb::Operation::OutsideNode:
    return getSuppliedOp(node) ? nullptr : makePtxCall(context, entry, node);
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
  isCooperative = function.cooperation() == fb::Cooperation::Grid;
}

CUgraphNode KernelLaunch::addTo(CUgraph graph) const {
  CUgraphNode node;
  CALL_DRIVER(cuGraphAddKernelNode, &node, graph, nullptr, 0, &parameters);
  if (isCooperative) {
    CUkernelNodeAttrValue value = {};
    value.cooperative = 1;
    CALL_DRIVER(cuGraphKernelNodeSetAttribute, node,
                CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value);
  }
  return node;
}

void KernelLaunch::enqueue(CUstream stream) const {
  if (isCooperative)
    CALL_DRIVER(cuLaunchCooperativeKernel, parameters.func, parameters.gridDimX,
                1, 1, parameters.blockDimX, 1, 1, parameters.sharedMemBytes,
                stream, parameters.kernelParams);
  else
    CALL_DRIVER(cuLaunchKernel, parameters.func, parameters.gridDimX, 1, 1,
                parameters.blockDimX, 1, 1, parameters.sharedMemBytes, stream,
                parameters.kernelParams, nullptr);
}
