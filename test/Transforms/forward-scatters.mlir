// RUN: monograph-opt %s --mg-forward-scatters | FileCheck %s

// CHECK-LABEL: func @row(
// CHECK-SAME:    %[[CACHE:[^:]*]]:
// CHECK:         %[[ROW:.*]] = mg.map [4]
// CHECK:         mg.reduce
// CHECK:           %[[IS_NEW:.*]] = arith.cmpi eq
// CHECK-DAG:       %[[NEW:.*]] = mg.load %[[ROW]] affine_map<(d0, d1) -> (d1)>
// CHECK-DAG:       %[[OLD:.*]] = mg.load %[[CACHE]] affine_map<(d0, d1) -> (d0, d1)>
// CHECK:           arith.select %[[IS_NEW]], %[[NEW]], %[[OLD]]
// CHECK:         mg.scatter [4] into %[[CACHE]]
func.func @row(%cache: tensor<16x4xf32>, %row: tensor<4xf32>, %at: tensor<index>)
    -> (tensor<16x4xf32>, tensor<16xf32>) {
  %next = mg.scatter [4] into %cache : tensor<16x4xf32> {
    %v = mg.load %row affine_map<(j) -> (j)> : tensor<4xf32>
    %i = mg.load %at affine_map<(j) -> ()> : tensor<index>
    %j = mg.index affine_map<(j) -> (j)>
    mg.yield %v, %i, %j : f32, index, index
  }
  %sums = mg.reduce add [4] -> tensor<16xf32> {
    %v = mg.load %next affine_map<(i, j) -> (i, j)> : tensor<16x4xf32>
    mg.yield %v : f32
  }
  return %next, %sums : tensor<16x4xf32>, tensor<16xf32>
}

// Nothing tells which point of this scatter wrote a given place.
// CHECK-LABEL: func @places_from_data
// CHECK:         %[[NEXT:.*]] = mg.scatter
// CHECK:         mg.reduce
// CHECK-NEXT:      mg.load %[[NEXT]]
func.func @places_from_data(%x: tensor<64xf32>, %v: tensor<4xf32>, %at: tensor<4xindex>)
    -> tensor<f32> {
  %next = mg.scatter [4] into %x : tensor<64xf32> {
    %e = mg.load %v affine_map<(j) -> (j)> : tensor<4xf32>
    %i = mg.load %at affine_map<(j) -> (j)> : tensor<4xindex>
    mg.yield %e, %i : f32, index
  }
  %sum = mg.reduce add [64] -> tensor<f32> {
    %e = mg.load %next affine_map<(i) -> (i)> : tensor<64xf32>
    mg.yield %e : f32
  }
  return %sum : tensor<f32>
}
