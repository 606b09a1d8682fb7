// RUN: %run-case %s

// The inner loop runs 0, 1, 2 and 3 times. Its condition must be set on every entry.
// INPUTS: i32=4 4xi32=1,2,3,4
// RESULTS: 4xi32=7,14,21,28
!t = tensor<4xi32>
func.func @main(%n: i32, %x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.index_cast %n : i32 to index
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %x) -> !t {
    %inner = scf.for %j = %c0 to %i step %c1 iter_args(%b = %a) -> !t {
      %next = arith.addi %b, %x : !t
      scf.yield %next : !t
    }
    scf.yield %inner : !t
  }
  return %r : !t
}
