// RUN: %run-case %s

// A slice is written over the bytes that it is read from.
// INPUTS: i32=1 4xi32=1,2,3,4
// RESULTS: 4xi32=1,1,2,3
// INPUTS: i32=2 4xi32=1,2,3,4
// RESULTS: 4xi32=1,1,1,2
!t = tensor<4xi32>
func.func @main(%n: i32, %x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.index_cast %n : i32 to index
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %x) -> !t {
    %head = tensor.extract_slice %a[0] [3] [1] : !t to tensor<3xi32>
    %shifted = tensor.insert_slice %head into %a[1] [3] [1] : tensor<3xi32> into !t
    scf.yield %shifted : !t
  }
  return %r : !t
}
