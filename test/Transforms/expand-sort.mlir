// RUN: monograph-opt %s --mg-expand-sort | FileCheck %s --implicit-check-not=mg.sort

// Each element counts those that go before it.
// CHECK-LABEL: func @short
// CHECK:         mg.reduce add [9] -> tensor<2x1x9xi32>
// CHECK-NOT:     scf.for
func.func @short(%x: tensor<9x2xf32>) -> tensor<9x2xf32> {
  %values, %indices = mg.sort %x dim 0 : tensor<9x2xf32> -> tensor<9x2xf32>, tensor<9x2xi64>
  return %values : tensor<9x2xf32>
}

// Only five of each run go on to the merges.
// CHECK-LABEL: func @top_five
// CHECK:         mg.reduce add [128] -> tensor<1x16x128xi32>
// CHECK:         mg.reduce add [8] -> tensor<1x16x5xi64>
// CHECK:           scf.for
// CHECK:         mg.reduce add [2] -> tensor<1x2x5xi64>
func.func @top_five(%x: tensor<2000xi32>) -> tensor<5xi64> {
  %values, %indices = mg.sort descending %x dim 0 : tensor<2000xi32> -> tensor<5xi32>, tensor<5xi64>
  return %indices : tensor<5xi64>
}
