//===- GraphOps.td - The nodes of a graph ------------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_GRAPHOPS_TD
#define MONOGRAPH_DIALECT_GRAPHOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "monograph/Dialect/ControlFlowOps.td"
include "monograph/Dialect/TensorOps.td"

def Monograph_LaunchOp : Monograph_RegionOp<"launch", [
    AttrSizedOperandSegments, NoRegionArguments, Monograph_NodeOpInterface,
    MemoryEffectsOpInterface]> {
  let summary = "A kernel node";
  let description = [{
    The `mg.run` ops in the body run side by side, each on blocks of its own, and
    the signals follow. If there is a guard and it holds 0, nothing runs and
    every signal sends 0.

    ```mlir
    %done = mg.launch guard(%flag : memref<i32>) after(%earlier) {
      mg.run @compare(%x) -> (%p) : (memref<4xf32>) -> memref<i1>
      mg.signal %p equals 1 to %handle : memref<i1>, !mg.handle
    }
    ```
  }];
  let arguments = (ins Arg<Optional<MemRefRankOf<[I32], [0]>>, "", [MemRead]>:$guard,
                       Variadic<Monograph_TokenType>:$after);
  let results = (outs Monograph_TokenType:$token);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`guard` `(` $guard^ `:` type($guard) `)`)? (`after` `(` $after^ `)`)?
    $region attr-dict
  }];
  let hasRegionVerifier = 1;
}

def Monograph_RunOp : Monograph_Op<"run", [
    AttrSizedOperandSegments, HasParent<"LaunchOp">,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Applies a kernel to buffers";
  let description = [{
    Reads the kernel's arguments from the first buffers and writes its results
    to the second. A buffer may have any shape with the right number of elements.
    A scatter's destination and result are one buffer. If the kernel only moves
    a value, `copy` says why.

    ```mlir
    mg.run @square(%x) -> (%y) : (memref<4xf32>) -> memref<4xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       Variadic<Monograph_Buffer>:$inputs,
                       Variadic<Monograph_Buffer>:$outputs,
                       UnitAttr:$can_fault, OptionalAttr<StrAttr>:$copy);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` `->` `(` $outputs `)` attr-dict `:`
    functional-type($inputs, $outputs)
  }];
}

def Monograph_Target : AnyTypeOf<[Monograph_HandleType, MemRefRankOf<[I32], [0]>]>;

def Monograph_SignalOp : Monograph_Op<"signal", [HasParent<"LaunchOp">]> {
  let summary = "Steers a branch";
  let description = [{
    Sets a handle or a guard to whether the source, limited to `last` as an
    unsigned number, `equals` a value. Without that clause it sends the number.

    ```mlir
    mg.signal %selector last 2 equals 0 to %handle : memref<i32>, !mg.handle
    ```
  }];
  let arguments = (ins Arg<Monograph_Buffer, "", [MemRead]>:$source,
                       Arg<Monograph_Target, "", [MemWrite]>:$target,
                       OptionalAttr<I32Attr>:$last, OptionalAttr<I32Attr>:$equals);
  let assemblyFormat = [{
    $source (`last` $last^)? (`equals` $equals^)? `to` $target attr-dict `:`
    type($source) `,` type($target)
  }];
}

def Monograph_LoopSignalOp : Monograph_Op<"loop_signal", [HasParent<"LaunchOp">]> {
  let summary = "Steers a loop";
  let description = [{
    Sets a handle or a guard to whether another trip runs: the source is true,
    nothing has faulted, the call is not cancelled and the trips are within the
    limit, or `bounded`. It counts them, from zero if it is the `first`.

    ```mlir
    mg.loop_signal first %p count %trips to %handle : memref<i1>, memref<i64>, !mg.handle
    ```
  }];
  let arguments = (ins Arg<Monograph_Buffer, "", [MemRead]>:$source,
                       Arg<MemRefRankOf<[I64], [0]>, "", [MemRead, MemWrite]>:$counter,
                       Arg<Monograph_Target, "", [MemWrite]>:$target,
                       UnitAttr:$first, UnitAttr:$bounded);
  let assemblyFormat = [{
    (`first` $first^)? (`bounded` $bounded^)? $source `count` $counter `to` $target
    attr-dict `:` type($source) `,` type($counter) `,` type($target)
  }];
}

