//===- DeviceExecutable.cpp - An entry as one CUDA graph ------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A call with new addresses updates the nodes that hold them. That is quick for
// plain kernels, but takes tens of microseconds with a conditional node. A
// caller who keeps one result while making the next goes round a few addresses,
// so a set of addresses that comes back gets a graph of its own.
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"
#include "GraphQueue.h"
#include "Range.h"
#include "monograph/Runtime/Walker.h"

#include <deque>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static constexpr size_t maxGraphs = 4;

namespace {
/// A graph, with what is needed to update it.
struct Instantiation {
  Instantiation(EntryCode &code, Bases bases)
      : graph(code.module.context, [&](GraphQueue &queue) {
          builder = std::make_unique<GraphBuilder>(code, bases, queue.graph,
                                                   queue.frontier);
        }) {}

  std::unique_ptr<GraphBuilder> builder;
  OwnGraph graph;
};

class DeviceExecutable : public EntryCode {
public:
  DeviceExecutable(DeviceModule &module, const fb::Entry &entry,
                   abi::Status *status, Bases known);

  void launch(Bases bases, Stream stream) override;
  Profile profile(Bases bases, Stream stream) override {
    return driveFromHost(module, entry, status)->profile(bases, stream);
  }

private:
  void moveToFront(Bases bases);
  bool deservesGraph(Bases bases);

  /// The one that was launched last comes first.
  std::vector<std::unique_ptr<Instantiation>> graphs;
  /// The last addresses that no graph had.
  std::deque<std::vector<void *>> misses;
};
} // namespace

DeviceExecutable::DeviceExecutable(DeviceModule &module, const fb::Entry &entry,
                                   abi::Status *status, Bases known)
    : EntryCode(module, entry, status) {
  // Building the graph now loads the library's kernels for every arm. It is
  // never launched before the addresses that stand in for the call's tensors
  // are replaced.
  std::vector<void *> bases(known.begin(), known.end());
  bases.resize(slots.count, status);
  graphs.push_back(std::make_unique<Instantiation>(*this, bases));
}

bool DeviceExecutable::deservesGraph(Bases bases) {
  if (graphs.size() == maxGraphs || entry.handle_count() == 0)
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
        return graph->builder->isAt(bases);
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
  if (!graph || !graph->builder->update(graph->graph.getExecutable(), bases))
    graph = std::make_unique<Instantiation>(*this, bases);
  graphs.insert(graphs.begin(), std::move(graph));
}

void DeviceExecutable::launch(Bases bases, Stream stream) {
  Range range(entry.name()->c_str());
  ContextScope scope(module.context.handle);
  moveToFront(bases);
  graphs.front()->graph.launch(stream);
}

std::unique_ptr<Executable> DeviceModule::instantiate(const fb::Entry &entry,
                                                      abi::Status *status,
                                                      Bases known) {
  bool needsHost = false;
  forEachNode(entry, [&](const fb::Node &node) {
    const fb::OutsideNode *op = getSuppliedOp(node);
    needsHost |= op && op->on_host();
  });
  if (needsHost)
    return driveFromHost(*this, entry, status);
  return std::make_unique<DeviceExecutable>(*this, entry, status, known);
}
