//===- Sizes.h - Serializes what varying shapes need ------------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TARGET_SIZES_H
#define MONOGRAPH_LIB_TARGET_SIZES_H

#include "monograph/Dialect/Ops.h"
#include "monograph/Program/Types.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace monograph {

/// Adds to an entry the sizes that the host works out.
class SizeSerializer {
public:
  explicit SizeSerializer(fb::EntryT &entry) : entry(entry) {}

  /// Returns the step that gives an integer or a `#mg.size`.
  uint32_t add(mlir::Attribute size);
  /// Gives `type` its bounds, and returns the steps of its extents.
  std::vector<int32_t> add(BoundedAttr bounded, fb::TensorTypeT &type);
  void addRequirements(mlir::func::FuncOp function);

private:
  fb::EntryT &entry;
  llvm::DenseMap<mlir::Attribute, uint32_t> steps;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TARGET_SIZES_H