def Monograph_CallNodeOp : Monograph_Op<"call_node", [
    AttrSizedOperandSegments, Monograph_NodeOpInterface, Monograph_CallNodeInterface]> {
  let summary = "A node of library work";
  let description = [{
    The callee says what the work is. The workspace is scratch memory, planned
    like any buffer.

    ```mlir
    %done = mg.call_node #mg.matmul<sizes = [1, 64, 32, 16], lhs_layout = [0, 0, 16, 1],
                                    rhs_layout = [0, 0, 1, 16]> (%x, %w) -> (%y)
        : (memref<64x16xf32>, memref<32x16xf32>) -> memref<64x32xf32>
    ```
  }];
  let arguments = (ins Monograph_CalleeInterface:$callee,
                       Arg<Variadic<Monograph_Buffer>, "", [MemRead]>:$inputs,
                       Arg<Variadic<Monograph_Buffer>, "", [MemWrite]>:$outputs,
                       Arg<Optional<Monograph_Buffer>, "", [MemWrite]>:$workspace,
                       Variadic<Monograph_TokenType>:$after);
  let results = (outs Monograph_TokenType:$token);
  let assemblyFormat = [{
    $callee ` ` `(` $inputs `)` `->` `(` $outputs `)`
    (`workspace` `(` $workspace^ `:` type($workspace) `)`)?
    (`after` `(` $after^ `)`)? attr-dict `:` functional-type($inputs, $outputs)
  }];
  let extraClassDeclaration = [{
    llvm::SmallVector<mlir::Value> getInputBuffers() { return getInputs(); }
    llvm::SmallVector<mlir::Value> getOutputBuffers() { return getOutputs(); }
  }];
  let hasVerifier = 1;
}

def Monograph_GemmNodeOp : Monograph_Op<"gemm_node", [
    AttrSizedOperandSegments, Monograph_NodeOpInterface, Monograph_CallNodeInterface]> {
  let summary = "Another spelling of `mg.call_node` with `#mg.matmul`";
  let description = [{
    Every pass takes it, and none makes it.

    ```mlir
    %done = mg.gemm_node [1, 64, 32, 16] %x [0, 0, 16, 1], %w [0, 0, 1, 16] -> %y
        : memref<64x16xf32>, memref<32x16xf32>, memref<64x32xf32>
    ```
  }];
  let arguments = !con((ins
      Arg<Monograph_Buffer, "", [MemRead]>:$lhs,
      Arg<Monograph_Buffer, "", [MemRead]>:$rhs,
      Arg<Monograph_Buffer, "", [MemWrite]>:$output,
      Arg<Optional<Monograph_Buffer>, "", [MemRead]>:$bias,
      Arg<Optional<Monograph_Buffer>, "", [MemWrite]>:$workspace,
      Variadic<Monograph_TokenType>:$after), Monograph_GemmLayouts);
  let results = (outs Monograph_TokenType:$token);
  let assemblyFormat = [{
    $sizes $lhs $lhs_layout `,` $rhs $rhs_layout `->` $output
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`workspace` `(` $workspace^ `:` type($workspace) `)`)?
    (`after` `(` $after^ `)`)? attr-dict `:` type($lhs) `,` type($rhs) `,`
    type($output)
  }];
  let extraClassDeclaration = [{
    Callee getCallee();
    llvm::SmallVector<mlir::Value> getInputBuffers();
    llvm::SmallVector<mlir::Value> getOutputBuffers() { return {getOutput()}; }
  }];
  let hasVerifier = 1;
}

