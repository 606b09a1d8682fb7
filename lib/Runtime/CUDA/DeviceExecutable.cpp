//===- DeviceExecutable.cpp - An entry as one CUDA graph ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"
#include "Range.h"

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

namespace {
/// A graph, with what is needed to launch it and to update it.
struct Instantiation {
  Instantiation(EntryCode &code, Bases bases)
      : graph(createGraph(code.module.context)),
        builder(code, bases, graph.get(), {}),
        executable(code.module.context.instantiate(graph.get())) {}

  static Owned<CUgraph> createGraph(const Context &context) {
    CUgraph graph;
    CALL_DRIVER(cuGraphCreate, &graph, 0);
    return own(context.handle, graph, Driver::get().cuGraphDestroyPointer);
  }

  Owned<CUgraph> graph;
  GraphBuilder builder;
  Owned<CUgraphExec> executable;
};

class DeviceExecutable : public Executable {
public:
  DeviceExecutable(DeviceModule &module, const fb::Entry &entry,
                   abi::Status *status, Bases known);

  void launch(Bases bases, Stream stream) override;
  void append(Bases bases, Stream stream) override;
  Profile profile(Bases bases, Stream stream) override {
    return profileEntry(code, bases, static_cast<CUstream>(stream));
  }

private:
  EntryCode code;
  std::unique_ptr<Instantiation> current;
};
} // namespace

DeviceExecutable::DeviceExecutable(DeviceModule &module, const fb::Entry &entry,
                                   abi::Status *status, Bases known)
    : code(module, entry, status) {
  // Building the graph now loads the library's kernels for every arm. It is
  // never launched before the addresses that stand in for the call's tensors
  // are replaced.
  std::vector<void *> bases(known.begin(), known.end());
  bases.resize(code.slots.count, status);
  RelaxedScope scope(module.context.handle);
  current = std::make_unique<Instantiation>(code, bases);
}

void DeviceExecutable::launch(Bases bases, Stream stream) {
  Range range(code.entry.name()->c_str());
  ContextScope scope(code.module.context.handle);
  // If an update throws, what is half updated must not be launched.
  std::unique_ptr<Instantiation> next = std::move(current);
  if (!next || !next->builder.update(next->executable.get(), bases))
    next = std::make_unique<Instantiation>(code, bases);
  current = std::move(next);
  CALL_DRIVER(cuGraphLaunch, current->executable.get(),
              static_cast<CUstream>(stream));
}

void DeviceExecutable::append(Bases bases, Stream target) {
  RelaxedScope scope(code.module.context.handle);
  auto *stream = static_cast<CUstream>(target);
  CUstreamCaptureStatus state;
  CUgraph graph;
  const CUgraphNode *dependencies;
  const CUgraphEdgeData *edges;
  size_t count;
  CALL_DRIVER(cuStreamGetCaptureInfo, stream, &state, nullptr, &graph,
              &dependencies, &edges, &count);
  if (state != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    fail(MG_INVALID_ARGUMENT,
         "an earlier error has ended the stream's capture");

  GraphBuilder builder(code, bases, graph,
                       std::vector(dependencies, dependencies + count));
  std::span<CUgraphNode> leaves = builder.getLeaves();
  CALL_DRIVER(cuStreamUpdateCaptureDependencies, stream, leaves.data(), nullptr,
              leaves.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

std::unique_ptr<Executable> DeviceModule::instantiate(const fb::Entry &entry,
                                                      abi::Status *status,
                                                      Bases known) {
  return std::make_unique<DeviceExecutable>(*this, entry, status, known);
}
