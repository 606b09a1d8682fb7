//===- Bounds.cpp - What a search knows about the offsets -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This is conflict analysis as in lazy clause generation (Ohrimenko, Stuckey
// and Codish), with one kind of literal: "this offset is at least that".
//
// A conflict is a nogood whose bounds all hold. Going back along the trail,
// each bound that stops holding is replaced by its reason, so the set stays a
// nogood. A decision that raised none of its bounds is skipped. If the decision
// that `i` lies lowest raised those of the items J, then one of J must lie
// under `i`, so `i` rises to the lowest top that any of them can have, and goes
// on rising with them.
//
// A nogood does not depend on how its bounds came about. So, once learned, it
// also cuts off every other way of building the same skyline, or a higher one.
//
//===----------------------------------------------------------------------===//

#include "Bounds.h"

#include <algorithm>
#include <limits>
#include <utility>

using namespace monograph::planner;

/// Older nogoods cost more to watch than they save.
static constexpr size_t maxNogoods = 4000;

Bounds::Bounds(const Packing &packing, Effort &effort)
    : items(packing.items), effort(effort), offsets(items.size()),
      placed(items.size()), required(items.size()), watches(items.size()) {
  for (int item = 0; item < packing.getNumItems(); ++item)
    if (isTwinOfPrevious(item))
      offsets[item] = items[item].alignUp(offsets[item - 1] + items[item].size);
}

/// Equal items can swap places, so only one order of them is tried.
bool Bounds::isTwinOfPrevious(int item) const {
  return item > 0 && std::cmp_less(item, items.size()) &&
         items[item].size == items[item - 1].size &&
         items[item].alignment == items[item - 1].alignment &&
         items[item].spans == items[item - 1].spans;
}

void Bounds::raise(int item, int64_t floor, int cause) {
  while (offsets[item] < floor) {
    trail.push_back({item, cause, offsets[item]});
    offsets[item] = items[item].alignUp(floor);
    if (!isTwinOfPrevious(item + 1))
      return;
    floor = offsets[item] + items[item].size;
    cause = ByTwin;
    ++item;
  }
}

void Bounds::place(int item) {
  decisions.push_back({item, trail.size(), refutations.size()});
  placed[item] = true;
  int64_t top = offsets[item] + items[item].size;
  for (int other = 0; std::cmp_less(other, items.size()); ++other)
    if (!placed[other] && offsets[other] < top &&
        items[item].meets(items[other]))
      raise(other, top, ByDecision);
}

/// Watches a bound of the nogood that does not hold, if there is one.
bool Bounds::watch(size_t nogood) {
  auto open = std::ranges::find_if(nogoods[nogood], [&](Bound bound) {
    return offsets[bound.item] < bound.offset;
  });
  effort.spend(20 + (open - nogoods[nogood].begin()));
  if (open == nogoods[nogood].end())
    return false;
  watches[open->item].push_back({open->offset, nogood});
  return true;
}

const Nogood *Bounds::propagate() {
  for (int index = 0; std::cmp_less(index, refutations.size()); ++index) {
    const Refutation &refutation = refutations[index];
    if (placed[refutation.item])
      continue;
    int64_t floor = std::numeric_limits<int64_t>::max();
    for (int support : refutation.supports)
      floor = std::min(floor, offsets[support] + items[support].size);
    raise(refutation.item, floor, index);
    effort.spend(10 + std::ssize(refutation.supports));
  }
  for (; numChecked < trail.size(); ++numChecked) {
    int item = trail[numChecked].item;
    std::vector<Watch> &list = watches[item];
    effort.spend(std::ssize(list));
    for (size_t i = list.size(); i-- > 0;) {
      if (offsets[item] < list[i].offset)
        continue;
      if (!watch(list[i].nogood))
        return &nogoods[list[i].nogood];
      list[i] = list.back();
      list.pop_back();
    }
  }
  return nullptr;
}

/// Adds a bound to the conflict, in the weakest form that alignment allows.
void Bounds::require(Bound bound) {
  if (bound.offset <= required[bound.item])
    return;
  const Item &item = items[bound.item];
  required[bound.item] = item.alignUp(bound.offset) - item.alignment + 1;
}

std::vector<Bound> Bounds::getRequired() const {
  std::vector<Bound> bounds;
  for (int item = 0; std::cmp_less(item, items.size()); ++item)
    if (required[item] > 0)
      bounds.push_back({item, required[item]});
  return bounds;
}

/// Returns the required bounds that the decision itself had raised, which are
/// then required no longer.
std::vector<Bound> Bounds::undoLastDecision() {
  std::vector<Bound> raised;
  for (; trail.size() > decisions.back().trailSize; trail.pop_back()) {
    auto [item, cause, oldOffset] = trail.back();
    offsets[item] = oldOffset;
    if (required[item] <= oldOffset)
      continue;
    int64_t offset = std::exchange(required[item], 0);
    if (cause == ByDecision) {
      raised.push_back({item, offset});
    } else if (cause == ByTwin) {
      require({item - 1, offset - items[item].size});
    } else {
      for (Bound premise : refutations[cause].premises)
        require(premise);
      for (int support : refutations[cause].supports)
        require({support, offset - items[support].size});
    }
  }
  refutations.resize(decisions.back().numRefutations);
  placed[decisions.back().item] = false;
  decisions.pop_back();
  numChecked = std::min(numChecked, trail.size());
  return raised;
}

bool Bounds::resolve(const Nogood &conflict) {
  for (Bound bound : conflict)
    require(bound);
  while (!decisions.empty()) {
    int item = decisions.back().item;
    std::vector<Bound> raised = undoLastDecision();
    if (raised.empty())
      continue;

    Nogood &learned = nogoods.emplace_back(raised);
    std::ranges::copy(getRequired(), std::back_inserter(learned));
    watch(nogoods.size() - 1);

    std::vector<int> supports;
    for (auto [support, offset] : raised) {
      require({item, offset - items[item].size});
      supports.push_back(support);
    }
    refutations.push_back({item, getRequired(), std::move(supports)});
    std::ranges::fill(required, 0);
    effort.spend(500 + 4 * std::ssize(items));
    return true;
  }
  return false;
}

void Bounds::restart() {
  while (!decisions.empty())
    undoLastDecision();
  if (nogoods.size() <= maxNogoods)
    return;
  nogoods.erase(nogoods.begin(), nogoods.end() - maxNogoods / 2);
  std::ranges::fill(watches, std::vector<Watch>());
  for (size_t nogood = 0; nogood < nogoods.size(); ++nogood)
    watch(nogood);
}
