// RUN: %run-case %s

// Each carry takes another's value, and the body reads an old carry after making the new one.
// INPUTS: i32=5 4xi32=1,2,3,4
// RESULTS: 4xi32=8,16,24,32 4xi32=13,26,39,52 4xi32=12,24,36,48
!t = tensor<4xi32>
func.func @main(%n: i32, %x: !t) -> (!t, !t, !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %trips = arith.index_cast %n : i32 to index
  %zero = arith.constant dense<0> : !t
  %r:3 = scf.for %i = %c0 to %trips step %c1 iter_args(%a = %x, %b = %x, %seen = %zero) -> (!t, !t, !t) {
    %sum = arith.addi %a, %b : !t
    %total = arith.addi %seen, %a : !t
    scf.yield %b, %sum, %total : !t, !t, !t
  }
  return %r#0, %r#1, %r#2 : !t, !t, !t
}
