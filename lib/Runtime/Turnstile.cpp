//===- Turnstile.cpp - Ordered use of device memory -----------------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "monograph/Runtime/Turnstile.h"

#include <algorithm>

using namespace monograph::runtime;

void Turnstile::changeStream(Stream stream) {
  if (last) {
    auto destroy = [&](Event event) {
      ignoreErrors([&] { backend.destroyEvent(event); });
    };
    std::unique_ptr<void, decltype(destroy)> event(
        backend.createEvent(/*isTimed=*/false), destroy);
    backend.recordEvent(event.get(), *last);
    backend.waitForEvent(stream, event.get());
  }
  last = stream;
}

void Turnstile::drain() {
  if (isCaptured)
    backend.synchronize();
  else if (last)
    backend.synchronizeStream(*last);
  last.reset();
}

void TurnstileSet::insert(Turnstile &turnstile) {
  auto place = std::lower_bound(members.begin(), members.end(), &turnstile,
                                std::less<>());
  if (place == members.end() || *place != &turnstile)
    members.insert(place, &turnstile);
}

void TurnstileSet::insert(const TurnstileSet &others) {
  for (Turnstile *other : others.members)
    insert(*other);
}
