// RUN: monograph-opt %s --mg-expand-linear-algebra=max-unrolled=2 | FileCheck %s

// CHECK-LABEL: func @few_steps
// CHECK-NOT:     mg.while
// CHECK:         arith.extf
// CHECK-COUNT-2: math.sqrt
// CHECK:         mg.reduce umin [2] -> tensor<3xi32>
// CHECK:         arith.truncf
func.func @few_steps(%a: tensor<3x2x2xbf16>) -> (tensor<3x2x2xbf16>, tensor<3xi32>) {
  %l, %info = mg.cholesky %a : tensor<3x2x2xbf16> -> tensor<3xi32>
  return %l, %info : tensor<3x2x2xbf16>, tensor<3xi32>
}

// CHECK-LABEL: func @many_steps
// CHECK:         mg.while bounded {{.*}} : tensor<1x3x3xf32>, tensor<1x3xi32>, tensor<i32>)
// CHECK:           mg.reduce maxnum [3]
// CHECK:           mg.reduce min [3]
// CHECK:         mg.while bounded {{.*}} : tensor<1x3x2xf32>, tensor<i32>)
// CHECK-NOT:       arith.divf
func.func @many_steps(%a: tensor<3x3xf32>, %b: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %lu, %pivots, %info = mg.lu %a : tensor<3x3xf32> -> tensor<3xi32>, tensor<i32>
  %x = mg.triangular_solve lower unit %lu, %b : tensor<3x3xf32>, tensor<3x2xf32>
  return %x : tensor<3x2xf32>
}
