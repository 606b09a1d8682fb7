// RUN: monograph-opt %s --mg-tile-attention=max-scores=40000 | FileCheck %s

// CHECK-LABEL: func @long
// CHECK:         mg.while bounded
// CHECK:           arith.minsi
// CHECK:           mg.attention %{{.*}} mask {{.*}} (tensor<1x2x64x8xf32>, {{.*}}, tensor<1x1x64x300xi1>)
// CHECK:           mg.scatter [1, 2, 64, 8]
!long = tensor<1x2x300x8xf32>
func.func @long(%q: !long) -> !long {
  %o = mg.attention causal %q, %q, %q scale 0.5 : (!long, !long, !long) -> !long
  return %o : !long
}

// CHECK-LABEL: func @short
// CHECK-NEXT:    mg.attention
!short = tensor<1x2x141x8xf32>
func.func @short(%q: !short) -> !short {
  %o = mg.attention %q, %q, %q scale 0.5 : (!short, !short, !short) -> !short
  return %o : !short
}
