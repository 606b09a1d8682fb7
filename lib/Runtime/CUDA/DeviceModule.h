//===- DeviceModule.h - A program's kernels on a GPU ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_CUDA_DEVICEMODULE_H
#define MONOGRAPH_LIB_RUNTIME_CUDA_DEVICEMODULE_H

#include "CapturedCall.h"
#include "OutsideCaptures.h"

namespace monograph::runtime::cuda {

/// One loaded image of a program's code.
struct Kernels {
  Owned<CUmodule> module;
  std::vector<CUfunction> functions;
};

class DeviceModule : public Module {
public:
  DeviceModule(Context &context, const fb::Program &program,
               const OutsideOps &outsideOps);

  std::unique_ptr<Executable> instantiate(const fb::Entry &entry,
                                          abi::Status *status,
                                          Bases known) override;

  /// Kernels that run outside a graph: to them a handle is the address of a
  /// uint32_t, as it is on the host. They are compiled on first use.
  const Kernels &getHostDrivenKernels();

  Context &context;
  const fb::Program &program;
  const OutsideOps &outsideOps;
  Kernels kernels;
  std::map<const fb::Node *, CapturedCall> libraryCalls;

private:
  void captureLibraryCalls();

  std::mutex mutex;
  std::optional<Kernels> hostDriven;
};

/// What one instance needs to run one entry's nodes, in a graph or outside one.
struct EntryCode : Executable {
  EntryCode(DeviceModule &module, const fb::Entry &entry, abi::Status *status)
      : module(module), entry(entry), slots(module.program, &entry),
        status(status), outsideCaptures(module.context, module.outsideOps) {}

  DeviceModule &module;
  const fb::Entry &entry;
  Slots slots;
  abi::Status *status;
  OutsideCaptures outsideCaptures;
};

/// A kernel node's launch, with its arguments.
class KernelLaunch {
public:
  KernelLaunch(const EntryCode &code, const Kernels &kernels,
               const fb::Node &node, Bases bases,
               std::span<const cuuint64_t> handles);
  KernelLaunch(const KernelLaunch &) = delete;

  /// Adds a node with no edges.
  CUgraphNode addTo(CUgraph graph) const;
  void enqueue(CUstream stream) const;

  CUDA_KERNEL_NODE_PARAMS parameters = {};

private:
  bool isCooperative;
  std::vector<cuuint64_t> values;
  std::vector<void *> pointers;
};

/// Returns what runs an entry one node at a time, with the host reading each
/// handle.
std::unique_ptr<Executable> driveFromHost(DeviceModule &module,
                                          const fb::Entry &entry,
                                          abi::Status *status);

} // namespace monograph::runtime::cuda

#endif // MONOGRAPH_LIB_RUNTIME_CUDA_DEVICEMODULE_H
