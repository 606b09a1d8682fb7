//===- StageOps.td - Stages and kernels --------------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_STAGEOPS_TD
#define MONOGRAPH_DIALECT_STAGEOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "monograph/Dialect/ControlFlowOps.td"

class Monograph_StageOp<string mnemonic, list<Trait> traits = []>
    : Monograph_RegionOp<mnemonic, traits # [
        NoRegionArguments,
        DeclareOpInterfaceMethods<Monograph_StageOpInterface>]> {
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

def Monograph_MapOp : Monograph_StageOp<"map"> {
  let summary = "Computes each element of some tensors";
  let description = [{
    The body yields one element of each result. The results have the shape of
    the domain. A map without results is run for the checks in it.

    ```mlir
    %transposed = mg.map [3, 2] -> tensor<3x2xf32> {
      %v = mg.load %x affine_map<(i, j) -> (j, i)> : tensor<2x3xf32>
      mg.yield %v : f32
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$shape, Variadic<Index>:$sizes);
  let results = (outs Variadic<Monograph_VaryingTensor>:$results);
  let builders = [OpBuilder<(ins "::mlir::TypeRange":$types, "::llvm::ArrayRef<int64_t>":$shape), [{
    build($_builder, $_state, types, shape, mlir::ValueRange());
  }]>];
  let assemblyFormat = [{
    custom<DynamicIndexList>($sizes, $shape) (`->` type($results)^)? $region attr-dict
  }];
}

def Monograph_ReduceOp : Monograph_StageOp<"reduce"> {
  let summary = "Combines many values into each element of a tensor";
  let description = [{
    The domain is the result's shape followed by the reduced extents. Values are
    combined in no set order. `max` and `min` are signed and propagate NaN. The
    result's `?` extents come first, as in `mg.reduce add (%rows) [%columns]`.

    ```mlir
    %sums = mg.reduce add [3] -> tensor<2xf32> {
      %v = mg.load %x affine_map<(i, k) -> (i, k)> : tensor<2x3xf32>
      mg.yield %v : f32
    }
    ```
  }];
  let arguments = (ins Monograph_Combiner:$combiner, DenseI64ArrayAttr:$extents,
                       Variadic<Index>:$sizes);
  let results = (outs Monograph_VaryingTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "Combiner":$combiner,
                                 "::llvm::ArrayRef<int64_t>":$extents), [{
    build($_builder, $_state, type, combiner, extents, mlir::ValueRange());
  }]>];
  let assemblyFormat = [{
    $combiner custom<ReducedExtents>($sizes, $extents) `->` type($result) $region attr-dict
  }];
}

def Monograph_ScatterOp : Monograph_StageOp<"scatter", [
    AllTypesMatch<["destination", "result"]>]> {
  let summary = "Replaces some elements of a tensor";
  let description = [{
    The body yields a value and then its place in the destination, where it
    replaces the element or, with `accumulate`, is added to it. With `accumulate
    by max`, `min`, `umax` or `umin`, the element keeps the extreme one instead.
    A place out of range is skipped. If places repeat, any one of the
    replacements wins.

    ```mlir
    %r = mg.scatter [4] into %cache : tensor<8x4xf32> {
      %v = mg.load %row affine_map<(j) -> (j)> : tensor<4xf32>
      %i = mg.load %position affine_map<(j) -> ()> : tensor<index>
      %j = mg.index affine_map<(j) -> (j)>
      mg.yield %v, %i, %j : f32, index, index
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$shape, Monograph_VaryingTensor:$destination,
                       UnitAttr:$accumulate, Variadic<Index>:$sizes,
                       OptionalAttr<Monograph_Combiner>:$combiner);
  let results = (outs Monograph_VaryingTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::llvm::ArrayRef<int64_t>":$shape,
                                 "::mlir::Value":$destination,
                                 CArg<"bool", "false">:$accumulate), [{
    build($_builder, $_state, type, shape, destination, accumulate, mlir::ValueRange(),
          /*combiner=*/nullptr);
  }]>];
  let assemblyFormat = [{
    (`accumulate` $accumulate^)? (`by` $combiner^)? custom<DynamicIndexList>($sizes, $shape)
    `into` $destination `:` type($result)
    $region attr-dict
  }];
}

def Monograph_LoadOp : Monograph_Op<"load", [
    Pure, TypesMatchWith<"the result is an element", "tensor", "result",
                         "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "Reads an element in a stage";
  let description = [{
    The map's dimensions are the stage's indices, and its symbols are the op's
    index operands. A place out of range gives some value and does no harm, so
    use `mg.check` where it would be an error.

    ```mlir
    %v = mg.load %table affine_map<(j)[row] -> (row, j)>[%i] : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Monograph_VaryingTensor:$tensor, AffineMapAttr:$map,
                       Variadic<Index>:$symbols);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $tensor custom<IndexMap>($map) (`[` $symbols^ `]`)? attr-dict `:`
    type($tensor)
  }];
  let hasVerifier = 1;
}

def Monograph_IndexOp : Monograph_Op<"index", [Pure]> {
  let summary = "Computes an index in a stage";
  let description = [{
    Evaluates a map with one result, whose inputs are those of `mg.load`.

    ```mlir
    %diagonal = mg.index affine_map<(i, j) -> (i - j)>
    ```
  }];
  let arguments = (ins AffineMapAttr:$map, Variadic<Index>:$symbols);
  let results = (outs Index:$result);
  let assemblyFormat = "custom<IndexMap>($map) (`[` $symbols^ `]`)? attr-dict";
  let hasVerifier = 1;
}

def Monograph_KernelOp : Monograph_Op<"kernel", [
    IsolatedFromAbove, Symbol, SingleBlockImplicitTerminator<"YieldOp">,
    HasParent<"::mlir::ModuleOp">]> {
  let summary = "Stages that run in one launch";
  let description = [{
    Each stage's results are cut into `rows` equal runs, and a block of threads
    computes the same runs of every stage, so a stage reads only its own row of
    the earlier ones. A stage that `replicated` lists is instead computed whole
    by every block, and may be read anywhere.

    ```mlir
    mg.kernel @fill rows 4 replicated [] {
      %zeros = mg.map [4] -> tensor<4xf32> { ... }
      mg.yield %zeros : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       ConfinedAttr<I64Attr, [IntPositive]>:$rows,
                       DenseBoolArrayAttr:$replicated);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name `rows` $rows `replicated` $replicated $region attr-dict
  }];
  let extraClassDeclaration = [{
    mlir::Block::BlockArgListType getArguments() {
      return getBody()->getArguments();
    }
    mlir::OperandRange getYieldedValues() {
      return getBody()->back().getOperands();
    }
    /// Returns true if the kernel can record a fault.
    bool canFault();
  }];
  let hasRegionVerifier = 1;
}

def Monograph_DispatchOp : Monograph_Op<"dispatch", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Applies a kernel to tensors";
  let description = [{
    `pools` names the pool of each result, with `unit` for the default.

    ```mlir
    %y = mg.dispatch @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Variadic<Monograph_Tensor>:$inputs,
                       UnitAttr:$can_fault, OptionalAttr<ArrayAttr>:$pools);
  let results = (outs Variadic<Monograph_Tensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
}

#endif // MONOGRAPH_DIALECT_STAGEOPS_TD
