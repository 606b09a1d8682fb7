// RUN: monograph-opt %s --mg-expand-sample | FileCheck %s

// One loop searches for the kth score, and another picks again. Nothing is moved.
// CHECK-LABEL: func @sample
// CHECK-NOT:     mg.scatter
// CHECK:         mg.while bounded
// CHECK:           mg.reduce add [1000] -> tensor<2x3x32xi32>
// CHECK:         mg.reduce umax [1000] -> tensor<2xi64>
// CHECK:         mg.while bounded
// CHECK:           mg.reduce umax [1000] -> tensor<2xi64>
// CHECK-NOT:     mg.scatter
!rows = tensor<2x1000xf32>
func.func @sample(%scores: !rows, %noise: !rows, %k: tensor<i64>, %p: tensor<f32>) -> tensor<2xi64> {
  %tokens = mg.sample %scores, %noise top_k %k top_p %p : !rows -> tensor<2xi64>
  return %tokens : tensor<2xi64>
}
