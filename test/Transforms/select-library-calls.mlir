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

// CHECK-LABEL: func @few_rows
// CHECK: mg.product = #mg.product<lowering = tiles, reason = "it has so few
func.func @few_rows(%x: tensor<4x1024xbf16>, %w: tensor<4096x1024xbf16>) -> tensor<4x4096xf32> {
  %y = mg.reduce add [1024] -> tensor<4x4096xf32> {
    %u = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<4x1024xbf16>
    %v = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<4096x1024xbf16>
    %a = arith.extf %u : bf16 to f32
    %b = arith.extf %v : bf16 to f32
    %p = arith.mulf %a, %b : f32
    mg.yield %p : f32
  }
  return %y : tensor<4x4096xf32>
}

// Too few tiles would each have a long sum.
// CHECK-LABEL: func @long_sum
// CHECK-NEXT: mg.gemm [1, 16, 16, 65536]
func.func @long_sum(%x: tensor<16x65536xbf16>, %w: tensor<16x65536xbf16>) -> tensor<16x16xf32> {
  %y = mg.reduce add [65536] -> tensor<16x16xf32> {
    %u = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<16x65536xbf16>
    %v = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<16x65536xbf16>
    %a = arith.extf %u : bf16 to f32
    %b = arith.extf %v : bf16 to f32
    %p = arith.mulf %a, %b : f32
    mg.yield %p : f32
  }
  return %y : tensor<16x16xf32>
}

// CHECK-LABEL: func @bytes
// CHECK-NEXT: mg.gemm [1, 256, 256, 256] {{.*}} -> tensor<256x256xi32>
func.func @bytes(%x: tensor<256x256xi8>, %w: tensor<256x256xi8>) -> tensor<256x256xi32> {
  %y = mg.reduce add [256] -> tensor<256x256xi32> {
    %u = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<256x256xi8>
    %v = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<256x256xi8>
    %a = arith.extsi %u : i8 to i32
    %b = arith.extsi %v : i8 to i32
    %p = arith.muli %a, %b : i32
    mg.yield %p : i32
  }
  return %y : tensor<256x256xi32>
}

// CHECK-LABEL: func @by_hand
// CHECK-NEXT: mg.gemm [1, 2, 2, 2] {{.*}} reason = "it was written by hand"
func.func @by_hand(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = mg.reduce add [2] -> tensor<2x2xf32> {
    %u = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<2x2xf32>
    %v = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<2x2xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  } {mg.product = #mg.product<lowering = library>}
  return %y : tensor<2x2xf32>
}
