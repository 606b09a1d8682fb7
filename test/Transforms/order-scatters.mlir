// RUN: monograph-opt %s --mg-order-scatters | FileCheck %s
// RUN: sed 's/attributes {mg.deterministic}//' %s | monograph-opt --mg-order-scatters \
// RUN:   | FileCheck %s --check-prefix=FREE --implicit-check-not=mg.sort
// FREE: module attributes {mg.unordered =

module attributes {mg.deterministic} {

// Only points of one column can meet, and all columns have the same order.
// CHECK-LABEL: func @rows
// CHECK:         mg.sort %{{.*}} dim 1 : tensor<1x100xi32>
// CHECK:         mg.reduce add [32] -> tensor<4x100xf32>
// CHECK:         mg.reduce add [4] -> tensor<4x100xf32>
// CHECK:         mg.scatter accumulate [4, 100]
func.func @rows(%x: tensor<8x4xf32>, %v: tensor<100x4xf32>, %at: tensor<100xindex>) -> tensor<8x4xf32> {
  %y = mg.scatter accumulate [100, 4] into %x : tensor<8x4xf32> {
    %e = mg.load %v affine_map<(i, j) -> (i, j)> : tensor<100x4xf32>
    %i = mg.load %at affine_map<(i, j) -> (i)> : tensor<100xindex>
    %j = mg.index affine_map<(i, j) -> (j)>
    mg.yield %e, %i, %j : f32, index, index
  }
  return %y : tensor<8x4xf32>
}

// CHECK-LABEL: func @one_row
// CHECK-NEXT:    mg.scatter [4] into %arg0
func.func @one_row(%x: tensor<8x4xf32>, %v: tensor<100x4xf32>, %at: tensor<100xindex>) -> tensor<8x4xf32> {
  %y = mg.scatter [4] into %x : tensor<8x4xf32> {
    %e = mg.load %v affine_map<(j) -> (0, j)> : tensor<100x4xf32>
    %i = mg.load %at affine_map<(j) -> (0)> : tensor<100xindex>
    %j = mg.index affine_map<(j) -> (j)>
    mg.yield %e, %i, %j : f32, index, index
  }
  return %y : tensor<8x4xf32>
}

}
