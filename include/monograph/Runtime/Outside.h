//===- Outside.h - Ops that the host supplies -------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_OUTSIDE_H
#define MONOGRAPH_RUNTIME_OUTSIDE_H

#include "monograph/Runtime/Backend.h"

namespace monograph::runtime {

/// Returns the node's outside op, if it has one that the host must supply.
const fb::OutsideNode *getSuppliedOp(const fb::Node &node);

/// The host's function for each outside op of a program.
class OutsideOps {
public:
  /// Throws if the program needs an op that is not among those `supplied`.
  OutsideOps(const fb::Program &program, std::span<const MgOutsideOp> supplied,
             DLDevice device);

  /// Calls the op of `node`, with an address for each of `getBuffers(node)`,
  /// and throws if it fails. With a `graph`, the stream is being captured.
  /// Returns what keeps the op's temporaries.
  std::shared_ptr<void> run(const fb::Node &node,
                            std::span<char *const> addresses, Stream stream,
                            uint64_t graph = 0) const;

  /// Whether other ranks wait for this one.
  bool hasCollectives() const { return hasGroups; }

private:
  std::map<std::string_view, MgOutsideOp> byName;
  DLDevice device;
  bool hasGroups = false;
};

/// Returns the start of a message about a node's outside op.
std::string describeOutsideOp(const fb::Node &node);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_OUTSIDE_H