def Monograph_HandleOp : Monograph_Op<"handle"> {
  let summary = "Declares the handle of one conditional node";
  let description = [{
    A signal sets it before each time that the node reads it.

    ```mlir
    %handle = mg.handle
    ```
  }];
  let results = (outs Res<Monograph_HandleType, "", [MemAlloc]>:$handle);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

class Monograph_ConditionalNodeOp<string mnemonic, string bodies>
    : Monograph_RegionOp<mnemonic, [NoRegionArguments, Monograph_NodeOpInterface,
                                    MemoryEffectsOpInterface]> {
  let arguments = (ins Arg<Monograph_HandleType, "", [MemRead]>:$handle,
                       Variadic<Monograph_TokenType>:$after);
  let results = (outs Monograph_TokenType:$token);
  let assemblyFormat = "$handle (`after` `(` $after^ `)`)? " # bodies # " attr-dict";
}

def Monograph_IfNodeOp : Monograph_ConditionalNodeOp<"if_node", "$region"> {
  let summary = "An IF node";
  let description = [{
    Runs its body if the handle is not 0. It needs CUDA 12.4.

    ```mlir
    %done = mg.if_node %handle after(%signalled) { ... }
    ```
  }];
  let regions = (region SizedRegion<1>:$region);
}

def Monograph_IfElseNodeOp
    : Monograph_ConditionalNodeOp<"if_else_node", "$thenArm `else` $elseArm"> {
  let summary = "An IF node with two bodies";
  let description = [{
    Runs the first body if the handle is not 0, and else the second. It needs
    CUDA 12.8.

    ```mlir
    %done = mg.if_else_node %handle after(%signalled) { ... } else { ... }
    ```
  }];
  let regions = (region SizedRegion<1>:$thenArm, SizedRegion<1>:$elseArm);
}

def Monograph_SwitchNodeOp : Monograph_ConditionalNodeOp<"switch_node", "$arms"> {
  let summary = "A SWITCH node";
  let description = [{
    Runs the body that the handle numbers, if there is one. It needs CUDA 12.8.

    ```mlir
    %done = mg.switch_node %handle after(%signalled) { ... }, { ... }
    ```
  }];
  let regions = (region VariadicRegion<SizedRegion<1>>:$arms);
}

def Monograph_WhileNodeOp : Monograph_ConditionalNodeOp<"while_node", "$region"> {
  let summary = "A WHILE node";
  let description = [{
    Runs its body for as long as the handle is not 0. It needs CUDA 12.4.

    ```mlir
    %done = mg.while_node %handle after(%signalled) { ... }
    ```
  }];
  let regions = (region SizedRegion<1>:$region);
}

def Monograph_Scope : Monograph_Enum<"Scope", "the blocks that run a resident node", [
  I32EnumAttrCase<"Block", 0, "block">,
  I32EnumAttrCase<"Cluster", 1, "cluster">,
  I32EnumAttrCase<"Grid", 2, "grid">]>;

def Monograph_ResidentOp : Monograph_RegionOp<"resident", [
    NoRegionArguments, Monograph_NodeOpInterface]> {
  let summary = "A kernel node that runs a whole graph";
  let description = [{
    The nodes in the body run in order, and a block's threads meet after each.
    Handles and trip counts are in registers, so they must be declared in the
    body. It holds no library call and no guard. `mg-schedule` sets the
    `threads`, which all its kernels have, and how many bytes of what the node
    only reads each thread `keeps` in registers throughout.

    It is one block, unless it names a `cluster` or a `grid` of `blocks` that all
    run at once. Each follows the control flow for itself, and they meet only at
    `mg.exchanges` and by mail. The blocks of a run are dealt out to the node's in
    turn. A run of one block whose results are all held whole is repeated by each.

    ```mlir
    %done = mg.resident cluster blocks 8 threads 64 after(%earlier) {
      mg.hold %carry at 16 slice 64 : memref<512xf32>
      ...
      %loop = mg.while_node %handle after(%signalled) { ... }
    }
    ```
  }];
  let arguments = (ins DefaultValuedAttr<Monograph_Scope, "Scope::Block">:$scope,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$blocks,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$threads,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">:$keeps,
                       Variadic<Monograph_TokenType>:$after);
  let results = (outs Monograph_TokenType:$token);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    ($scope^ `blocks` $blocks)? (`threads` $threads^)? (`keeps` $keeps^)?
    (`after` `(` $after^ `)`)? $region attr-dict
  }];
  let extraClassDeclaration = [{
    /// Returns true if `value` is declared in the body.
    bool owns(mlir::Value value) {
      return getRegion().isAncestor(value.getParentRegion());
    }
  }];
  let hasRegionVerifier = 1;
}

def Monograph_HoldOp : Monograph_Op<"hold"> {
  let summary = "Keeps a buffer in shared memory throughout a resident node";
  let description = [{
    Each block has all of it, or with `slice` only its own run of that many
    elements and a `halo` on either side. A buffer from outside the node is
    copied there when the node starts, and if the node writes it, back when it
    ends.

    With `mail`, each block writes its own slice, and after each launch that does
    so it is sent the halo, or without one all the other slices. That is the
    offset of the mailbox: in shared memory for a cluster, and for a grid in the
    memory that follows the status.

    ```mlir
    mg.hold %carry at 256 slice 64 halo 4 mail 0 : memref<512xf32>
    ```
  }];
  let arguments = (ins Monograph_Buffer:$buffer,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$offset,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$slice,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$halo,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$mail);
  let assemblyFormat = [{
    $buffer `at` $offset (`slice` $slice^)? (`halo` $halo^)? (`mail` $mail^)?
    attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

#endif // MONOGRAPH_DIALECT_GRAPHOPS_TD
