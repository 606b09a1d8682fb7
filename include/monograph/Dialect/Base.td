//===- Base.td - The mg dialect and its types --------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_BASE_TD
#define MONOGRAPH_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Monograph_Dialect : Dialect {
  let name = "mg";
  let cppNamespace = "::monograph";
  let summary = "Tensor programs on their way to one CUDA graph";
  let description = [{
    The dialect covers every level of the compiler: control flow, memory pools
    and high-level ops on tensors; stages, which say how to compute one element;
    kernels, which group stages; and the nodes and buffers of the graph.

    It defines these attributes on ops, beside those that are named after their kinds below:

    | Attribute | On | Meaning |
    |---|---|---|
    | `mg.pool` | An op, or a result's buffer | The pool that its memory comes from |
    | `mg.name` | A function's argument | Its name in messages |
    | `mg.bounds` | A function's argument with `?` extents | The most that each extent may be, as in `[32, 512]` |
    | `mg.sizes` | An argument that callers do not see | The `#mg.size`s that the runtime puts in it |
    | `mg.measured` | The same | It gets the extents of results that depend on data, in order |
    | `mg.requirements` | A function | The `#mg.requirement`s that the runtime checks before a call |
    | `mg.unsigned` | An integer argument or result | Callers see it as unsigned |
    | `mg.overwrites` | A function's result | It is not returned, but written over the argument of this number |
    | `mg.metadata` | The module | A string that the artifact keeps for the front end |
    | `mg.aliases` | An `ml_program.global` | Other names that it may be set by, as a tied weight has |
    | `mg.deterministic` | The module | Results must be the same from run to run |
    | `mg.unordered` | The module | The place of a scatter whose updates may meet in no set order |
    | `mg.early` | An `mg.run` | The inputs that it may read before its producers have ended |
    | `mg.prefetch` | The same | What it has no registers for of those, it brings into the cache |
    | `mg.generator` | An `ml_program.global` | It is the device's random state |
    | `mg.result`, `mg.mutated` | A buffer argument | It receives a result, or is an input that is written |
    | `mg.arenas` | A planned function | The size and lower bound of each pool's arena |
    | `mg.decisions` | A function | How each branch and loop was lowered, and why |
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let discardableAttrs = (ins
    "::mlir::StringAttr":$metadata,
    "::mlir::ArrayAttr":$aliases,
    "::mlir::UnitAttr":$generator,
    "::mlir::UnitAttr":$deterministic,
    "::mlir::LocationAttr":$unordered,
    "::mlir::DenseI32ArrayAttr":$early,
    "::mlir::UnitAttr":$prefetch,
    "::mlir::DictionaryAttr":$arenas,
    "::mlir::ArrayAttr":$requirements,
    "::mlir::ArrayAttr":$decisions);
  let extraClassDeclaration = [{
    static constexpr llvm::StringLiteral poolAttrName = "mg.pool";
    static constexpr llvm::StringLiteral nameAttrName = "mg.name";
    static constexpr llvm::StringLiteral boundsAttrName = "mg.bounds";
    static constexpr llvm::StringLiteral sizesAttrName = "mg.sizes";
    static constexpr llvm::StringLiteral measuredAttrName = "mg.measured";
    static constexpr llvm::StringLiteral unsignedAttrName = "mg.unsigned";
    static constexpr llvm::StringLiteral overwritesAttrName = "mg.overwrites";
    static constexpr llvm::StringLiteral resultAttrName = "mg.result";
    static constexpr llvm::StringLiteral mutatedAttrName = "mg.mutated";
  }];
}

class Monograph_Op<string mnemonic, list<Trait> traits = []>
    : Op<Monograph_Dialect, mnemonic, traits>;

def Monograph_TokenType : TypeDef<Monograph_Dialect, "Token"> {
  let mnemonic = "token";
  let summary = "the end of a graph node";
}

def Monograph_HandleType : TypeDef<Monograph_Dialect, "Handle"> {
  let mnemonic = "handle";
  let summary = "the 32-bit value that steers a conditional node";
}

def Monograph_Tensor : StaticShapeTensorOf<[AnyType]>;
def Monograph_VaryingTensor : RankedTensorOf<[AnyType]>;
def Monograph_Buffer : StaticShapeMemRefOf<[AnyType]>;

def Monograph_FaultResource : Resource<"::monograph::FaultResource">;

class Monograph_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::monograph";
}

