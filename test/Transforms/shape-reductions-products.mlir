// RUN: monograph-opt %s --mg-set-target=name=sm_90 --mg-shape-reductions | FileCheck %s

// CHECK-LABEL: func @reader_adds_the_parts
// CHECK:         %[[PARTS:.*]] = mg.reduce add [2048] -> tensor<4x32x2048xf32>
// CHECK:         } {mg.product = #mg.product<lowering = tiles>}
// CHECK-NEXT:    mg.map [32, 2048]
// CHECK-COUNT-4:   mg.load %[[PARTS]]
// CHECK:           arith.truncf
func.func @reader_adds_the_parts(%x: tensor<32x8192xbf16>, %w: tensor<2048x8192xbf16>)
    -> tensor<32x2048xbf16> {
  %y = mg.reduce add [8192] -> tensor<32x2048xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<32x8192xbf16>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<2048x8192xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  } {mg.product = #mg.product<lowering = tiles>}
  %rounded = mg.map [32, 2048] -> tensor<32x2048xbf16> {
    %v = mg.load %y affine_map<(m, n) -> (m, n)> : tensor<32x2048xf32>
    %r = arith.truncf %v : f32 to bf16
    mg.yield %r : bf16
  }
  return %rounded : tensor<32x2048xbf16>
}

// CHECK-LABEL: func @too_few_columns
// CHECK-NEXT:    mg.reduce add [2048] -> tensor<17x1024xf32>
func.func @too_few_columns(%x: tensor<17x2048xbf16>, %w: tensor<1024x2048xbf16>)
    -> tensor<17x1024xf32> {
  %y = mg.reduce add [2048] -> tensor<17x1024xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<17x2048xbf16>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<1024x2048xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  } {mg.product = #mg.product<lowering = tiles>}
  return %y : tensor<17x1024xf32>
}

// CHECK-LABEL: func @enough_columns_together
// CHECK-COUNT-2: mg.reduce add [1024] -> tensor<2x17x1024xf32>
func.func @enough_columns_together(
    %x: tensor<17x2048xbf16>, %v: tensor<1024x2048xbf16>, %w: tensor<1024x2048xbf16>)
    -> (tensor<17x1024xf32>, tensor<17x1024xf32>) {
  %y = mg.reduce add [2048] -> tensor<17x1024xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<17x2048xbf16>
    %b = mg.load %v affine_map<(m, n, k) -> (n, k)> : tensor<1024x2048xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  } {mg.product = #mg.product<lowering = tiles>}
  %z = mg.reduce add [2048] -> tensor<17x1024xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<17x2048xbf16>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<1024x2048xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  } {mg.product = #mg.product<lowering = tiles>}
  return %y, %z : tensor<17x1024xf32>, tensor<17x1024xf32>
}
