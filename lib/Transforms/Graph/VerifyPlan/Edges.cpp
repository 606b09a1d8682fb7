//===- Edges.cpp - Checks that nodes do not race --------------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A node must follow the last writer of each byte that it touches, and if it
// writes, the readers since. Every other conflict is then ordered through
// these.
//
//===----------------------------------------------------------------------===//

#include "Checks.h"

#include <bitset>
#include <map>

using namespace mlir;
using namespace monograph;
using namespace monograph::checker;

static LogicalResult reportRace(const Touch &first, const Touch &second) {
  InFlightDiagnostic error = second.op->emitOpError()
                             << (second.writes ? "writes" : "reads")
                             << " memory that another op may be "
                             << (first.writes ? "writing" : "reading")
                             << " at the same time";
  error.attachNote(first.op->getLoc()) << "nothing orders it with this op";
  return error;
}

namespace {
/// A touch, and the number of its node.
struct Use {
  const Touch *touch = nullptr;
  unsigned node = 0;
};

/// The later node must follow the earlier.
struct Demand {
  Use earlier, later;
};

/// The last writer of each byte, and its readers since.
class History {
public:
  /// Calls `visit` with each earlier use that `use` conflicts with.
  void add(Use use, function_ref<void(Use)> visit);

private:
  struct Users {
    Use writer;
    SmallVector<Use, 1> readers;
  };
  /// Each run of bytes goes from its key to the next.
  DenseMap<const void *, std::map<int64_t, Users>> spaces;
};
} // namespace

void History::add(Use use, function_ref<void(Use)> visit) {
  auto [space, begin, end] = use.touch->place;
  std::map<int64_t, Users> &runs = spaces[space];
  runs.try_emplace(INT64_MIN);
  for (int64_t boundary : {begin, end})
    runs.insert({boundary, std::prev(runs.upper_bound(boundary))->second});
  for (auto run = runs.find(begin); run->first < end;) {
    Users &users = run->second;
    if (users.writer.touch)
      visit(users.writer);
    if (!use.touch->writes) {
      if (users.readers.empty() || users.readers.back().node != use.node)
        users.readers.push_back(use);
      ++run;
      continue;
    }
    llvm::for_each(users.readers, visit);
    users = {use, {}};
    run = run->first == begin ? std::next(run) : runs.erase(run);
  }
}

/// Returns the first of `demands`, which are in the order of their later nodes,
/// that no path of edges meets. It follows a batch of earlier nodes at a time,
/// so that its memory is linear.
static const Demand *findUnmet(ArrayRef<Demand> demands,
                               ArrayRef<SmallVector<unsigned>> predecessors) {
  constexpr unsigned batchSize = 1024;
  std::map<unsigned, SmallVector<const Demand *>> batches;
  for (const Demand &demand : demands)
    batches[llvm::alignDown(demand.earlier.node, batchSize)].push_back(&demand);

  const Demand *unmet = demands.end();
  std::vector<std::bitset<batchSize>> reachedFrom;
  for (const auto &[first, batch] : batches) {
    reachedFrom.assign(batch.back()->later.node - first + 1, {});
    for (auto [index, sources] : llvm::enumerate(reachedFrom)) {
      if (index < batchSize)
        sources.set(index);
      for (unsigned predecessor : predecessors[first + index])
        if (predecessor >= first)
          sources |= reachedFrom[predecessor - first];
    }
    for (const Demand *demand : batch)
      if (!reachedFrom[demand->later.node - first]
                      [demand->earlier.node - first])
        unmet = std::min(unmet, demand);
  }
  return unmet;
}

/// Returns true if `touch` is of an input that its run may read early.
static bool isEarly(const Touch &touch) {
  auto run = dyn_cast<RunOp>(touch.op);
  if (!run || touch.writes)
    return false;
  DenseI32ArrayAttr early =
      getMonographDialect(run)->getEarlyAttrHelper().getAttr(run);
  return early && llvm::any_of(early.asArrayRef(), [&](unsigned number) {
           return number < run.getInputs().size() &&
                  run.getInputs()[number] == touch.value;
         });
}

LogicalResult checker::verifyEdges(ArrayRef<NodeOp> nodes,
                                   ArrayRef<Touches> touches) {
  DenseMap<Operation *, unsigned> numbers;
  SmallVector<SmallVector<unsigned>> predecessors(nodes.size());
  History history;
  SmallVector<Demand> demands;
  for (unsigned number : llvm::seq<unsigned>(nodes.size())) {
    NodeOp node = nodes[number];
    for (Value token : node.getAfter()) {
      auto found = numbers.find(token.getDefiningOp());
      if (found == numbers.end())
        return node.emitOpError("waits for a node of another graph");
      predecessors[number].push_back(found->second);
    }
    numbers[node] = number;
    for (const Touch &touch : touches[number])
      history.add({&touch, number}, [&](Use earlier) {
        if (earlier.node != number)
          demands.push_back({earlier, {&touch, number}});
      });
  }
  if (const Demand *unmet = findUnmet(demands, predecessors);
      unmet != demands.end())
    return reportRace(*unmet->earlier.touch, *unmet->later.touch);

  // Only a conditional node is sure to end before a kernel after it starts.
  for (auto [writer, reader] : demands) {
    if (!isa<LaunchOp, ResidentOp, CallNode>(nodes[writer.node].operator->()) ||
        reader.touch->op->getParentOp() != nodes[reader.node] ||
        !isEarly(*reader.touch))
      continue;
    InFlightDiagnostic error = reader.touch->op->emitOpError(
        "reads early what another op may still be writing");
    error.attachNote(writer.touch->op->getLoc()) << "it is written here";
    return error;
  }
  return success();
}

LogicalResult checker::verifyParts(ArrayRef<Touch> touches) {
  for (auto [index, second] : llvm::enumerate(touches)) {
    for (const Touch &first : touches.take_front(index)) {
      if (!first.conflictsWith(second))
        continue;
      bool isInPlace = first.op == second.op && !first.writes;
      bool isSignalled =
          isa<SignalOp, LoopSignalOp>(second.op) && !second.writes;
      if (!isa<RunOp>(first.op) || first.value != second.value ||
          !(isInPlace || isSignalled))
        return reportRace(first, second);
    }
  }
  return success();
}
