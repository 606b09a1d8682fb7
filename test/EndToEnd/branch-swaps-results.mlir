// RUN: %run-case %s

// The arms yield the same two temporaries in opposite order: the merge is a parallel copy.
// INPUTS: i1=1 4xi32=1,2,3,4
// RESULTS: 4xi32=2,4,6,8 4xi32=1,4,9,16
// INPUTS: i1=0 4xi32=1,2,3,4
// RESULTS: 4xi32=1,4,9,16 4xi32=2,4,6,8
!t = tensor<4xi32>
func.func @main(%p: i1, %x: !t) -> (!t, !t) {
  %a = arith.addi %x, %x : !t
  %b = arith.muli %x, %x : !t
  %r:2 = scf.if %p -> (!t, !t) {
    scf.yield %a, %b : !t, !t
  } else {
    scf.yield %b, %a : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}
