// RUN: monograph-opt %s --mg-convert-to-stages --mg-simplify --mg-inline-stages=views-only \
// RUN:   --mg-recognize-attention=min-scores=1 --mg-simplify | FileCheck %s

!x = tensor<6x4xf32>
!s = tensor<6x6xf32>

// CHECK-LABEL: func @scaled
// CHECK-NOT:     mg.reduce
// CHECK:         mg.attention %{{.*}} scale 2.500000e-01 : (tensor<1x1x6x4xf32>, tensor<1x1x6x4xf32>, tensor<1x1x6x4xf32>)
// CHECK-NOT:     mg.reduce
// CHECK:         return
func.func @scaled(%q: !x, %k: !x, %v: !x) -> !x {
  %scores = mg.reduce add [4] -> !s {
    %a = mg.load %q affine_map<(i, j, f) -> (i, f)> : !x
    %b = mg.load %k affine_map<(i, j, f) -> (j, f)> : !x
    %term = arith.mulf %a, %b : f32
    mg.yield %term : f32
  }
  %four = arith.constant dense<4.0> : !s
  %scaled = arith.divf %scores, %four : !s
  %weights = linalg.softmax dimension(1) ins(%scaled : !s) outs(%four : !s) -> !s
  %o = mg.reduce add [6] -> !x {
    %a = mg.load %weights affine_map<(i, f, j) -> (i, j)> : !s
    %b = mg.load %v affine_map<(i, f, j) -> (j, f)> : !x
    %term = arith.mulf %a, %b : f32
    mg.yield %term : f32
  }
  return %o : !x
}

// A softmax over the queries is no attention.
// CHECK-LABEL: func @other_dimension
// CHECK-NOT:     mg.attention
func.func @other_dimension(%q: !x, %k: !x, %v: !x) -> !x {
  %scores = mg.reduce add [4] -> !s {
    %a = mg.load %q affine_map<(i, j, f) -> (i, f)> : !x
    %b = mg.load %k affine_map<(i, j, f) -> (j, f)> : !x
    %term = arith.mulf %a, %b : f32
    mg.yield %term : f32
  }
  %four = arith.constant dense<4.0> : !s
  %scaled = arith.divf %scores, %four : !s
  %weights = linalg.softmax dimension(0) ins(%scaled : !s) outs(%four : !s) -> !s
  %o = mg.reduce add [6] -> !x {
    %a = mg.load %weights affine_map<(i, f, j) -> (i, j)> : !s
    %b = mg.load %v affine_map<(i, f, j) -> (j, f)> : !x
    %term = arith.mulf %a, %b : f32
    mg.yield %term : f32
  }
  return %o : !x
}
