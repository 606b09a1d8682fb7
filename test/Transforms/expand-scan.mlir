// RUN: monograph-opt %s --mg-expand-scan | FileCheck %s --implicit-check-not=mg.scan

// CHECK-LABEL: func @two_levels
// CHECK:         arith.extf
// CHECK:         mg.reduce add [32] -> tensor<2x100xf32>
// CHECK:         mg.reduce add [32] -> tensor<2x3xf32>
// CHECK:         mg.reduce add [3] -> tensor<2x3xf32>
// CHECK:         arith.addf
// CHECK:         arith.truncf
func.func @two_levels(%x: tensor<2x100xbf16>) -> tensor<2x100xbf16> {
  %y = mg.scan add %x dim 1 : tensor<2x100xbf16>
  return %y : tensor<2x100xbf16>
}
