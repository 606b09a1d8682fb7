// RUN: %run-case %s

// One arm's two results are one tensor and the other's are not: they need a buffer each.
// INPUTS: i1=1 4xi32=1,2,3,4
// RESULTS: 4xi32=2,4,6,8 4xi32=2,4,6,8
// INPUTS: i1=0 4xi32=1,2,3,4
// RESULTS: 4xi32=1,4,9,16 4xi32=1,8,27,64
!t = tensor<4xi32>
func.func @main(%p: i1, %x: !t) -> (!t, !t) {
  %r:2 = scf.if %p -> (!t, !t) {
    %y = arith.addi %x, %x : !t
    scf.yield %y, %y : !t, !t
  } else {
    %y = arith.muli %x, %x : !t
    %z = arith.muli %y, %x : !t
    scf.yield %y, %z : !t, !t
  }
  return %r#0, %r#1 : !t, !t
}
