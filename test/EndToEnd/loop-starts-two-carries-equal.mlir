// RUN: %run-case %s

// Two carries start from one constant and then differ. A second call must find the constant intact.
// INPUTS: i32=3 4xi32=1,2,3,4
// RESULTS: 4xi32=3,6,9,12 4xi32=-3,-6,-9,-12
!t = tensor<4xi32>
func.func @main(%n: i32, %x: !t) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.index_cast %n : i32 to index
  %zero = arith.constant dense<0> : !t
  %r:2 = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %zero, %b = %zero) -> (!t, !t) {
    %up = arith.addi %a, %x : !t
    %down = arith.subi %b, %x : !t
    scf.yield %up, %down : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}
