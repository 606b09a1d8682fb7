// RUN: %run-case %s
// RUN: monograph-opt %s --monograph-lower=to=staged | FileCheck %s

// INPUTS: 3x3xi32=1,2,3,4,5,6,7,8,9 i64=1 i64=2
// RESULTS: 3x3xi32=1,2,3,4,5,0,7,8,9
// INPUTS: 3x3xi32=1,2,3,4,5,6,7,8,9 i64=1 i64=3
// FAULT: 3 is out of range

// Only the element is written.
// CHECK-NOT: mg.scatter [3]
// CHECK:     mg.scatter [] into %{{.*}} : tensor<3x3xi32>
// CHECK-NOT: mg.scatter
func.func @main(%x: tensor<3x3xi32>, %i: index, %j: index) -> tensor<3x3xi32> {
  %zero = arith.constant 0 : i32
  %row = tensor.extract_slice %x[%i, 0] [1, 3] [1, 1] : tensor<3x3xi32> to tensor<3xi32>
  %changed = tensor.insert %zero into %row[%j] : tensor<3xi32>
  %r = tensor.insert_slice %changed into %x[%i, 0] [1, 3] [1, 1] : tensor<3xi32> into tensor<3x3xi32>
  %fresh = bufferization.alloc_tensor() : tensor<3x3xi32>
  %placed = bufferization.materialize_in_destination %r in %fresh
      : (tensor<3x3xi32>, tensor<3x3xi32>) -> tensor<3x3xi32>
  return %placed : tensor<3x3xi32>
}
