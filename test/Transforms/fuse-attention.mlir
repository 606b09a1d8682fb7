// RUN: monograph-opt %s --mg-fuse-attention=min-products=64 --mg-simplify | FileCheck %s
// RUN: monograph-opt %s --mg-set-target='name=sm_90 cudnn=false' --mg-fuse-attention=min-products=1 \
// RUN:   | FileCheck %s --check-prefix=WITHOUT

// WITHOUT-NOT: mg.library_call

!q = tensor<1x4x32x8xbf16>
!k = tensor<1x2x32x8xbf16>
!mask = tensor<1x1x32x32xi1>

// The queries are read where they lie, and the window needs no bias.
// CHECK-LABEL: func @window
// CHECK-NEXT:    mg.library_call #mg.fused_attention<sizes = [1, 4, 2, 32, 32, 8, 8]
// CHECK-SAME:      query_layout = [0, 0, 8, 32]
// CHECK-SAME:      behind = 4, ahead = 0> (%arg0, %arg1, %arg1)
func.func @window(%x: tensor<32x32xbf16>, %k: !k) -> !q {
  %q = mg.map [1, 4, 32, 8] -> !q {
    %v = mg.load %x affine_map<(b, h, i, f) -> (i, h * 8 + f)> : tensor<32x32xbf16>
    mg.yield %v : bf16
  }
  %mask = mg.map [1, 1, 32, 32] -> !mask {
    %start = mg.index affine_map<(b, h, i, j) -> (i - 5)>
    %j = mg.index affine_map<(b, h, i, j) -> (j)>
    %near = arith.cmpi sgt, %j, %start : index
    mg.yield %near : i1
  }
  %o = mg.attention causal %q, %k, %k mask %mask scale 0.5 : (!q, !k, !k, !mask) -> !q
  return %o : !q
}

// CHECK-LABEL: func @padded
// CHECK:         mg.map [1, 1, 1, 32] -> tensor<1x1x1x32xbf16>
// CHECK:         bias_layout = [0, 0, 0, 0], lengths = true>
func.func @padded(%q: !q, %k: !k, %mask: tensor<1x1x1x32xi1>) -> !q {
  %o = mg.attention %q, %k, %k mask %mask scale 0.5 : (!q, !k, !k, tensor<1x1x1x32xi1>) -> !q
  return %o : !q
}

// Only the device knows if the offset leaves the diagonal within the keys.
// CHECK-LABEL: func @offset
// CHECK:         mg.reduce and [1, 1, 32, 32]
// CHECK:         mg.cond
// CHECK-NEXT:      value_layout = [0, 0, 256, 8], ahead = 0, lengths = true>
// CHECK:         } else {
// CHECK:           bias_layout = [0, 0, 0, 32], lengths = true>
func.func @offset(%q: !q, %k: !k, %offset: tensor<index>) -> !q {
  %mask = mg.map [1, 1, 32, 32] -> !mask {
    %end = mg.load %offset affine_map<(b, h, i, j) -> ()> : tensor<index>
    %distance = mg.index affine_map<(b, h, i, j) -> (j - i)>
    %visible = arith.cmpi sle, %distance, %end : index
    mg.yield %visible : i1
  }
  %o = mg.attention %q, %k, %k mask %mask scale 0.5 : (!q, !k, !k, !mask) -> !q
  return %o : !q
}

// CHECK-LABEL: func @wide_floats
// CHECK-NEXT:    mg.attention
!wide = tensor<1x4x32x8xf32>
func.func @wide_floats(%q: !wide) -> !wide {
  %o = mg.attention %q, %q, %q scale 0.5 : (!wide, !wide, !wide) -> !wide
  return %o : !wide
}

// CHECK-LABEL: func @few_queries
// CHECK:         mg.map [1, 20, 1, 1024] -> tensor<1x20x1x1024xbf16>
// CHECK:         #mg.fused_attention<sizes = [1, 20, 2, 1, 1024, 8, 8]
!few = tensor<1x4x5x8xbf16>
!many = tensor<1x2x1024x8xbf16>
func.func @few_queries(%q: !few, %k: !many, %mask: tensor<1x1x5x1024xi1>) -> !few {
  %o = mg.attention %q, %k, %k mask %mask scale 0.5
      : (!few, !many, !many, tensor<1x1x5x1024xi1>) -> !few
  return %o : !few
}
