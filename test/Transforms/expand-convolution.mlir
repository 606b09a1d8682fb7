// RUN: monograph-opt %s --mg-convert-to-stages | FileCheck %s --check-prefix=STAGED
// RUN: monograph-opt %s --mg-convert-to-stages --mg-expand-convolution --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=mg.convolution

// CHECK-LABEL: func @padded
// CHECK:         mg.reduce add [3, 3] -> tensor<1x16x4xf32>
// CHECK-DAG:       mg.load %arg0 {{.*}} -> (0, d3, d2 * 2 + d4 - 1)>
// CHECK-DAG:       arith.select
func.func @padded(%x: tensor<1x3x8xf16>, %w: tensor<16x3x3xf16>) -> tensor<1x16x4xf32> {
  %y = mg.convolution %x, %w strides [2] padding [1] dilations [1] groups 1
      : (tensor<1x3x8xf16>, tensor<16x3x3xf16>) -> tensor<1x16x4xf32>
  return %y : tensor<1x16x4xf32>
}

// STAGED-LABEL: func @from_linalg
// STAGED:         mg.convolution channels_last %arg0, {{.*}} strides [1] padding [0] dilations [2] groups 1
// CHECK-LABEL: func @from_linalg
// CHECK:         mg.reduce add [2, 3] -> tensor<1x6x5xf32>
// CHECK-NOT:       arith.select
func.func @from_linalg(%x: tensor<1x8x3xf32>, %w: tensor<2x3x5xf32>, %init: tensor<1x6x5xf32>)
    -> tensor<1x6x5xf32> {
  %y = linalg.conv_1d_nwc_wcf {dilations = dense<2> : tensor<1xi64>}
      ins(%x, %w : tensor<1x8x3xf32>, tensor<2x3x5xf32>) outs(%init : tensor<1x6x5xf32>) -> tensor<1x6x5xf32>
  return %y : tensor<1x6x5xf32>
}
