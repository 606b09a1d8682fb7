//===- Callees.td - The kinds of library work --------------*- tablegen -*-===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef MONOGRAPH_DIALECT_CALLEES_TD
#define MONOGRAPH_DIALECT_CALLEES_TD

include "monograph/Dialect/Attributes.td"

class Monograph_Callee<string name, string attrMnemonic> : Monograph_Attr<name, attrMnemonic, [
    DeclareAttrInterfaceMethods<Monograph_CalleeInterface>]>;

defvar Monograph_Numbers = "::mlir::DenseI64ArrayAttr";

def Monograph_Activation : Monograph_Enum<"Activation", "the last step of a library call", [
  I32EnumAttrCase<"None", 0, "none">,
  I32EnumAttrCase<"Relu", 1, "relu">,
  I32EnumAttrCase<"TanhGelu", 2, "tanh_gelu">]>;

def Monograph_OptionalActivation : EnumParameter<Monograph_Activation> {
  let defaultValue = "::monograph::Activation::None";
}

def Monograph_MatmulAttr : Monograph_Callee<"Matmul", "matmul"> {
  let summary = "The callee of a batch of matrix products";
  let description = [{
    Its inputs are the factors, then any bias, then any `residual`, which is
    like the result and is added to it. The activation comes last. See `mg.gemm`
    for the rest.

    ```text
    #mg.matmul<sizes = [1, 64, 32, 16], lhs_layout = [0, 0, 16, 1], rhs_layout = [0, 0, 1, 16]>
    ```
  }];
  let parameters = (ins Monograph_Numbers:$sizes, Monograph_Numbers:$lhs_layout,
                        Monograph_Numbers:$rhs_layout, Monograph_Flag:$residual,
                        Monograph_OptionalActivation:$activation);
}

def Monograph_FusedAttentionAttr : Monograph_Callee<"FusedAttention", "fused_attention"> {
  let summary = "The callee of attention whose scores never reach memory";
  let description = [{
    The sizes are batch, heads, key heads, queries, keys, and the features of a
    key and of a value. The inputs are the queries, the keys, the values and any
    bias, all of `f16` or `bf16`. Each has a layout: an offset, then strides for
    batch, head and position, which in a bias may be 0. The result is dense, as
    batch, query, head, feature.

    Query `i` sees keys `i - behind` to `i + ahead`, where those are given. With
    `lengths`, two more inputs hold an `i32` for each batch: how many queries
    and how many keys it has. The last query then lines up with the last key,
    and not the first with the first. A query that sees nothing gives zeros.

    If `packed` is not 0, the queries, keys, values and result each have that
    many positions in all, and no batch stride. The lengths are then followed by
    an `i32` input for each of those four, with the offset of each batch and of
    the end. The first query lines up with the first key.

    ```text
    #mg.fused_attention<sizes = [1, 2, 2, 9, 9, 8, 8], scale = 0.5 : f64, query_layout = [0, 0, 72, 8],
                        key_layout = [0, 0, 72, 8], value_layout = [0, 0, 8, 16], ahead = 0>
    ```
  }];
  let parameters = (ins Monograph_Numbers:$sizes, "::mlir::FloatAttr":$scale,
                        Monograph_Numbers:$query_layout, Monograph_Numbers:$key_layout,
                        Monograph_Numbers:$value_layout,
                        OptionalParameter<Monograph_Numbers>:$bias_layout,
                        Monograph_Number<-1>:$behind, Monograph_Number<-1>:$ahead,
                        Monograph_Flag:$lengths, Monograph_Number<0>:$packed);
  let extraClassDeclaration = [{
    /// The library reads rows in runs of this many elements.
    static constexpr int64_t rowAlignment = 8;
    /// Returns true if the target's library takes such queries and values.
    static bool supports(const Target &target, mlir::ShapedType query, mlir::ShapedType value,
                         bool isPacked = false);
    /// Returns the extents of the queries, keys, values and bias, as batch,
    /// head, position and feature or key.
    std::array<std::array<int64_t, 4>, 4> getInputShapes() const;
    /// Returns the layouts of those of them that it has.
    llvm::SmallVector<llvm::ArrayRef<int64_t>, 4> getLayouts() const;
  }];
}

def Monograph_FusedConvolutionAttr : Monograph_Callee<"FusedConvolution", "fused_convolution"> {
  let summary = "The callee of a convolution, with what follows it";
  let description = [{
    Its inputs are the input and the filter, then any bias for each channel,
    then any `residual`, which is like the result. Those are added before the
    `relu`. All have one type. The shapes have channels second, also if they lie
    last in memory, and two or three dimensions of positions. Both ends have the
    same padding. See `mg.convolution` for the rest.

    ```text
    #mg.fused_convolution<input = [1, 8, 9, 9], filter = [16, 8, 3, 3], result = [1, 16, 9, 9],
                          strides = [1, 1], padding = [1, 1], dilations = [1, 1], relu = true>
    ```
  }];
  let parameters = (ins Monograph_Numbers:$input, Monograph_Numbers:$filter,
                        Monograph_Numbers:$result, Monograph_Numbers:$strides,
                        Monograph_Numbers:$padding, Monograph_Numbers:$dilations,
                        Monograph_Flag:$transposed, Monograph_Flag:$channels_last,
                        Monograph_Flag:$residual, Monograph_Flag:$relu);
}

def Monograph_PtxKernelAttr : Monograph_Attr<"PtxKernel", "ptx_kernel"> {
  let summary = "A kernel that another compiler has made, and how to launch it";
  let description = [{
    An argument of type `index` is the address of that operand of the call. The
    numbers past the operands are the results that are not written over one. Any
    other argument is an integer or a float of up to 64 bits.

    ```text
    #mg.ptx_kernel<ptx = "...", symbol = "scale", grid = [8, 1, 1], threads = 128,
                   arguments = [0 : index, 1 : index, 2.0 : f32]>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$ptx, StringRefParameter<>:$symbol,
                        Monograph_Numbers:$grid, "int64_t":$threads,
                        Monograph_Number<0>:$shared_bytes, "::mlir::ArrayAttr":$arguments);
  let genVerifyDecl = 1;
}

def Monograph_OutsideAttr : Monograph_Callee<"Outside", "outside"> {
  let summary = "The callee of an `mg.outside`";
  let description = [{
    It keeps the types of the tensors, since a buffer may have any shape. See
    `mg.outside` for the rest.

    ```text
    #mg.outside<op = "fft", signature = (tensor<16xf32>) -> tensor<9x2xf32>, writes = []>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$op, "::mlir::FunctionType":$signature,
                        Monograph_Numbers:$writes, StringRefParameter<"", "\"\"">:$config,
                        StringRefParameter<"", "\"\"">:$group, Monograph_Flag:$on_host,
                        OptionalParameter<"::monograph::PtxKernelAttr">:$kernel);
  let extraClassDeclaration = [{
    /// The op that leaves in an `i32` the least that any rank has there.
    static constexpr llvm::StringLiteral agreeOp = "monograph::agree";
  }];
}

#endif // MONOGRAPH_DIALECT_CALLEES_TD
