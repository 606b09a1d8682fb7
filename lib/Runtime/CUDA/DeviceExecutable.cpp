//===- DeviceExecutable.cpp - An entry as one CUDA graph ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A call with new addresses updates the nodes that hold them. That is quick for
// plain kernels, but takes tens of microseconds with a conditional or a library
// node. A caller who keeps one result while making the next goes round a few
// addresses, so a set of addresses that comes back gets a graph of its own.
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"
#include "Range.h"

#include <deque>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static constexpr size_t maxGraphs = 4;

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
  void moveToFront(Bases bases);
  bool deservesGraph(Bases bases);

  EntryCode code;
  /// The one that was launched last comes first.
  std::vector<std::unique_ptr<Instantiation>> graphs;
  /// The last addresses that no graph had.
  std::deque<std::vector<void *>> misses;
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
  graphs.push_back(std::make_unique<Instantiation>(code, bases));
}

bool DeviceExecutable::deservesGraph(Bases bases) {
  if (graphs.size() == maxGraphs ||
      (code.entry.handle_count() == 0 && code.matmuls.empty()))
    return false;
  std::vector<void *> key(bases.begin(), bases.end());
  if (std::count(misses.begin(), misses.end(), key))
    return true;
  if (misses.size() == maxGraphs)
    misses.pop_front();
  misses.push_back(std::move(key));
  return false;
}

void DeviceExecutable::moveToFront(Bases bases) {
  auto found =
      std::find_if(graphs.begin(), graphs.end(), [&](const auto &graph) {
        return graph->builder.isAt(bases);
      });
  if (found != graphs.end()) {
    std::rotate(graphs.begin(), found, found + 1);
    return;
  }
  // A graph is out of the list while it changes, in case that throws.
  std::unique_ptr<Instantiation> graph;
  if (!graphs.empty() && !deservesGraph(bases)) {
    graph = std::move(graphs.back());
    graphs.pop_back();
  }
  if (!graph || !graph->builder.update(graph->executable.get(), bases))
    graph = std::make_unique<Instantiation>(code, bases);
  graphs.insert(graphs.begin(), std::move(graph));
}

void DeviceExecutable::launch(Bases bases, Stream stream) {
  Range range(code.entry.name()->c_str());
  ContextScope scope(code.module.context.handle);
  moveToFront(bases);
  CALL_DRIVER(cuGraphLaunch, graphs.front()->executable.get(),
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
