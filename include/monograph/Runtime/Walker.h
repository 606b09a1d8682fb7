//===- Walker.h - Control flow driven from the host -------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_WALKER_H
#define MONOGRAPH_RUNTIME_WALKER_H

#include "monograph/Runtime/Backend.h"

namespace monograph::runtime {

/// Runs an entry one node at a time. It is how the CPU runs every call, and how
/// a GPU runs what cannot be a graph, or is profiled.
class Walker {
public:
  explicit Walker(const fb::Entry &entry) : entry(entry) {}
  virtual ~Walker() = default;

  /// Unless `profile` is null, each kernel and library node is timed in it.
  void walk(Profile *profile) { walkGraph(0, profile); }

protected:
  /// Runs a kernel or a library node to its end.
  virtual void run(const fb::Node &node) = 0;
  /// Does the same, and returns the seconds that it took.
  virtual double time(const fb::Node &node) = 0;
  virtual uint32_t readHandle(const fb::Node &conditional) = 0;
  virtual void finishConditional() {}
  /// Returns the order in which to run the nodes, or nothing for their own.
  virtual std::vector<uint32_t> reorder(const fb::Graph &graph) { return {}; }

  const fb::Entry &entry;

private:
  void walkGraph(uint32_t index, Profile *profile);
  void walkConditional(const fb::Node &node, Profile *profile);
};

/// Calls `visit` on each node of the entry, those in bodies too.
template <typename Visit>
void forEachNode(const fb::Entry &entry, Visit visit) {
  for (const fb::Graph *graph : Items(entry.graphs()))
    for (const fb::Node *node : Items(graph->nodes()))
      visit(*node);
}

/// The indices of the buffers that a node itself reads or writes.
std::vector<uint32_t> getBuffers(const fb::Node &node);
std::vector<char *> getAddresses(const fb::Entry &entry, const fb::Node &node,
                                 const Slots &slots, Bases bases);

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_WALKER_H
