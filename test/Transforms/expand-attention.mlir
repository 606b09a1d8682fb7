// RUN: monograph-opt %s --mg-expand-attention | FileCheck %s

// Each of the two key heads serves four query heads.
// CHECK-LABEL: func @grouped
// CHECK:         mg.reduce add [16] -> tensor<1x2x4x8x1x8xf32>
// CHECK:         arith.cmpi sle
// CHECK:         mg.reduce max [8] -> tensor<1x2x4x8x1xf32>
// CHECK:         math.exp
// CHECK:         mg.reduce add [8] -> tensor<1x2x4x8x1xf32>
// CHECK:         mg.reduce add [8] -> tensor<1x2x4x8x1x16xf32>
// CHECK:         arith.divf
// CHECK:         mg.reshape {{.*}} -> tensor<1x8x8x16xf16>
func.func @grouped(%q: tensor<1x8x8x16xf16>, %k: tensor<1x2x8x16xf16>) -> tensor<1x8x8x16xf16> {
  %o = mg.attention causal %q, %k, %k scale 0.25
      : (tensor<1x8x8x16xf16>, tensor<1x2x8x16xf16>, tensor<1x2x8x16xf16>) -> tensor<1x8x8x16xf16>
  return %o : tensor<1x8x8x16xf16>
}

// A long cache is cut into chunks, and hidden rows are not read.
// CHECK-LABEL: func @long_cache
// CHECK:         mg.reduce add [16] -> tensor<1x2x1x1x4x256xf32>
// CHECK:           %[[ROW:.*]] = arith.select %{{.*}}, %{{.*}}, %c0 : index
// CHECK:           mg.load %arg1 {{.*}}[%[[ROW]]]
// CHECK:         mg.reduce max [4] -> tensor<1x2x1x1xf32>
// CHECK:         mg.reduce add [4] -> tensor<1x2x1x1x16xf32>
func.func @long_cache(%q: tensor<1x2x1x16xf32>, %k: tensor<1x2x1024x16xf32>,
                      %mask: tensor<1x1x1x1024xi1>) -> tensor<1x2x1x16xf32> {
  %o = mg.attention %q, %k, %k mask %mask scale 0.25
      : (tensor<1x2x1x16xf32>, tensor<1x2x1024x16xf32>, tensor<1x2x1024x16xf32>,
         tensor<1x1x1x1024xi1>) -> tensor<1x2x1x16xf32>
  return %o : tensor<1x2x1x16xf32>
}
