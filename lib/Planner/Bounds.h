//===- Bounds.h - What a search knows about the offsets ---------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_PLANNER_BOUNDS_H
#define MONOGRAPH_LIB_PLANNER_BOUNDS_H

#include "Effort.h"
#include "Packing.h"

namespace monograph::planner {

/// The claim that an item's offset is at least this.
struct Bound {
  int item;
  int64_t offset;
};

/// Bounds that no placement within the capacity meets all at once.
using Nogood = std::vector<Bound>;

/// The lowest offset that each item can still have, given the decisions so far,
/// with the reason for each rise and the nogoods that past conflicts taught.
class Bounds {
public:
  Bounds(const Packing &packing, Effort &effort);

  int64_t getOffset(int item) const { return offsets[item]; }
  const std::vector<int64_t> &getOffsets() const { return offsets; }
  bool isPlaced(int item) const { return placed[item]; }

  /// Decides that `item` lies under all the unplaced items that it meets, none
  /// of which may have a lower bound. Its own bound is then its offset.
  void place(int item);

  /// Applies what was learned. Returns a nogood whose bounds all hold, if any.
  const Nogood *propagate();

  /// Takes decisions back, up to the last one that `conflict` depends on, and
  /// rules that one out. Returns false if it depends on none.
  bool resolve(const Nogood &conflict);

  /// Takes all decisions back, and keeps what was learned.
  void restart();

private:
  /// Why a decision failed: while `premises` hold, one of `supports` lies under
  /// `item`.
  struct Refutation {
    int item;
    std::vector<Bound> premises;
    std::vector<int> supports;
  };

  /// Why a bound rose: the index of a refutation, or one of these.
  enum Cause { ByDecision = -1, ByTwin = -2 };

  struct Rise {
    int item;
    int cause;
    int64_t oldOffset;
  };

  struct Decision {
    int item;
    size_t trailSize;
    size_t numRefutations;
  };

  /// A bound of a nogood that does not hold yet.
  struct Watch {
    int64_t offset;
    size_t nogood;
  };

  bool isTwinOfPrevious(int item) const;
  void raise(int item, int64_t floor, int cause);
  void require(Bound bound);
  std::vector<Bound> getRequired() const;
  std::vector<Bound> undoLastDecision();
  bool watch(size_t nogood);

  const std::vector<Item> &items;
  Effort &effort;
  std::vector<int64_t> offsets;
  std::vector<char> placed;

  std::vector<Rise> trail;
  std::vector<Decision> decisions;
  /// Those whose premises hold.
  std::vector<Refutation> refutations;
  /// While a conflict is resolved, the bound on each item that it rests on, or
  /// 0.
  std::vector<int64_t> required;

  std::vector<Nogood> nogoods;
  std::vector<std::vector<Watch>> watches;
  /// The rises before this have been compared with the watches.
  size_t numChecked = 0;
};

} // namespace monograph::planner

#endif // MONOGRAPH_LIB_PLANNER_BOUNDS_H
