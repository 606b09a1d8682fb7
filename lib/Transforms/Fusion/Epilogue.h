//===- Epilogue.h - What a library can do to its sums -----------*- C++ -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_LIB_TRANSFORMS_FUSION_EPILOGUE_H
#define MONOGRAPH_LIB_TRANSFORMS_FUSION_EPILOGUE_H

#include "monograph/Transforms/Expander.h"

namespace monograph {

/// The chain of maps after a product or a convolution that amounts to
/// `activation(sums * scale + bias + residual)`, with a scale and a bias for
/// each channel. While it lives, the IR holds drafts of those maps.
class Epilogue {
public:
  struct Abilities {
    /// Without `scale`, a bias must be a tensor as it is.
    bool scale = false, bias = false, residual = false, relu = false,
         gelu = false;
  };

  /// Finds the longest chain that ends in `element`. The channel of a position
  /// in `sums` is `position / channelStride % numChannels`.
  Epilogue(mlir::Value sums, mlir::Type element, int64_t numChannels,
           int64_t channelStride, Abilities abilities);

  /// The result of the chain, which is `sums` if there is none.
  mlir::Value getResult() const { return found.result; }
  mlir::Value getResidual() const { return found.residual; }
  Activation getActivation() const { return found.activation; }
  /// Each returns a tensor with an element for each channel, or null. The scale
  /// is in f32.
  mlir::Value buildScale(Expander &expander) const;
  mlir::Value buildBias(Expander &expander) const;

  /// Replaces the result, and erases the chain and the op that made the sums.
  void replaceWith(mlir::Value value);

private:
  struct Chain {
    mlir::Value result, residual;
    Activation activation = Activation::None;
    /// The ops of drafts, as their uses of a value for each channel.
    llvm::SmallVector<mlir::OpOperand *> steps;
    llvm::SmallVector<mlir::Operation *> ops;
  };

  bool extend(Chain &chain, MapOp map);
  bool addStep(Chain &chain, mlir::OpOperand &use);
  /// Returns the tensor of which `value` is the element at `position`, if any.
  mlir::Value findTensor(mlir::Value value, mlir::AffineExpr position,
                         int64_t size) const;
  mlir::Value findPlainBias(const Chain &chain) const;
  mlir::Value buildSteps(Expander &expander, bool isBias) const;

  mlir::Type element;
  Abilities abilities;
  /// The positions before the channel, the channels, and those after it.
  std::array<int64_t, 3> domain;
  std::vector<mlir::OwningOpRef<MapOp>> drafts;
  Chain found;
};

} // namespace monograph

#endif // MONOGRAPH_LIB_TRANSFORMS_FUSION_EPILOGUE_H
