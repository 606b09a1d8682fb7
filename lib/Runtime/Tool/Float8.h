//===- Float8.h - The floats of 8 bits --------------------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_RUNTIME_TOOL_FLOAT8_H
#define MONOGRAPH_LIB_RUNTIME_TOOL_FLOAT8_H

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace monograph::runtime {

/// It converts as _Float16 does, but overflows to NaN if it has no infinity.
template <int FractionBits, bool HasInfinity>
class Float8 {
public:
  Float8() = default;

  explicit Float8(float value) {
    float size = std::abs(value);
    bits = std::isnan(value) ? nan : overflow;
    if (std::isfinite(value)) {
      int exponent = std::max(std::ilogb(size), leastExponent);
      int steps =
          int(std::nearbyint(std::ldexp(size, FractionBits - exponent)));
      bits = std::min(((exponent - leastExponent) << FractionBits) + steps,
                      overflow);
    }
    bits |= std::signbit(value) ? sign : 0;
  }

  explicit operator float() const {
    int code = bits & ~sign, level = std::max((code >> FractionBits) - 1, 0);
    float size = std::ldexp(float(code - (level << FractionBits)),
                            leastExponent + level - FractionBits);
    if (code >= overflow)
      size = HasInfinity && code == overflow ? INFINITY : NAN;
    return bits & sign ? -size : size;
  }

private:
  static constexpr int sign = 0x80, nan = 0x7f;
  static constexpr int overflow =
      HasInfinity ? nan >> FractionBits << FractionBits : nan;
  static constexpr int leastExponent = 2 - (1 << (6 - FractionBits));

  uint8_t bits;
};

using Float8E4M3FN = Float8<3, false>;
using Float8E5M2 = Float8<2, true>;

} // namespace monograph::runtime

#endif // MONOGRAPH_LIB_RUNTIME_TOOL_FLOAT8_H
