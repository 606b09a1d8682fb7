// RUN: %run-case %s

// INPUTS: 2xui32=1,2147483647
// RESULTS: 2xui32=2,4294967294
func.func @main(%x: tensor<2xi32> {mg.unsigned}) -> (tensor<2xi32> {mg.unsigned}) {
  %y = arith.addi %x, %x : tensor<2xi32>
  return %y : tensor<2xi32>
}
