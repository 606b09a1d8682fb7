//===- BFloat16.h - The bfloat16 type ---------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_RUNTIME_BFLOAT16_H
#define MONOGRAPH_RUNTIME_BFLOAT16_H

#include <bit>
#include <cmath>
#include <cstdint>

namespace monograph::runtime {

/// The upper half of a float. It converts as _Float16 does.
class BFloat16 {
public:
  BFloat16() = default;

  /// Rounds to the nearest, and a tie to the even.
  explicit BFloat16(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    constexpr uint32_t quietBit = 1 << 22;
    if (std::isnan(value))
      bits = (wide | quietBit) >> 16;
    else
      bits = (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }

  explicit operator float() const {
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }

private:
  uint16_t bits;
};

} // namespace monograph::runtime

#endif // MONOGRAPH_RUNTIME_BFLOAT16_H
