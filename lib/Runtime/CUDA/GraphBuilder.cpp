//===- GraphBuilder.cpp - An entry's nodes in a CUDA graph ----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A kernel takes handles as arguments, a handle belongs to the graph that holds
// its conditional node, and that graph may be the body of another. So all
// conditional nodes are made first, from the outside in, and then the other
// nodes and the edges.
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"
#include "monograph/Runtime/Walker.h"

#include <algorithm>
#include <utility>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

static CUgraphConditionalNodeType getNodeType(fb::ConditionalKind kind) {
  if (kind == fb::ConditionalKind::While)
    return CU_GRAPH_COND_TYPE_WHILE;
  return kind == fb::ConditionalKind::Switch ? CU_GRAPH_COND_TYPE_SWITCH
                                             : CU_GRAPH_COND_TYPE_IF;
}

static bool isKernel(CUgraphNode node) {
  CUgraphNodeType type;
  CALL_DRIVER(cuGraphNodeGetType, node, &type);
  return type == CU_GRAPH_NODE_TYPE_KERNEL;
}

static void addEdge(CUgraph graph, CUgraphNode from, CUgraphNode to,
                    bool isProgrammatic = false) {
  CUgraphEdgeData edge = {};
  if (isProgrammatic) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  CALL_DRIVER(cuGraphAddDependencies, graph, &from, &to, &edge, 1);
}

GraphBuilder::GraphBuilder(EntryCode &code, Bases addresses, CUgraph graph,
                           std::span<const CUgraphNode> dependencies)
    : code(code), bases(addresses.begin(), addresses.end()),
      graphs(code.entry.graphs()->size(), graph),
      handles(code.entry.handle_count()), conditionals(handles.size()),
      users(bases.size()) {
  addConditionals();
  std::vector<CUgraphNode> roots(dependencies.begin(), dependencies.end());
  if (code.entry.has_loops())
    roots = {code.module.context.addFill(graph, dependencies,
                                         &code.status->stopped, 0, 1)};
  leaves = addNodes(0, std::move(roots));

  for (uint32_t body = 1; body < graphs.size(); ++body) {
    if (!addNodes(body, {}).empty())
      continue;
    // Before CUDA 12.8, an empty body hangs.
    CUgraphNode empty;
    CALL_DRIVER(cuGraphAddEmptyNode, &empty, graphs[body], nullptr, 0);
  }
}

void GraphBuilder::addConditionals() {
  CUcontext context = code.module.context.handle;
  for (uint32_t graph = 0; graph < graphs.size(); ++graph) {
    for (const fb::Node *node :
         Items(code.entry.graphs()->Get(graph)->nodes())) {
      const fb::ConditionalNode *conditional =
          node->operation_as_ConditionalNode();
      if (!conditional)
        continue;
      uint32_t handle = conditional->handle();
      auto bodies = view(conditional->bodies());
      CALL_DRIVER(cuGraphConditionalHandleCreate, &handles[handle],
                  graphs[graph], context, /*defaultLaunchValue=*/0,
                  /*flags=*/0);
      CUgraphNodeParams parameters = {};
      parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
      parameters.conditional = {handles[handle],
                                getNodeType(conditional->kind()),
                                unsigned(bodies.size()), nullptr, context};
      CALL_DRIVER(cuGraphAddNode, &conditionals[handle], graphs[graph], nullptr,
                  nullptr, 0, &parameters);
      for (size_t i = 0; i < bodies.size(); ++i)
        graphs[bodies[i]] = parameters.conditional.phGraph_out[i];
    }
  }
}

std::vector<LibraryNode>
GraphBuilder::getLibraryNodes(const fb::Node &node) const {
  if (getSuppliedOp(node))
    return code.outsideCaptures.getNodes(
        node, getAddresses(code.entry, node, code.slots, bases));
  const CapturedCall &captured = code.module.libraryCalls.at(&node);
  return captured.getNodes(captured.call->locate(code.slots, bases));
}

