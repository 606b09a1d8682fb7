//===- Walker.cpp - Control flow driven from the host ---------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Walker.h"

#include <algorithm>

using namespace monograph;
using namespace monograph::runtime;

void Walker::walkGraph(uint32_t index, Profile *profile) {
  const fb::Graph &graph = *entry.graphs()->Get(index);
  Items nodes(graph.nodes());
  std::vector<uint32_t> order = reorder(graph);
  for (uint32_t i = 0; i < nodes.size(); ++i) {
    const fb::Node &node = *nodes[order.empty() ? i : order[i]];
    if (node.operation_type() == fb::Operation::ConditionalNode) {
      walkConditional(node, profile);
      finishConditional();
    } else if (profile) {
      NodeTime &total = (*profile)[&node];
      total.seconds += time(node);
      ++total.runs;
    } else {
      run(node);
    }
  }
}

void Walker::walkConditional(const fb::Node &node, Profile *profile) {
  const fb::ConditionalNode &conditional = *node.operation_as_ConditionalNode();
  auto bodies = view(conditional.bodies());
  uint32_t value = readHandle(node);
  switch (conditional.kind()) {
  case fb::ConditionalKind::While:
    for (; value != 0; value = readHandle(node))
      walkGraph(bodies[0], profile);
    return;
  case fb::ConditionalKind::If:
  case fb::ConditionalKind::IfElse:
    value = value != 0 ? 0 : 1;
    break;
  case fb::ConditionalKind::Switch:
    break;
  }
  if (value < bodies.size())
    walkGraph(bodies[value], profile);
}

std::vector<uint32_t> runtime::getBuffers(const fb::Node &node) {
  if (const auto *kernel = node.operation_as_KernelNode()) {
    auto buffers = view(kernel->buffers());
    return {buffers.begin(), buffers.end()};
  }
  std::vector<uint32_t> buffers;
  auto add = [&]<typename Buffer>(std::initializer_list<Buffer> optional) {
    for (Buffer buffer : optional) {
      if constexpr (std::is_pointer_v<Buffer>) {
        if (buffer)
          buffers.push_back(buffer->buffer());
      } else if (buffer != -1) {
        buffers.push_back(buffer);
      }
    }
  };
  if (const auto *call = node.operation_as_MatmulNode()) {
    add({call->lhs(), call->rhs(), call->result()});
    add({call->bias(), call->residual(), call->workspace()});
  } else if (const auto *call = node.operation_as_AttentionNode()) {
    add({call->query(), call->key(), call->value(), call->result(),
         call->bias()});
    add({call->query_lengths(), call->key_lengths(), call->workspace()});
    std::ranges::copy(view(call->offsets()), std::back_inserter(buffers));
  } else if (const auto *call = node.operation_as_ConvolutionNode()) {
    add({call->input(), call->filter(), call->result(), call->bias(),
         call->residual()});
    add({call->workspace()});
  } else if (const auto *call = node.operation_as_OutsideNode()) {
    for (const auto *list : {call->inputs(), call->results()})
      for (const fb::OutsideTensor *tensor : Items(list))
        buffers.push_back(tensor->buffer());
  }
  return buffers;
}

std::vector<char *> runtime::getAddresses(const fb::Entry &entry,
                                          const fb::Node &node,
                                          const Slots &slots, Bases bases) {
  std::vector<char *> addresses;
  for (uint32_t buffer : getBuffers(node))
    addresses.push_back(slots.locate(*entry.buffers()->Get(buffer), bases));
  return addresses;
}
