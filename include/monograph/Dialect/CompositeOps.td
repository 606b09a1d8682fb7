//===- CompositeOps.td - Ops with several algorithms -------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_COMPOSITEOPS_TD
#define MONOGRAPH_DIALECT_COMPOSITEOPS_TD

include "monograph/Dialect/Base.td"

class Monograph_CompositeOp<string mnemonic, list<Trait> traits = []>
    : Monograph_Op<mnemonic, traits # [Pure, Monograph_CompositeOpInterface]> {
  let hasVerifier = 1;
}

class Monograph_ScalarTensor<Type element, code builder>
    : 0DTensorOf<[element]>, BuildableType<"::mlir::RankedTensorType::get({}, " # builder # ")">;

def Monograph_AttentionOp : Monograph_CompositeOp<"attention", [
    AllElementTypesMatch<["query", "key", "value", "result"]>]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    Tensors are laid out as batch, head, position, feature. Keys and values may
    have fewer heads than queries, each serving a run of query heads. The mask
    is batch, head, query, key, where an extent of 1 is broadcast: booleans say
    what is visible, and floats are added to the scores. With `causal`, query
    `i` sees keys 0 to `i`. A query that sees nothing gives zeros. A `?` extent
    is never broadcast, and heads that vary are not grouped.

    ```mlir
    %o = mg.attention causal %q, %k, %v scale 0.125
        : (tensor<1x8x4x64xf16>, tensor<1x2x4x64xf16>, tensor<1x2x4x64xf16>)
        -> tensor<1x8x4x64xf16>
    ```
  }];
  let arguments = (ins RankedTensorOf<[AnyFloat]>:$query,
                       RankedTensorOf<[AnyFloat]>:$key,
                       RankedTensorOf<[AnyFloat]>:$value,
                       Optional<RankedTensorOf<[I1, AnyFloat]>>:$mask,
                       F64Attr:$scale, UnitAttr:$causal);
  let results = (outs RankedTensorOf<[AnyFloat]>:$result);
  let assemblyFormat = [{
    (`causal` $causal^)? $query `,` $key `,` $value (`mask` $mask^)?
    `scale` $scale attr-dict `:` functional-type(operands, results)
  }];
}

