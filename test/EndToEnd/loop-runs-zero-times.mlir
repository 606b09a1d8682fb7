// RUN: %run-case %s

// After no trips the result equals the initial value, yet writing to it must leave that value alone.
// INPUTS: i32=0 4xi32=1,2,3,4
// RESULTS: 4xi32=0,4,6,8 4xi32=2,4,6,8
// INPUTS: i32=2 4xi32=1,2,3,4
// RESULTS: 4xi32=2,8,12,16 4xi32=2,4,6,8
!t = tensor<4xi32>
func.func @main(%n: i32, %x: !t) -> (!t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.index_cast %n : i32 to index
  %start = arith.addi %x, %x : !t
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %start) -> !t {
    %next = arith.addi %a, %x : !t
    scf.yield %next : !t
  }
  %marked = tensor.insert %n into %r[%c0] : !t
  return %marked, %start : !t, !t
}
