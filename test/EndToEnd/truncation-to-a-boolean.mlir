// RUN: %run-case %s

// LLVM 22's vector-combine turns this into a load of <33 x i1>, whose last element
// its back end does not mask.
// INPUTS: 6xi32=2,3,4,6,7,8
// RESULTS: 6xi1=0,1,0,0,1,0
func.func @main(%x: tensor<6xi32>) -> tensor<6xi1> {
  %r = arith.trunci %x : tensor<6xi32> to tensor<6xi1>
  return %r : tensor<6xi1>
}
