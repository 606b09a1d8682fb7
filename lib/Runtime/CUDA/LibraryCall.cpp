//===- LibraryCall.cpp - A library's captured nodes -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LibraryCall.h"

#include <algorithm>

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

CUgraphNodeType cuda::getType(CUgraphNode node) {
  CUgraphNodeType type;
  CALL_DRIVER(cuGraphNodeGetType, node, &type);
  return type;
}

static void appendAfterDependencies(CUgraphNode node,
                                    std::vector<CUgraphNode> &order) {
  if (std::count(order.begin(), order.end(), node))
    return;
  size_t count = 0;
  CALL_DRIVER(cuGraphNodeGetDependencies, node, nullptr, nullptr, &count);
  std::vector<CUgraphNode> dependencies(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count != 0)
    CALL_DRIVER(cuGraphNodeGetDependencies, node, dependencies.data(),
                edges.data(), &count);
  for (CUgraphNode dependency : dependencies)
    appendAfterDependencies(dependency, order);
  order.push_back(node);
}

LibraryCall::LibraryCall(Context &context,
                         const std::function<void(CUstream)> &call)
    : context(context), graph(context.capture(call)) {
  size_t count = 0;
  CALL_DRIVER(cuGraphGetNodes, graph.get(), nullptr, &count);
  if (count == 0)
    fail(MG_INTERNAL_ERROR, "a library call left nothing to capture");
  std::vector<CUgraphNode> unordered(count);
  CALL_DRIVER(cuGraphGetNodes, graph.get(), unordered.data(), &count);
  for (CUgraphNode node : unordered)
    appendAfterDependencies(node, nodes);
}

static CUDA_KERNEL_NODE_PARAMS getKernel(CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS parameters = {};
  CALL_DRIVER(cuGraphKernelNodeGetParams, node, &parameters);
  return parameters;
}

static CUDA_MEMSET_NODE_PARAMS getFill(CUgraphNode node) {
  CUDA_MEMSET_NODE_PARAMS parameters = {};
  CALL_DRIVER(cuGraphMemsetNodeGetParams, node, &parameters);
  return parameters;
}

std::vector<CUgraphNode> LibraryCall::copyTo(CUgraph target) const {
  std::vector<CUgraphNode> copies;
  for (CUgraphNode node : nodes) {
    CUgraphNode &copy = copies.emplace_back();
    CUgraphNodeType type = getType(node);
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
      CUDA_KERNEL_NODE_PARAMS kernel = getKernel(node);
      CALL_DRIVER(cuGraphAddKernelNode, &copy, target, nullptr, 0, &kernel);
      CALL_DRIVER(cuGraphKernelNodeCopyAttributes, copy, node);
    } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
      CUDA_MEMSET_NODE_PARAMS fill = getFill(node);
      CALL_DRIVER(cuGraphAddMemsetNode, &copy, target, nullptr, 0, &fill,
                  context.handle);
    } else if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
      CUDA_MEMCPY3D transfer;
      CALL_DRIVER(cuGraphMemcpyNodeGetParams, node, &transfer);
      CALL_DRIVER(cuGraphAddMemcpyNode, &copy, target, nullptr, 0, &transfer,
                  context.handle);
    } else {
      fail(MG_INTERNAL_ERROR, "a library call made a node of type ", int(type),
           ", which a conditional body cannot hold");
    }
  }
  return copies;
}

static bool haveSameLaunch(const CUDA_KERNEL_NODE_PARAMS &a,
                           const CUDA_KERNEL_NODE_PARAMS &b) {
  auto getLaunch = [](const CUDA_KERNEL_NODE_PARAMS &kernel) {
    return std::tie(kernel.func, kernel.gridDimX, kernel.gridDimY,
                    kernel.gridDimZ);
  };
  return getLaunch(a) == getLaunch(b);
}

bool LibraryCall::update(CUgraphExec executable,
                         std::span<const CUgraphNode> copies) const {
  auto updateNode = [&](CUgraphNode node, CUgraphNode copy) {
    CUgraphNodeType type = getType(node);
    if (type != getType(copy))
      return false;
    if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
      CUDA_MEMSET_NODE_PARAMS fill = getFill(node);
      return TRY_DRIVER(cuGraphExecMemsetNodeSetParams, executable, copy, &fill,
                        context.handle) == CUDA_SUCCESS;
    }
    if (type != CU_GRAPH_NODE_TYPE_KERNEL)
      return false;
    CUDA_KERNEL_NODE_PARAMS kernel = getKernel(node);
    return haveSameLaunch(kernel, getKernel(copy)) &&
           TRY_DRIVER(cuGraphExecKernelNodeSetParams, executable, copy,
                      &kernel) == CUDA_SUCCESS;
  };
  return std::equal(nodes.begin(), nodes.end(), copies.begin(), copies.end(),
                    updateNode);
}
