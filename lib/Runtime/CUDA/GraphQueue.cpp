//===- GraphQueue.cpp - The steps of calls as nodes -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphQueue.h"
#include "GraphBuilder.h"

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

void GraphQueue::copyRows(Rows to, Rows from, size_t width, size_t height) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization)
  CUDA_MEMCPY3D rows = {};
  describeRows(rows, to, from, width, height);
  rows.Depth = 1;
  CUgraphNode node;
  CALL_DRIVER(cuGraphAddMemcpyNode, &node, graph, frontier.data(),
              frontier.size(), &rows, context.handle);
  frontier = {node};
}

void GraphQueue::fill(void *to, uint32_t word, size_t words) {
  if (words != 0)
    frontier = {context.addFill(graph, frontier, to, word, words)};
}

void GraphQueue::call(Executable &executable, Bases bases) {
  EntryCode &code = static_cast<EntryCode &>(executable);
  frontier = GraphBuilder(code, bases, graph, frontier).getLeaves();
}

OwnGraph::OwnGraph(Context &context,
                   const std::function<void(GraphQueue &)> &work)
    : context(context.handle) {
  RelaxedScope scope(context.handle);
  graph = context.createGraph();
  GraphQueue queue(context, graph.get());
  work(queue);
  executable = context.instantiate(graph.get());
}

void OwnGraph::launch(Stream stream) const {
  ContextScope scope(context);
  CALL_DRIVER(cuGraphLaunch, executable.get(), static_cast<CUstream>(stream));
}
