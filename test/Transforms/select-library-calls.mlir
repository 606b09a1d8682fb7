// RUN: monograph-opt %s --mg-select-library-calls | FileCheck %s

// CHECK-LABEL: func @linear
// CHECK-NEXT:    mg.gemm [1, 256, 512, 128] %arg0 [0, 0, 128, 1], %arg1 [0, 0, 1, 128] bias %arg2
// CHECK-SAME:      -> tensor<256x512xbf16>
// CHECK-NEXT:    return
func.func @linear(%x: tensor<256x128xbf16>, %w: tensor<512x128xbf16>, %b: tensor<512xbf16>)
    -> tensor<256x512xbf16> {
  %sums = mg.reduce add [128] -> tensor<256x512xf32> {
    %u = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<512x128xbf16>
    %v = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<256x128xbf16>
    %uf = arith.extf %u : bf16 to f32
    %vf = arith.extf %v : bf16 to f32
    %p = arith.mulf %uf, %vf : f32
    mg.yield %p : f32
  }
  %y = mg.map [256, 512] -> tensor<256x512xbf16> {
    %sum = mg.load %sums affine_map<(m, n) -> (m, n)> : tensor<256x512xf32>
    %bias = mg.load %b affine_map<(m, n) -> (n)> : tensor<512xbf16>
    %wide = arith.extf %bias : bf16 to f32
    %total = arith.addf %sum, %wide : f32
    %narrow = arith.truncf %total : f32 to bf16
    mg.yield %narrow : bf16
  }
  return %y : tensor<256x512xbf16>
}

// Overlapping windows are no matrix, so they are written out.
// CHECK-LABEL: func @convolution
// CHECK:         %[[PATCHES:.*]] = mg.map [2, 192, 1022]
// CHECK:         mg.gemm [2, 64, 1022, 192] %arg1 [0, 0, 192, 1], %[[PATCHES]] [0, 196224, 1022, 1]
func.func @convolution(%x: tensor<2x64x1024xf32>, %w: tensor<64x64x3xf32>) -> tensor<2x64x1022xf32> {
  %y = mg.reduce add [64, 3] -> tensor<2x64x1022xf32> {
    %u = mg.load %x affine_map<(b, o, t, c, k) -> (b, c, t + k)> : tensor<2x64x1024xf32>
    %v = mg.load %w affine_map<(b, o, t, c, k) -> (o, c, k)> : tensor<64x64x3xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  }
  return %y : tensor<2x64x1022xf32>
}

// CHECK-LABEL: func @matrix_times_vector
// CHECK-NEXT:    mg.reduce
func.func @matrix_times_vector(%w: tensor<8192x8192xf32>, %x: tensor<8192xf32>) -> tensor<8192xf32> {
  %y = mg.reduce add [8192] -> tensor<8192xf32> {
    %u = mg.load %w affine_map<(n, k) -> (n, k)> : tensor<8192x8192xf32>
    %v = mg.load %x affine_map<(n, k) -> (k)> : tensor<8192xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  }
  return %y : tensor<8192xf32>
}
