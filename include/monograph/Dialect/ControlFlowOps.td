//===- ControlFlowOps.td - Branches and loops --------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_CONTROLFLOWOPS_TD
#define MONOGRAPH_DIALECT_CONTROLFLOWOPS_TD

include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/LoopLikeInterface.td"
include "monograph/Dialect/Base.td"

def Monograph_YieldOp : Monograph_Op<"yield", [
    Pure, Terminator, DeclareOpInterfaceMethods<RegionBranchTerminatorOpInterface>]> {
  let summary = "Ends a region";
  let description = [{
    Hands values to the enclosing op, which says what they mean.
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ build($_builder, $_state, mlir::ValueRange()); }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

class Monograph_RegionOp<string mnemonic, list<Trait> traits = []>
    : Monograph_Op<mnemonic, traits # [
        RecursiveMemoryEffects, SingleBlockImplicitTerminator<"YieldOp">]>;

class Monograph_BranchOp<string mnemonic> : Monograph_RegionOp<mnemonic, [
    NoRegionArguments,
    DeclareOpInterfaceMethods<RegionBranchOpInterface, ["getEntrySuccessorRegions"]>]>;

def Monograph_CondOp : Monograph_BranchOp<"cond"> {
  let summary = "A two-way branch";
  let description = [{
    Runs the first arm if the predicate is true and else the second, and gives
    what that arm yields. The predicate is an `i1`, or a tensor or buffer that
    holds one. The arm that is not taken has no effect. The second arm may be
    left out if there are no results.

    ```mlir
    %r = mg.cond %p : i1 -> tensor<4xf32> {
      mg.yield %x : tensor<4xf32>
    } else {
      mg.yield %y : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins AnyType:$predicate);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$thenArm, MaxSizedRegion<1>:$elseArm);
  let assemblyFormat = [{
    $predicate `:` type($predicate) (`->` type($results)^)? $thenArm
    (`else` $elseArm^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Monograph_SwitchOp : Monograph_BranchOp<"switch"> {
  let summary = "A branch with any number of arms";
  let description = [{
    Runs the arm that the selector numbers, or the last if there is no such arm.
    The selector is an `i32`, or a tensor or buffer that holds one.

    ```mlir
    %r = mg.switch %k : i32 -> tensor<4xf32> {
      mg.yield %x : tensor<4xf32>
    }, {
      mg.yield %y : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins AnyType:$selector);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region VariadicRegion<SizedRegion<1>>:$arms);
  let assemblyFormat = [{
    $selector `:` type($selector) (`->` type($results)^)? $arms attr-dict
  }];
  let hasVerifier = 1;
}

def Monograph_WhileOp : Monograph_Op<"while", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>, RecursiveMemoryEffects,
    DeclareOpInterfaceMethods<RegionBranchOpInterface, ["getEntrySuccessorOperands"]>,
    DeclareOpInterfaceMethods<LoopLikeOpInterface, [
        "getRegionIterArgs", "getYieldedValuesMutable", "getLoopResults"]>,
    SingleBlock, RangedTypesMatchWith<"results have the types of the carries",
                                      "inits", "results", "$_self">]> {
  let summary = "A loop";
  let description = [{
    Runs the body if the predicate is true. The body takes the carries, and
    yields whether to go on and then the next carries. The results are the last
    carries. A loop also ends after a fault, and faults when it is cancelled or
    passes the caller's trip limit. That limit spares a loop that is `bounded`,
    as those are that the compiler itself makes.

    ```mlir
    %r = mg.while %p : tensor<i1> carry(%x : tensor<4xf32>) {
    ^bb0(%a: tensor<4xf32>):
      mg.yield %more, %next : tensor<i1>, tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins AnyType:$predicate, Variadic<AnyType>:$inits, UnitAttr:$bounded);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`bounded` $bounded^)? $predicate `:` type($predicate)
    (`carry` `(` $inits^ `:` type($inits) `)`)? $region attr-dict
  }];
  let extraClassDeclaration = [{
    mlir::Value getNextPredicate() { return getBody()->back().getOperand(0); }
    mlir::OperandRange getNextCarries() {
      return getBody()->back().getOperands().drop_front();
    }
  }];
  let hasVerifier = 1;
}

def Monograph_CheckOp : Monograph_Op<"check", [
    MemoryEffects<[MemWrite<Monograph_FaultResource>]>]> {
  let summary = "Records a fault unless a condition holds";
  let description = [{
    The caller gets the first fault as an error, with the op's location and with
    the value in place of each `{}` in the message. Nothing traps: the program
    runs on, but its loops end.

    ```mlir
    mg.check %ok, "token {} is not in the vocabulary", %token
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message, Optional<I64>:$value);
  let assemblyFormat = "$condition `,` $message (`,` $value^)? attr-dict";
}

#endif // MONOGRAPH_DIALECT_CONTROLFLOWOPS_TD
