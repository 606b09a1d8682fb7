//===- MemoryOps.td - Pools and buffers --------------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_MEMORYOPS_TD
#define MONOGRAPH_DIALECT_MEMORYOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "monograph/Dialect/Base.td"

def Monograph_MemPoolOp : Monograph_Op<"mempool", [
    Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Declares a memory pool";
  let description = [{
    A pool has an arena of its own. It may be tied to a device, and compilation
    fails if its arena is over the budget, in bytes. Memory that names no pool
    is in `@default`, which may be declared to give it a budget.

    ```mlir
    mg.mempool @kv device 0 budget 1048576
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$device,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$budget);
  let assemblyFormat = [{
    $sym_name oilist(`device` $device | `budget` $budget) attr-dict
  }];
  let extraClassDeclaration = [{
    static constexpr llvm::StringLiteral defaultName = "default";
  }];
}

class Monograph_PoolMarkerOp<string mnemonic> : Monograph_Op<mnemonic, [
    MemoryEffects<[MemRead, MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$pool, OptionalAttr<I64Attr>:$device);
  let assemblyFormat = "$pool (`device` $device^)? attr-dict";
}

def Monograph_MemPoolBeginOp : Monograph_PoolMarkerOp<"mempool.begin"> {
  let summary = "Starts a region that allocates from a pool";
  let description = [{
    Tensors made before the matching `mg.mempool.end`, which is in the same
    block, take their memory from the pool, and may outlive the region. The
    innermost region wins. A device, if given, must be the pool's.

    ```mlir
    mg.mempool.begin @kv
    ```
  }];
}

def Monograph_MemPoolEndOp : Monograph_PoolMarkerOp<"mempool.end"> {
  let summary = "Ends a region that allocates from a pool";
  let description = [{
    Closes the innermost open region, which must be of the same pool.

    ```mlir
    mg.mempool.end @kv
    ```
  }];
}

def Monograph_AllocOp : Monograph_Op<"alloc"> {
  let summary = "Starts the lifetime of a buffer in an arena";
  let description = [{
    Nothing happens at run time: `mg-plan-memory` gives the buffer an offset in
    its pool's arena. It holds nothing until it is written, also on each trip of
    a loop that the op is in.

    ```mlir
    %b = mg.alloc in @kv at 256 : memref<64xf32>
    ```
  }];
  let arguments = (ins OptionalAttr<FlatSymbolRefAttr>:$pool,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$offset);
  let results = (outs Res<Monograph_Buffer, "", [MemAlloc]>:$buffer);
  let assemblyFormat = [{
    (`in` $pool^)? (`at` $offset^)? attr-dict `:` type($buffer)
  }];
  let extraClassDeclaration = [{
    llvm::StringRef getPoolName() {
      return getPool().value_or("default");
    }
  }];
}

def Monograph_DeallocOp : Monograph_Op<"dealloc"> {
  let summary = "Ends the lifetime of a buffer";
  let description = [{
    It is in the block of the buffer's `mg.alloc`, and no use may follow it.

    ```mlir
    mg.dealloc %b : memref<64xf32>
    ```
  }];
  let arguments = (ins Arg<Monograph_Buffer, "", [MemFree]>:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Monograph_GlobalBufferOp : Monograph_Op<"global_buffer", [
    Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The memory of a weight or of state";
  let description = [{
    Names the buffer of an `ml_program.global`, which is `constant` unless the
    global is mutable.

    ```mlir
    %w = mg.global_buffer constant @weight : memref<64xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$global, UnitAttr:$constant);
  let results = (outs Monograph_Buffer:$buffer);
  let assemblyFormat = [{
    (`constant` $constant^)? $global attr-dict `:` type($buffer)
  }];
}

#endif // MONOGRAPH_DIALECT_MEMORYOPS_TD
