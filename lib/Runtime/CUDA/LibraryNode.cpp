//===- LibraryNode.cpp - A node that a library made -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LibraryNode.h"

#include <algorithm>
#include <array>
#include <cstring>

using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

/// The attributes that change what a kernel does, or how fast. Each is 0 unless
/// it has been set.
static constexpr std::array copiedAttributes = {
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
    CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION};

/// Returns a kernel's arguments as they lie in its parameter space.
static std::vector<char> packArguments(const CUDA_KERNEL_NODE_PARAMS &kernel) {
  std::vector<char> packed;
  if (kernel.extra) {
    const char *buffer = nullptr;
    size_t size = 0;
    for (void **item = kernel.extra; *item != CU_LAUNCH_PARAM_END; item += 2) {
      if (*item == CU_LAUNCH_PARAM_BUFFER_POINTER)
        buffer = static_cast<const char *>(item[1]);
      else
        size = *static_cast<size_t *>(item[1]);
    }
    return {buffer, buffer + size};
  }
  for (size_t i = 0, offset, size;
       !TRY_DRIVER(cuFuncGetParamInfo, kernel.func, i, &offset, &size); ++i) {
    packed.resize(offset + size);
    std::memcpy(&packed[offset], kernel.kernelParams[i], size);
  }
  return packed;
}

void LibraryNode::readKernel(CUgraphNode node) {
  CALL_DRIVER(cuGraphKernelNodeGetParams, node, &kernel);
  std::vector<char> arguments = packArguments(kernel);
  argumentBytes = arguments.size();
  words.resize((argumentBytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  std::copy(arguments.begin(), arguments.end(),
            reinterpret_cast<char *>(words.data()));
  // These belong to the capture, and to its context.
  kernel.kernelParams = kernel.extra = nullptr;
  kernel.ctx = nullptr;

  for (CUkernelNodeAttrID attribute : copiedAttributes) {
    CUkernelNodeAttrValue value = {};
    // A driver has no value for an attribute that is newer than it.
    if (!TRY_DRIVER(cuGraphKernelNodeGetAttribute, node, attribute, &value) &&
        std::any_of(std::begin(value.pad), std::end(value.pad),
                    std::identity()))
      attributes.emplace_back(attribute, value);
  }
}

LibraryNode::LibraryNode(CUgraphNode node) {
  CALL_DRIVER(cuGraphNodeGetType, node, &type);
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    readKernel(node);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMSET) {
    CALL_DRIVER(cuGraphMemsetNodeGetParams, node, &fill);
    words = {fill.dst};
  } else if (type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    CALL_DRIVER(cuGraphMemcpyNodeGetParams, node, &copy.emplace());
    if (copy->srcMemoryType == CU_MEMORYTYPE_HOST)
      fail(MG_INTERNAL_ERROR, "a library call copies from the host's memory, "
                              "which would not outlast it");
    words = {copy->dstDevice, copy->srcDevice};
  } else {
    fail(MG_INTERNAL_ERROR, "a library call made a node of type ", int(type),
         ", which a conditional body cannot hold");
  }
}

bool LibraryNode::isLike(const LibraryNode &other) const {
  auto getShape = [](const LibraryNode &node) {
    const CUDA_KERNEL_NODE_PARAMS &kernel = node.kernel;
    return std::tuple(node.type, node.argumentBytes, kernel.func,
                      kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ,
                      node.fill.width, node.copy ? node.copy->WidthInBytes : 0);
  };
  return getShape(*this) == getShape(other);
}

template <typename Use>
auto LibraryNode::withKernel(Use use) const {
  size_t size = argumentBytes;
  std::array<void *, 5> extra = {
      CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<uint64_t *>(words.data()),
      CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  CUDA_KERNEL_NODE_PARAMS parameters = kernel;
  parameters.extra = size ? extra.data() : nullptr;
  return use(&parameters);
}

CUDA_MEMSET_NODE_PARAMS LibraryNode::getFill() const {
  CUDA_MEMSET_NODE_PARAMS parameters = fill;
  parameters.dst = words[0];
  return parameters;
}

CUDA_MEMCPY3D LibraryNode::getCopy() const {
  CUDA_MEMCPY3D parameters = *copy;
  parameters.dstDevice = words[0];
  parameters.srcDevice = words[1];
  return parameters;
}

CUgraphNode LibraryNode::addTo(CUgraph graph, const Context &context) const {
  CUgraphNode node;
  if (isKernel()) {
    withKernel([&](const CUDA_KERNEL_NODE_PARAMS *parameters) {
      CALL_DRIVER(cuGraphAddKernelNode, &node, graph, nullptr, 0, parameters);
    });
    for (const auto &[attribute, value] : attributes)
      CALL_DRIVER(cuGraphKernelNodeSetAttribute, node, attribute, &value);
  } else if (copy) {
    CUDA_MEMCPY3D parameters = getCopy();
    CALL_DRIVER(cuGraphAddMemcpyNode, &node, graph, nullptr, 0, &parameters,
                context.handle);
  } else {
    CUDA_MEMSET_NODE_PARAMS parameters = getFill();
    CALL_DRIVER(cuGraphAddMemsetNode, &node, graph, nullptr, 0, &parameters,
                context.handle);
  }
  return node;
}

bool LibraryNode::update(CUgraphExec executable, CUgraphNode node,
                         const Context &context) const {
  if (isKernel())
    return withKernel([&](const CUDA_KERNEL_NODE_PARAMS *parameters) {
      return TRY_DRIVER(cuGraphExecKernelNodeSetParams, executable, node,
                        parameters) == CUDA_SUCCESS;
    });
  if (copy) {
    CUDA_MEMCPY3D parameters = getCopy();
    return TRY_DRIVER(cuGraphExecMemcpyNodeSetParams, executable, node,
                      &parameters, context.handle) == CUDA_SUCCESS;
  }
  CUDA_MEMSET_NODE_PARAMS parameters = getFill();
  return TRY_DRIVER(cuGraphExecMemsetNodeSetParams, executable, node,
                    &parameters, context.handle) == CUDA_SUCCESS;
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

std::vector<LibraryNode> cuda::readNodes(CUgraph graph) {
  size_t count = 0;
  CALL_DRIVER(cuGraphGetNodes, graph, nullptr, &count);
  if (count == 0)
    return {};
  std::vector<CUgraphNode> unordered(count), ordered;
  CALL_DRIVER(cuGraphGetNodes, graph, unordered.data(), &count);
  for (CUgraphNode node : unordered)
    appendAfterDependencies(node, ordered);
  // These only join branches, which a chain has no need of.
  std::erase_if(ordered, [](CUgraphNode node) {
    CUgraphNodeType type;
    CALL_DRIVER(cuGraphNodeGetType, node, &type);
    return type == CU_GRAPH_NODE_TYPE_EMPTY;
  });
  return {ordered.begin(), ordered.end()};
}
