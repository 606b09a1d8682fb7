//===- Attributes.td - Targets, callees and schedules ------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_ATTRIBUTES_TD
#define MONOGRAPH_DIALECT_ATTRIBUTES_TD

include "monograph/Dialect/Base.td"

class Monograph_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<Monograph_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

class Monograph_Number<int default> : DefaultValuedParameter<"int64_t", !cast<string>(default)>;
defvar Monograph_Flag = DefaultValuedParameter<"bool", "false">;

def Monograph_TargetAttr : Monograph_Attr<"Target", "target"> {
  let summary = "The device that a module is compiled for";
  let description = [{
    `mg.target` on the module. `shared_bytes` is the most that a block may have,
    and `cluster_blocks` the most blocks in a cluster. With `cudnn = false`, no
    work goes to cuDNN. Up to the planned level a target only guides choices, so
    such IR can still be compiled for another.

    ```text
    #mg.target<architecture = "sm_90", multiprocessors = 132, shared_bytes = 232448, cluster_blocks = 8>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$architecture, "int64_t":$multiprocessors,
                        "int64_t":$shared_bytes, Monograph_Number<1>:$cluster_blocks,
                        DefaultValuedParameter<"bool", "true">:$cudnn);
  let genVerifyDecl = 1;
}

def Monograph_ProductLowering : Monograph_Enum<"ProductLowering", "how a product runs", [
  I32EnumAttrCase<"Reduction", 0, "reduction">,
  I32EnumAttrCase<"Tiles", 1, "tiles">,
  I32EnumAttrCase<"Library", 2, "library">]>;

def Monograph_ProductAttr : Monograph_Attr<"Product", "product"> {
  let summary = "How a matrix product runs, and why";
  let description = [{
    `mg.product` on a reduction or a library call. It is chosen once, and later
    passes keep to it. On a reduction it may be written by hand.

    ```text
    #mg.product<lowering = tiles, reason = "it has few rows on one side">
    ```
  }];
  let parameters = (ins EnumParameter<Monograph_ProductLowering>:$lowering,
                        StringRefParameter<"", "\"\"">:$reason);
}

def Monograph_SizeOperation : Monograph_Enum<"SizeOperation", "a step of a size", [
  I32EnumAttrCase<"Extent", 0, "extent">,
  I32EnumAttrCase<"Add", 1, "add">,
  I32EnumAttrCase<"Mul", 2, "mul">,
  I32EnumAttrCase<"FloorDiv", 3, "floordiv">,
  I32EnumAttrCase<"Min", 4, "min">,
  I32EnumAttrCase<"Max", 5, "max">]>;

def Monograph_SizeAttr : Monograph_Attr<"Size", "size"> {
  let summary = "A number that the host works out from the shapes of a call";
  let description = [{
    Its operands are integers or other sizes. Those of `extent` number an
    argument and one of its dimensions.

    ```text
    #mg.size<mul, #mg.size<extent, 0, 1>, 2>
    ```
  }];
  let parameters = (ins EnumParameter<Monograph_SizeOperation>:$operation,
                        "::mlir::Attribute":$lhs, "::mlir::Attribute":$rhs);
  let assemblyFormat = [{
    `<` $operation `,` custom<SizeOperand>($lhs) `,` custom<SizeOperand>($rhs) `>`
  }];
  let extraClassDeclaration = [{
    /// Returns true for an integer or a size.
    static bool isOperand(mlir::Attribute attribute);
  }];
  let genVerifyDecl = 1;
}

def Monograph_BoundedAttr : Monograph_Attr<"Bounded", "bounded"> {
  let summary = "What callers see of a tensor whose shape varies";
  let description = [{
    `mg.bounded` on an argument that has room for the `bounds`, and holds the
    elements densely from its start. An extent is an integer, a size, or `unit`
    if it depends on data. With `result`, callers see it as that result.

    ```text
    #mg.bounded<bounds = [32, 8], extents = [#mg.size<extent, 0, 0>, 8], result = 0>
    ```
  }];
  let parameters = (ins "::mlir::DenseI64ArrayAttr":$bounds, "::mlir::ArrayAttr":$extents,
                        Monograph_Number<-1>:$result);
  let genVerifyDecl = 1;
}

def Monograph_RequirementAttr : Monograph_Attr<"Requirement", "requirement"> {
  let summary = "What the shapes of a call must satisfy";
  let description = [{
    The call is refused with the message if the size `holds` is 0. The size
    `value` takes the place of each `{}`.

    ```text
    #mg.requirement<holds = #mg.size<extent, 0, 0>, value = 0, message = "it is empty", location = loc(unknown)>
    ```
  }];
  let parameters = (ins "::mlir::Attribute":$holds, "::mlir::Attribute":$value,
                        StringRefParameter<>:$message, "::mlir::LocationAttr":$location);
  let genVerifyDecl = 1;
}

def Monograph_GridAttr : Monograph_Attr<"Grid", "grid"> {
  let summary = "How a kernel's rows go to blocks";
  let description = [{
    `mg.grid` on a kernel. A block takes a run of `rows_per_block` rows, or a
    tile of a product's result. Each thread may start loads of up to
    `hoisted_bytes` ahead of their use. With `blocks_per_multiprocessor`, threads
    get no more registers than let so many blocks run side by side.
    `mg-schedule` chooses what is left out.

    ```text
    #mg.grid<blocks = 128, threads = 256, rows_per_block = 8, hoisted_bytes = 224>
    ```
  }];
  let parameters = (ins Monograph_Number<0>:$blocks, Monograph_Number<0>:$threads,
                        Monograph_Number<0>:$rows_per_block,
                        Monograph_Number<0>:$tile_height, Monograph_Number<0>:$tile_width,
                        Monograph_Number<-1>:$hoisted_bytes,
                        Monograph_Number<0>:$blocks_per_multiprocessor,
                        StringRefParameter<"", "\"\"">:$reason);
  let genVerifyDecl = 1;
}

def Monograph_TilingAttr : Monograph_Attr<"Tiling", "tiling"> {
  let summary = "How a block's threads cover a stage";
  let description = [{
    `mg.tiling` on a stage of a kernel. A thread evaluates `lanes` neighbouring
    points together, and a `team` of threads shares each output of a reduction.
    Lanes and teams go along the reduced values if it is `row_wise`, and else
    along the outputs. The block takes its outputs in passes, and their values
    in steps, and each loop is unrolled as given. In a map, each team takes a run
    of outputs of its own. A product in tiles that `streams` reads its second
    factor without keeping it in the caches.

    ```text
    #mg.tiling<lanes = 8, row_wise = true, team = 32, unrolled_steps = 4>
    ```
  }];
  let parameters = (ins "int64_t":$lanes, Monograph_Flag:$row_wise,
                        Monograph_Number<1>:$team, Monograph_Number<1>:$unrolled_passes,
                        Monograph_Number<1>:$unrolled_steps, Monograph_Flag:$streams);
  let genVerifyDecl = 1;
}

def Monograph_PlacesAttr : Monograph_Attr<"Places", "places"> {
  let summary = "Where a stage's values lie in shared memory";
  let description = [{
    `mg.places` on a stage of a kernel. Each result has an offset, or -1 if it
    stays in a register or no later stage reads it. The warps of a reduction
    meet at the offset `scratch`.

    ```text
    #mg.places<results = [0], scratch = 512>
    ```
  }];
  let parameters = (ins "::mlir::DenseI64ArrayAttr":$results,
                        Monograph_Number<-1>:$scratch);
}

def Monograph_BarriersAttr : Monograph_Attr<"Barriers", "barriers"> {
  let summary = "Where a block's threads wait for each other";
  let description = [{
    `mg.barriers` on a stage of a kernel: at its `start`, before it writes its
    `scratch` memory, and before the `store` of a block's only output. A stage
    with scratch memory also always waits between writing and reading that.

    ```text
    #mg.barriers<start = true>
    ```
  }];
  let parameters = (ins Monograph_Flag:$start, Monograph_Flag:$scratch,
                        Monograph_Flag:$store);
}

def Monograph_ExchangesAttr : Monograph_Attr<"Exchanges", "exchanges"> {
  let summary = "Where the blocks of a resident node wait for each other";
  let description = [{
    `mg.exchanges` on a launch in such a node: at its `start`, between its runs
    and its `signals`, and in the `mail` that it sends to all, if it has any. Each
    block then sees all that the others have written.

    ```text
    #mg.exchanges<start = true>
    ```
  }];
  let parameters = (ins Monograph_Flag:$start, Monograph_Flag:$signals, Monograph_Flag:$mail);
}

#endif // MONOGRAPH_DIALECT_ATTRIBUTES_TD
