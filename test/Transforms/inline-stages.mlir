// RUN: monograph-opt %s --mg-inline-stages | FileCheck %s
// RUN: monograph-opt %s --mg-inline-stages=views-only | FileCheck %s --check-prefix=VIEWS

// CHECK-LABEL: func @diamond
// CHECK:         mg.map
// CHECK-COUNT-1:   math.exp
// CHECK-NOT:     {{mg.map|math.exp}}
// VIEWS-LABEL: func @diamond
// VIEWS-COUNT-3: mg.map
func.func @diamond(%x: tensor<8xf32>) -> tensor<8xf32> {
  %a = mg.map [8] -> tensor<8xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<8xf32>
    %e = math.exp %v : f32
    mg.yield %e : f32
  }
  %b = mg.map [8] -> tensor<8xf32> {
    %v = mg.load %a affine_map<(i) -> (i)> : tensor<8xf32>
    %n = arith.negf %v : f32
    mg.yield %n : f32
  }
  %c = mg.map [8] -> tensor<8xf32> {
    %u = mg.load %a affine_map<(i) -> (i)> : tensor<8xf32>
    %v = mg.load %b affine_map<(i) -> (i)> : tensor<8xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  }
  return %c : tensor<8xf32>
}

// The transposition and the reshape vanish, but the exponential is not repeated.
// CHECK-LABEL: func @reused(
// CHECK-SAME:    %[[X:.*]]: tensor<4xf32>, %[[W:.*]]: tensor<32xf32>
// CHECK:         %[[E:.*]] = mg.map [4]
// CHECK-NOT:     mg.map
// CHECK:         mg.reduce
// CHECK-NEXT:      mg.load %[[E]] affine_map<(d0, d1) -> (d1)>
// CHECK-NEXT:      mg.load %[[W]] affine_map<(d0, d1) -> (d0 + d1 * 8)>
func.func @reused(%x: tensor<4xf32>, %w: tensor<32xf32>) -> tensor<8xf32> {
  %e = mg.map [4] -> tensor<4xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<4xf32>
    %e = math.exp %v : f32
    mg.yield %e : f32
  }
  %matrix = mg.reshape %w : tensor<32xf32> -> tensor<4x8xf32>
  %t = mg.map [8, 4] -> tensor<8x4xf32> {
    %v = mg.load %matrix affine_map<(i, j) -> (j, i)> : tensor<4x8xf32>
    mg.yield %v : f32
  }
  %y = mg.reduce add [4] -> tensor<8xf32> {
    %u = mg.load %e affine_map<(i, k) -> (k)> : tensor<4xf32>
    %v = mg.load %t affine_map<(i, k) -> (i, k)> : tensor<8x4xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  }
  return %y : tensor<8xf32>
}

// Reading the old tensor in the scatter would cost a copy of all of it.
// CHECK-LABEL: func @slice_of_what_is_overwritten
// CHECK:         %[[SLICE:.*]] = mg.map [2]
// CHECK:         mg.scatter
// CHECK-NEXT:      mg.load %[[SLICE]]
func.func @slice_of_what_is_overwritten(%x: tensor<64xf32>) -> tensor<64xf32> {
  %slice = mg.map [2] -> tensor<2xf32> {
    %v = mg.load %x affine_map<(i) -> (i + 1)> : tensor<64xf32>
    mg.yield %v : f32
  }
  %r = mg.scatter [2] into %x : tensor<64xf32> {
    %v = mg.load %slice affine_map<(i) -> (i)> : tensor<2xf32>
    %i = mg.index affine_map<(i) -> (i)>
    mg.yield %v, %i : f32, index
  }
  return %r : tensor<64xf32>
}

mg.mempool @kv

// CHECK-LABEL: func @tensor_leaves_its_pool
// CHECK:         math.exp
// CHECK:         {mg.pool = @kv}
// CHECK:         mg.reduce
func.func @tensor_leaves_its_pool(%x: tensor<8xf32>) -> tensor<f32> {
  %a = mg.map [8] -> tensor<8xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<8xf32>
    %e = math.exp %v : f32
    mg.yield %e : f32
  } {mg.pool = @kv}
  %sum = mg.reduce add [8] -> tensor<f32> {
    %v = mg.load %a affine_map<(i) -> (i)> : tensor<8xf32>
    mg.yield %v : f32
  }
  return %sum : tensor<f32>
}
