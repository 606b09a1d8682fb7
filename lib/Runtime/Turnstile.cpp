//===- Turnstile.cpp - Ordered use of device memory -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Turnstile.h"

#include <algorithm>

using namespace monograph::runtime;

OrphanableMutex &monograph::runtime::getReplayMutex() {
  static constinit OrphanableMutex mutex;
  return mutex;
}

std::unique_lock<OrphanableMutex> Turnstile::takeOver() {
  // Most of the wait is over before the replays of all programs are held up.
  gate->drain();
  if (!gate->isShared())
    return {};
  std::unique_lock replays(getReplayMutex());
  gate->drain();
  return replays;
}

void TurnstileSet::insert(Turnstile &turnstile) {
  auto place = std::lower_bound(members.begin(), members.end(), &turnstile,
                                std::less<>());
  if (place != members.end() && *place == &turnstile)
    return;
  gates.insert(gates.begin() + (place - members.begin()), turnstile.gate.get());
  members.insert(place, &turnstile);
}

void TurnstileSet::insert(const TurnstileSet &others) {
  for (Turnstile *other : others.members)
    insert(*other);
}
