// RUN: %run-case %s

// One arm yields the caller's tensor. Merging the other arm's result must not overwrite it.
// INPUTS: i1=1 4xi32=1,2,3,4
// RESULTS: 4xi32=1,2,3,4 4xi32=2,4,6,8
// INPUTS: i1=0 4xi32=1,2,3,4
// RESULTS: 4xi32=1,4,9,16 4xi32=2,6,12,20
!t = tensor<4xi32>
func.func @main(%p: i1, %x: !t) -> (!t, !t) {
  %r = scf.if %p -> !t {
    scf.yield %x : !t
  } else {
    %y = arith.muli %x, %x : !t
    scf.yield %y : !t
  }
  %s = arith.addi %r, %x : !t
  return %r, %s : !t, !t
}
