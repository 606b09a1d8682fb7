// RUN: monograph-compile %s -o %t.mgx
// RUN: monograph-run %t.mgx --input=5xf32=0.3,-17,464,465,0.001 --input=2xf8E5M2=-1e9,0.3 | FileCheck %s

// A tie goes to the even, and only E5M2 has an infinity.
// CHECK:      5xf8E4M3FN=0.3125,-16,448,nan,0.001953125
// CHECK-NEXT: 2xf32=-inf,0.3125
func.func @main(%x: tensor<5xf32>, %y: tensor<2xf8E5M2>) -> (tensor<5xf8E4M3FN>, tensor<2xf32>) {
  %narrow = arith.truncf %x : tensor<5xf32> to tensor<5xf8E4M3FN>
  %wide = arith.extf %y : tensor<2xf8E5M2> to tensor<2xf32>
  return %narrow, %wide : tensor<5xf8E4M3FN>, tensor<2xf32>
}
