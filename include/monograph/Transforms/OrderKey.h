//===- OrderKey.h - Orders elements by their bits ---------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_TRANSFORMS_ORDERKEY_H
#define MONOGRAPH_TRANSFORMS_ORDERKEY_H

#include "monograph/Transforms/StageBuilder.h"

namespace monograph {

/// Returns an unsigned integer that is largest for the element that `combiner`,
/// a maximum or a minimum, picks: any NaN, or else the extreme. It is an i32
/// unless the element is wider.
mlir::Value buildOrderKey(StageBuilder &stage, mlir::Value element,
                          Combiner combiner);

} // namespace monograph

#endif // MONOGRAPH_TRANSFORMS_ORDERKEY_H
