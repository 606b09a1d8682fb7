//===- OutsideCaptures.cpp - Outside ops as nodes -------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "OutsideCaptures.h"

#include <atomic>

using namespace monograph;
using namespace monograph::runtime;
using namespace monograph::runtime::cuda;

OutsideCaptures::OutsideCaptures(Context &context, const OutsideOps &ops)
    : context(context), ops(ops) {
  static std::atomic<uint64_t> count;
  number = ++count;
}

const std::vector<LibraryNode> &
OutsideCaptures::getNodes(const fb::Node &node,
                          const std::vector<char *> &addresses) {
  if (auto found = captures.find({&node, addresses}); found != captures.end())
    return found->second.nodes;
  if (getSuppliedOp(node)->on_host())
    fail(MG_INVALID_ARGUMENT, describeOutsideOp(node),
         " cannot be in a graph, so its program cannot be bound or captured");

  // The host's libraries may tie their plans and streams to the primary
  // context.
  RelaxedScope scope(context.handle);
  if (!stream)
    stream = own(context.handle, context.createStream(),
                 Driver::get().cuStreamDestroyPointer);
  Capture capture;
  try {
    capture.graph = context.capture(stream.get(), [&](CUstream) {
      capture.temporaries = ops.run(node, addresses, stream.get(), number);
    });
    capture.nodes = readNodes(capture.graph.get());
  } catch (const Error &error) {
    if (error.status != MG_INTERNAL_ERROR)
      throw;
    fail(MG_UNAVAILABLE, describeOutsideOp(node),
         " cannot be captured: ", error.what());
  }
  return captures.try_emplace({&node, addresses}, std::move(capture))
      .first->second.nodes;
}
