// RUN: monograph-opt %s --mg-fuse-convolutions=min-products=1 --mg-inline-stages=views-only \
// RUN:   --mg-simplify | FileCheck %s

!x = tensor<1x8x6x6xf16>
!w = tensor<8x8x3x3xf16>

// The scale goes into the filter, and the second convolution reads the first's result through a
// map that has its channels last.
// CHECK-LABEL: func @network
// CHECK:         mg.map [8, 3, 3, 8]
// CHECK:           arith.mulf
// CHECK:         %[[FIRST:.*]] = mg.library_call #mg.fused_convolution<input = [1, 8, 6, 6]
// CHECK-SAME:      channels_last = true, residual = true, relu = true>
// CHECK:         %[[TANH:.*]] = mg.map [1, 6, 6, 8]
// CHECK-NEXT:      mg.load %[[FIRST]] affine_map<(d0, d1, d2, d3) -> (0, d1, d2, d3)>
// CHECK:         channels_last = true> (%[[TANH]],
func.func @network(%x: !x, %w: !w, %scale: tensor<8xf16>) -> !x {
  %sums = mg.convolution %x, %w strides [1, 1] padding [1, 1] dilations [1, 1] groups 1 : (!x, !w) -> !x
  %y = mg.map [1, 8, 6, 6] -> !x {
    %sum = mg.load %sums affine_map<(n, c, i, j) -> (n, c, i, j)> : !x
    %factor = mg.load %scale affine_map<(n, c, i, j) -> (c)> : tensor<8xf16>
    %scaled = arith.mulf %sum, %factor : f16
    %residual = mg.load %x affine_map<(n, c, i, j) -> (n, c, i, j)> : !x
    %total = arith.addf %residual, %scaled : f16
    %zero = arith.constant 0.0 : f16
    %relu = arith.maximumf %total, %zero : f16
    mg.yield %relu : f16
  }
  %z = mg.map [1, 8, 6, 6] -> !x {
    %v = mg.load %y affine_map<(n, c, i, j) -> (n, c, i, j)> : !x
    %tanh = math.tanh %v : f16
    mg.yield %tanh : f16
  }
  %r = mg.convolution %z, %w strides [1, 1] padding [1, 1] dilations [1, 1] groups 1 : (!x, !w) -> !x
  return %r : !x
}

// Two by two pixels of three channels make 12, which become 16.
// CHECK-LABEL: func @image
// CHECK:         <input = [1, 16, 11, 11], filter = [8, 16, 4, 4], result = [1, 8, 8, 8], strides = [1, 1], padding = [0, 0]
func.func @image(%x: tensor<1x3x16x16xf16>, %w: tensor<8x3x7x7xf16>) -> tensor<1x8x8x8xf16> {
  %r = mg.convolution %x, %w strides [2, 2] padding [3, 3] dilations [1, 1] groups 1
      : (tensor<1x3x16x16xf16>, tensor<8x3x7x7xf16>) -> tensor<1x8x8x8xf16>
  return %r : tensor<1x8x8x8xf16>
}

// The library would round sums that are wanted whole.
// CHECK-LABEL: func @wide_sums
// CHECK-NEXT:    mg.convolution
func.func @wide_sums(%x: !x, %w: !w) -> tensor<1x8x6x6xf32> {
  %r = mg.convolution %x, %w strides [1, 1] padding [1, 1] dilations [1, 1] groups 1
      : (!x, !w) -> tensor<1x8x6x6xf32>
  return %r : tensor<1x8x6x6xf32>
}