def Monograph_PackedAttentionOp : Monograph_CompositeOp<"packed_attention", [
    AllElementTypesMatch<["query", "key", "value", "result"]>]> {
  let summary = "Attention within each of some sequences that lie end to end";
  let description = [{
    The operands are those of an `mg.attention` with a batch of 1, whose
    positions are `count` sequences of `length`, and then padding. `bounds` are
    the most that those two can be, and the mask is for a batch of that size.
    Padding affects nothing, and is left undefined. `mg-bound-shapes` makes it.

    ```mlir
    %o = mg.packed_attention %q, %k, %v count %n length %s bounds [4, 16] scale 0.125
        : tensor<1x8x32x64xf16>, tensor<1x8x32x64xf16>, tensor<1x8x32x64xf16>
        -> tensor<1x8x32x64xf16>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[AnyFloat]>:$query,
                       StaticShapeTensorOf<[AnyFloat]>:$key,
                       StaticShapeTensorOf<[AnyFloat]>:$value,
                       Monograph_ScalarTensor<Index, "$_builder.getIndexType()">:$count,
                       Monograph_ScalarTensor<Index, "$_builder.getIndexType()">:$length,
                       Optional<StaticShapeTensorOf<[I1, AnyFloat]>>:$mask,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>,
                           DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>:$bounds,
                       F64Attr:$scale, UnitAttr:$causal);
  let results = (outs StaticShapeTensorOf<[AnyFloat]>:$result);
  let assemblyFormat = [{
    (`causal` $causal^)? $query `,` $key `,` $value (`mask` $mask^ `:` type($mask))?
    `count` $count `length` $length `bounds` $bounds `scale` $scale attr-dict `:`
    type($query) `,` type($key) `,` type($value) `->` type($result)
  }];
}

def Monograph_SortOp : Monograph_CompositeOp<"sort", [
    AllElementTypesMatch<["input", "values"]>, AllShapesMatch<["values", "indices"]>]> {
  let summary = "The first elements in sorted order";
  let description = [{
    Sorts along `dim`, and gives as many elements as the results have room for,
    with the index that each had. Equal elements keep their order. A NaN is
    greater than any number, and the two zeros are equal. Integers are signed
    unless it says `unsigned`. Results that have `?` along `dim` get all.

    ```mlir
    %top, %at = mg.sort descending %scores dim 1
        : tensor<2x9xf32> -> tensor<2x3xf32>, tensor<2x3xi64>
    ```
  }];
  let arguments = (ins Monograph_VaryingTensor:$input, I64Attr:$dim, UnitAttr:$descending,
                       UnitAttr:$is_unsigned);
  let results = (outs Monograph_VaryingTensor:$values, RankedTensorOf<[I64]>:$indices);
  let assemblyFormat = [{
    (`descending` $descending^)? (`unsigned` $is_unsigned^)? $input `dim` $dim
    attr-dict `:` type($input) `->` type($values) `,` type($indices)
  }];
}

def Monograph_SampleOp : Monograph_CompositeOp<"sample", [AllTypesMatch<["scores", "noise"]>]> {
  let summary = "Picks one of the best elements of each row";
  let description = [{
    Of the elements whose score is at least the `top_k`th best, it keeps the
    first few in descending order whose softmax adds up to `top_p`. A `top_k`
    below 1 keeps all. It gives the index of the kept element whose score plus
    noise is largest, which with `gumbel` noise is a draw from their softmax.
    Elements are ordered as in `mg.sort`.

    ```mlir
    %tokens = mg.sample %scores, %noise top_k %k top_p %p : tensor<2x9xf32> -> tensor<2xi64>
    ```
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$scores, 2DTensorOf<[F32]>:$noise,
                       Monograph_ScalarTensor<I64, "$_builder.getI64Type()">:$top_k,
                       Monograph_ScalarTensor<F32, "$_builder.getF32Type()">:$top_p);
  let results = (outs 1DTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    $scores `,` $noise `top_k` $top_k `top_p` $top_p attr-dict `:` type($scores) `->`
    type($result)
  }];
}

def Monograph_ScanOp : Monograph_CompositeOp<"scan", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Running totals";
  let description = [{
    Combines each element with all before it along `dim`, in no set order. The
    combiners are those of `mg.reduce`, and 16-bit floats are kept in 32 bits.

    ```mlir
    %sums = mg.scan add %x dim 1 : tensor<2x9xf32>
    ```
  }];
  let arguments = (ins Monograph_Combiner:$combiner, Monograph_VaryingTensor:$input, I64Attr:$dim);
  let results = (outs Monograph_VaryingTensor:$result);
  let assemblyFormat = "$combiner $input `dim` $dim attr-dict `:` type($input)";
}

def Monograph_ConvolutionOp : Monograph_CompositeOp<"convolution", [
    AllElementTypesMatch<["input", "filter"]>]> {
  let summary = "A convolution, in any number of dimensions";
  let description = [{
    The input and the result are batch, channel, then positions. The filter is
    result channel, input channel within its group, then offsets. With
    `channels_last`, the second dimension of all three comes last instead. The
    result at position `p` takes offset `k` from the input at
    `p * stride + k * dilation - padding`, and places outside it hold zeros.

    If it is `transposed`, that formula leads from the input to the result, and
    the filter is input channel, result channel within its group, then offsets.
    The result's type may be wider than the operands'. Integers are signed, and
    floats are summed in at least 32 bits.

    ```mlir
    %y = mg.convolution %x, %w strides [2, 2] padding [1, 1] dilations [1, 1] groups 1
        : (tensor<1x3x8x8xf16>, tensor<16x3x3x3xf16>) -> tensor<1x16x4x4xf32>
    ```
  }];
  let arguments = (ins Monograph_VaryingTensor:$input, Monograph_VaryingTensor:$filter,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>:$strides,
                       DenseI64ArrayAttr:$padding,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayStrictlyPositive<DenseI64ArrayAttr>]>:$dilations,
                       ConfinedAttr<I64Attr, [IntPositive]>:$groups,
                       UnitAttr:$transposed, UnitAttr:$channels_last, Variadic<Index>:$sizes);
  let results = (outs Monograph_VaryingTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input,
      "::mlir::Value":$filter, "::llvm::ArrayRef<int64_t>":$strides,
      "::llvm::ArrayRef<int64_t>":$padding, "::llvm::ArrayRef<int64_t>":$dilations,
      "uint64_t":$groups, CArg<"bool", "false">:$transposed,
      CArg<"bool", "false">:$channelsLast), [{
    build($_builder, $_state, type, input, filter, strides, padding, dilations, groups,
          transposed, channelsLast, mlir::ValueRange());
  }]>];
  let assemblyFormat = [{
    (`transposed` $transposed^)? (`channels_last` $channels_last^)? $input `,` $filter
    `strides` $strides `padding` $padding `dilations` $dilations `groups` $groups
    (`sizes` `(` $sizes^ `)`)? attr-dict `:` `(` type($input) `,` type($filter) `)` `->`
    type($result)
  }];
  let extraClassDeclaration = [{
    /// Returns the extents of an operand or the result, with channels second.
    llvm::SmallVector<int64_t> getChannelsSecond(mlir::Value value);
  }];
}

def Monograph_Floats : StaticShapeTensorOf<[F16, BF16, F32, F64]>;

def Monograph_CholeskyOp : Monograph_CompositeOp<"cholesky", [AllTypesMatch<["input", "factor"]>]> {
  let summary = "The Cholesky factors of a batch of matrices";
  let description = [{
    Reads the lower triangles, and gives lower factors with zeros above them.
    `info` is 0, or the order of the first leading minor that is not positive.
    From that column on, the factor is NaN.

    ```mlir
    %l, %info = mg.cholesky %a : tensor<3x4x4xf32> -> tensor<3xi32>
    ```
  }];
  let arguments = (ins Monograph_Floats:$input);
  let results = (outs Monograph_Floats:$factor, StaticShapeTensorOf<[I32]>:$info);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($info)";
}

def Monograph_LUOp : Monograph_CompositeOp<"lu", [AllTypesMatch<["input", "factors"]>]> {
  let summary = "The LU factors of a batch of matrices, with partial pivoting";
  let description = [{
    Gives what LAPACK's `getrf` does: both factors in one matrix, without the
    lower one's unit diagonal; the row, from 1, that each row in turn is swapped
    with; and the place, from 1, of the first pivot that is zero, or 0.

    ```mlir
    %lu, %pivots, %info = mg.lu %a : tensor<3x4x5xf32> -> tensor<3x4xi32>, tensor<3xi32>
    ```
  }];
  let arguments = (ins Monograph_Floats:$input);
  let results = (outs Monograph_Floats:$factors, StaticShapeTensorOf<[I32]>:$pivots,
                      StaticShapeTensorOf<[I32]>:$info);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($pivots) `,` type($info)";
}

def Monograph_TriangularSolveOp : Monograph_CompositeOp<"triangular_solve", [
    AllTypesMatch<["rhs", "result"]>, AllElementTypesMatch<["matrix", "rhs"]>]> {
  let summary = "Solves a batch of triangular systems";
  let description = [{
    Gives the `x` for which `matrix` times `x` is `rhs`. It reads the upper
    triangle unless it says `lower`, and with `unit` takes the diagonal to be 1.

    ```mlir
    %x = mg.triangular_solve lower unit %a, %b : tensor<3x4x4xf32>, tensor<3x4x2xf32>
    ```
  }];
  let arguments = (ins Monograph_Floats:$matrix, Monograph_Floats:$rhs, UnitAttr:$lower,
                       UnitAttr:$unit);
  let results = (outs Monograph_Floats:$result);
  let assemblyFormat = [{
    (`lower` $lower^)? (`unit` $unit^)? $matrix `,` $rhs attr-dict `:` type($matrix) `,` type($rhs)
  }];
}

#endif // MONOGRAPH_DIALECT_COMPOSITEOPS_TD