const std::vector<CUgraphNode> &GraphBuilder::addSite(CUgraph graph,
                                                      const fb::Node &node) {
  for (uint32_t buffer : getBuffers(node))
    users[code.slots.find(*code.entry.buffers()->Get(buffer))].push_back(
        sites.size());
  std::vector<CUgraphNode> &nodes =
      sites.emplace_back(Site{&node, {}, {}}).nodes;
  if (node.operation_as_KernelNode()) {
    nodes.push_back(
        KernelLaunch(code, code.module.kernels, node, bases, handles)
            .addTo(graph));
    return nodes;
  }
  sites.back().library = getLibraryNodes(node);
  for (const LibraryNode &made : sites.back().library)
    nodes.push_back(made.addTo(graph, code.module.context));
  if (nodes.empty())
    CALL_DRIVER(cuGraphAddEmptyNode, &nodes.emplace_back(), graph, nullptr, 0);
  for (size_t i = 1; i < nodes.size(); ++i)
    addEdge(graph, nodes[i - 1], nodes[i]);
  return nodes;
}

std::vector<CUgraphNode>
GraphBuilder::addNodes(uint32_t index, std::vector<CUgraphNode> roots) {
  CUgraph graph = graphs[index];
  Items nodes(code.entry.graphs()->Get(index)->nodes());
  if (nodes.size() == 0)
    return roots;

  // Blocks that must all run at once do not share the device with early ones.
  auto cooperates = [&](const fb::Node &node) {
    const fb::KernelNode *kernel = node.operation_as_KernelNode();
    return kernel && code.module.program.code()
                             ->functions()
                             ->Get(kernel->function())
                             ->cooperation() != fb::Cooperation::None;
  };
  std::vector<CUgraphNode> lasts;
  std::vector<bool> hasDependent(nodes.size());
  for (const fb::Node *node : nodes) {
    CUgraphNode first;
    if (const auto *conditional = node->operation_as_ConditionalNode()) {
      first = lasts.emplace_back(conditionals[conditional->handle()]);
    } else {
      const std::vector<CUgraphNode> &added = addSite(graph, *node);
      first = added.front();
      lasts.push_back(added.back());
    }

    auto dependencies = view(node->dependencies());
    if (dependencies.empty())
      for (CUgraphNode root : roots)
        addEdge(graph, root, first);
    // Only our own kernels are known to wait for their producers.
    bool waits = code.module.program.code()->programmatic_edges() &&
                 node->operation_as_KernelNode() && !cooperates(*node);
    for (uint32_t dependency : dependencies) {
      hasDependent[dependency] = true;
      addEdge(graph, lasts[dependency], first,
              waits && isKernel(lasts[dependency]) &&
                  !cooperates(*nodes[dependency]));
    }
  }

  std::vector<CUgraphNode> ends;
  for (uint32_t node = 0; node < nodes.size(); ++node)
    if (!hasDependent[node])
      ends.push_back(lasts[node]);
  return ends;
}

bool GraphBuilder::updateSite(CUgraphExec executable, const Site &site) {
  if (!site.source->operation_as_KernelNode()) {
    std::vector<LibraryNode> moved = getLibraryNodes(*site.source);
    return std::ranges::equal(moved, site.library, &LibraryNode::isLike) &&
           std::ranges::equal(moved, site.nodes,
                              [&](const LibraryNode &made, CUgraphNode node) {
                                return made.update(executable, node,
                                                   code.module.context);
                              });
  }
  KernelLaunch launch(code, code.module.kernels, *site.source, bases, handles);
  return TRY_DRIVER(cuGraphExecKernelNodeSetParams, executable,
                    site.nodes.front(), &launch.parameters) == CUDA_SUCCESS;
}

bool GraphBuilder::update(CUgraphExec executable, Bases addresses) {
  std::vector<size_t> stale;
  for (size_t slot = 0; slot < bases.size(); ++slot)
    if (std::exchange(bases[slot], addresses[slot]) != addresses[slot])
      stale.insert(stale.end(), users[slot].begin(), users[slot].end());
  std::sort(stale.begin(), stale.end());
  stale.erase(std::unique(stale.begin(), stale.end()), stale.end());
  return std::all_of(stale.begin(), stale.end(), [&](size_t site) {
    return updateSite(executable, sites[site]);
  });
}