def Monograph_Combiner : Monograph_Enum<"Combiner", "an associative op", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Mul", 1, "mul">,
  I32EnumAttrCase<"Max", 2, "max">,
  I32EnumAttrCase<"Min", 3, "min">,
  I32EnumAttrCase<"UMax", 4, "umax">,
  I32EnumAttrCase<"UMin", 5, "umin">,
  I32EnumAttrCase<"MaxNum", 6, "maxnum">,
  I32EnumAttrCase<"MinNum", 7, "minnum">,
  I32EnumAttrCase<"And", 8, "and">,
  I32EnumAttrCase<"Or", 9, "or">,
  I32EnumAttrCase<"Xor", 10, "xor">]>;

def Monograph_Distribution : Monograph_Enum<"Distribution", "a distribution", [
  I32EnumAttrCase<"Uniform", 0, "uniform">,
  I32EnumAttrCase<"Normal", 1, "normal">,
  I32EnumAttrCase<"Bits", 2, "bits">,
  I32EnumAttrCase<"Gumbel", 3, "gumbel">]>;

def Monograph_StageOpInterface : OpInterface<"StageOp"> {
  let cppNamespace = "::monograph";
  let description = [{
    An op whose body is evaluated at every point of a box of indices, its
    domain. The body reads tensors with `mg.load`, and the dimensions of the
    affine maps in it are the indices of the point. Until `mg-bound-shapes` has
    run, an extent may be an operand, for which a type has `?`.
  }];
  let methods = [
    InterfaceMethod<"Returns the extent of each index.",
                    "::llvm::SmallVector<int64_t>", "getDomain">,
    InterfaceMethod<"Returns the extents that are `?` in the domain.",
                    "::mlir::OperandRange", "getSizes">];
  let extraClassDeclaration = [{
    ::mlir::Block &getBlock() { return getOperation()->getRegion(0).front(); }
    ::mlir::OperandRange getYieldedValues() {
      return getBlock().back().getOperands();
    }
  }];
}

def Monograph_NodeOpInterface : OpInterface<"NodeOp"> {
  let cppNamespace = "::monograph";
  let description = [{
    A node of the graph. It starts when the nodes whose tokens it takes have
    ended. Once `mg-order-nodes` has run, its position in the IR means nothing.
  }];
  let methods = [
    InterfaceMethod<"Returns the tokens that the node waits for.",
                    "::mlir::OperandRange", "getAfter">,
    InterfaceMethod<"Returns the tokens that the node waits for, to change.",
                    "::mlir::MutableOperandRange", "getAfterMutable">,
    InterfaceMethod<"Returns the node's own token.", "::mlir::Value",
                    "getToken">];
}

def Monograph_CompositeOpInterface : OpInterface<"CompositeOp"> {
  let cppNamespace = "::monograph";
  let description = [{
    A pure op on whole tensors that stays whole through the staged level, so
    that a pass can choose its algorithm.
  }];
}

def Monograph_CalleeInterface : AttrInterface<"Callee"> {
  let cppNamespace = "::monograph";
  let description = [{
    A kind of library work, with all that is fixed about it.
  }];
  let methods = [
    InterfaceMethod<"Verifies the tensors or buffers of a call by `op`.",
                    "::llvm::LogicalResult", "verifyCall",
                    (ins "::mlir::Operation *":$op, "::mlir::ValueRange":$inputs,
                         "::mlir::ValueRange":$outputs)>,
    InterfaceMethod<"Returns the scratch memory that lets it run at its best.",
                    "int64_t", "getWorkspaceBytes",
                    (ins "const ::monograph::Target &":$target,
                         "::mlir::TypeRange":$inputs)>];
}

def Monograph_LibraryOpInterface : OpInterface<"LibraryOp"> {
  let cppNamespace = "::monograph";
  let description = [{
    Library work on tensors. Its operands and results become the inputs and
    outputs of an `mg.call_node`.
  }];
  let methods = [
    InterfaceMethod<"Returns the work.", "::monograph::Callee", "getCallee">];
}

def Monograph_CallNodeInterface : OpInterface<"CallNode"> {
  let cppNamespace = "::monograph";
  let description = [{
    A node that a library runs. It reads its inputs, and writes its outputs and
    its workspace.
  }];
  let methods = [
    InterfaceMethod<"Returns the work.", "::monograph::Callee", "getCallee">,
    InterfaceMethod<"", "::llvm::SmallVector<::mlir::Value>", "getInputBuffers">,
    InterfaceMethod<"", "::llvm::SmallVector<::mlir::Value>", "getOutputBuffers">,
    InterfaceMethod<"Returns null if there is none.", "::mlir::Value",
                    "getWorkspace">];
}

#endif // MONOGRAPH_DIALECT_BASE_TD
