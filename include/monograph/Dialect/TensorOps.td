//===- TensorOps.td - Ops on whole tensors -----------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_TENSOROPS_TD
#define MONOGRAPH_DIALECT_TENSOROPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "monograph/Dialect/Callees.td"

def Monograph_ReshapeOp : Monograph_Op<"reshape", [
    Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "The same elements in another shape";
  let description = [{
    The result is an alias: it takes no memory and no time, unless extents vary.
    `sizes` are the result's `?` extents, here and in the other ops.

    ```mlir
    %flat = mg.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
    ```
  }];
  let arguments = (ins Monograph_VaryingTensor:$source, Variadic<Index>:$sizes);
  let results = (outs Monograph_VaryingTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$source), [{
    build($_builder, $_state, type, source, mlir::ValueRange());
  }]>];
  let assemblyFormat = [{
    $source (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Monograph_CopyOp : Monograph_Op<"copy", [Pure, SameOperandsAndResultType]> {
  let summary = "The same tensor, possibly in other memory";
  let description = [{
    Bufferization puts one wherever a value may have to move, and then removes
    all that it can. The reason goes in the report if the copy stays.

    ```mlir
    %moved = mg.copy %x "a result needs memory of its own" : tensor<4xf32>
    ```
  }];
  let arguments = (ins Monograph_Tensor:$source, StrAttr:$reason);
  let results = (outs Monograph_Tensor:$result);
  let assemblyFormat = "$source $reason attr-dict `:` type($result)";
}

def Monograph_ArgReduceOp : Monograph_Op<"arg_reduce", [Pure]> {
  let summary = "Finds where the largest or smallest element is";
  let description = [{
    Gives the index along `dim` of the first extreme. A NaN is more extreme than
    any number. The combiner is `max`, `min`, `umax` or `umin`.

    ```mlir
    %best = mg.arg_reduce max %scores dim 1 : tensor<2x9xf32> -> tensor<2xi64>
    ```
  }];
  let arguments = (ins Monograph_Combiner:$combiner, Monograph_VaryingTensor:$input,
                       I64Attr:$dim);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    $combiner $input `dim` $dim attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

class Monograph_DrawOp<string mnemonic, list<Trait> traits = []>
    : Monograph_Op<mnemonic, traits # [MemoryEffects<[MemRead, MemWrite]>]>;

def Monograph_RandomOp : Monograph_DrawOp<"random"> {
  let summary = "Draws random numbers";
  let description = [{
    Draws floats that are `uniform` on [0, 1), or standard `normal` or `gumbel`,
    or integers of random `bits`. Each element comes from Philox4x32-10, keyed
    by the seed, at a counter made of the element's position and the number of
    draws so far. So the numbers depend only on the seed and on which draws have
    run.

    ```mlir
    %noise = mg.random normal : tensor<4xf32>
    ```
  }];
  let arguments = (ins Monograph_Distribution:$distribution, Variadic<Index>:$sizes);
  let results = (outs Monograph_VaryingTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "Distribution":$distribution), [{
    build($_builder, $_state, type, distribution, mlir::ValueRange());
  }]>];
  let assemblyFormat = "$distribution (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Monograph_RandomIntegerOp : Monograph_DrawOp<"random_integer"> {
  let summary = "Draws integers from a range";
  let description = [{
    Draws from `low` up to, but not including, `high`. An empty range is a fault.

    ```mlir
    %dice = mg.random_integer %one, %seven : tensor<4xi64>
    ```
  }];
  let arguments = (ins I64:$low, I64:$high, Variadic<Index>:$sizes);
  let results = (outs RankedTensorOf<[AnySignlessInteger]>:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$low,
                                 "::mlir::Value":$high), [{
    build($_builder, $_state, type, low, high, mlir::ValueRange());
  }]>];
  let assemblyFormat = "$low `,` $high (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Monograph_RandomCategoricalOp : Monograph_DrawOp<"random_categorical"> {
  let summary = "Draws indices in proportion to weights";
  let description = [{
    Draws one index along the last dimension. A negative, infinite or NaN weight
    is a fault, and so is a row of zeros.

    ```mlir
    %token = mg.random_categorical %p : tensor<2x9xf32> -> tensor<2xi64>
    ```
  }];
  let arguments = (ins RankedTensorOf<[AnyFloat]>:$weights);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat = [{
    $weights attr-dict `:` type($weights) `->` type($result)
  }];
  let hasVerifier = 1;
}

/// Each layout is an offset, then the batch, row and column strides.
defvar Monograph_GemmLayouts = (ins
  ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>:$sizes,
  ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>:$lhs_layout,
  ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>:$rhs_layout);

def Monograph_GemmOp : Monograph_Op<"gemm", [
    Pure, AllElementTypesMatch<["lhs", "rhs"]>,
    DeclareOpInterfaceMethods<Monograph_LibraryOpInterface>]> {
  let summary = "A batch of matrix products, left to a library";
  let description = [{
    The sizes are batch, m, n and k. An operand's layout is the offset of its
    first element, then its batch, row and column strides, of which one of the
    last two is 1. The bias is added to each row. Sums are kept in at least
    32 bits, and the result is dense. Factors of `i8` give `i32`, with no bias.

    ```mlir
    %y = mg.gemm [1, 64, 32, 16] %x [0, 0, 16, 1], %w [0, 0, 1, 16]
        : (tensor<64x16xf32>, tensor<32x16xf32>) -> tensor<64x32xf32>
    ```
  }];
  let arguments = !con((ins Monograph_Tensor:$lhs, Monograph_Tensor:$rhs,
                            Optional<Monograph_Tensor>:$bias),
                       Monograph_GemmLayouts);
  let results = (outs Monograph_Tensor:$result);
  let assemblyFormat = [{
    $sizes $lhs $lhs_layout `,` $rhs $rhs_layout (`bias` $bias^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Monograph_LibraryCallOp : Monograph_Op<"library_call", [
    Pure, Monograph_LibraryOpInterface]> {
  let summary = "Work on tensors that is left to a library";
  let description = [{
    The callee says what the work is, and what its inputs are.

    ```mlir
    %y = mg.library_call #mg.matmul<sizes = [1, 64, 32, 16], lhs_layout = [0, 0, 16, 1],
                                    rhs_layout = [0, 0, 1, 16], activation = relu> (%x, %w)
        : (tensor<64x16xf32>, tensor<32x16xf32>) -> tensor<64x32xf32>
    ```
  }];
  let arguments = (ins Monograph_CalleeInterface:$callee, Variadic<Monograph_Tensor>:$inputs);
  let results = (outs Variadic<Monograph_Tensor>:$results);
  let assemblyFormat = [{
    $callee ` ` `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

def Monograph_OutsideOp : Monograph_Op<"outside", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<Monograph_LibraryOpInterface>]> {
  let summary = "An op that the host supplies by name";
  let description = [{
    The host gets the dense tensors and the `config`. The op changes the operands
    that `writes` numbers in place, and their new values are its first results.

    An op that is `ordered` has effects of its own, so it is never dropped or
    moved past another. So is a collective, which names its `group` of ranks. If
    it cannot be in a graph it is `on_host`, and the host then drives the
    function. With a `kernel`, it needs nothing of the host.

    ```mlir
    %sum = mg.outside "all_reduce" (%x) {group = "world", writes = array<i64: 0>}
        : (tensor<4xf32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$op_name, Variadic<Monograph_Tensor>:$inputs,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$writes,
                       OptionalAttr<StrAttr>:$config, OptionalAttr<StrAttr>:$group,
                       UnitAttr:$ordered, UnitAttr:$on_host,
                       OptionalAttr<Monograph_PtxKernelAttr>:$kernel);
  let results = (outs Variadic<Monograph_Tensor>:$results);
  let assemblyFormat = [{
    $op_name ` ` `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
  let hasVerifier = 1;
}

#endif // MONOGRAPH_DIALECT_TENSOROPS_TD
