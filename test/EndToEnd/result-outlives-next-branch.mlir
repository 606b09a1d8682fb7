// RUN: %run-case %s

// One branch's result stays live across a second branch that has temporaries of its own.
// INPUTS: i1=1 i1=1 4xi32=1,2,3,4
// RESULTS: 4xi32=3,20,87,264
// INPUTS: i1=0 i1=0 4xi32=1,2,3,4
// RESULTS: 4xi32=2,6,12,20
// INPUTS: i1=0 i1=1 4xi32=1,2,3,4
// RESULTS: 4xi32=2,20,90,272
!t = tensor<4xi32>
func.func @main(%p: i1, %q: i1, %x: !t) -> !t {
  %first = scf.if %p -> !t {
    %y = arith.addi %x, %x : !t
    scf.yield %y : !t
  } else {
    %y = arith.muli %x, %x : !t
    scf.yield %y : !t
  }
  %second = scf.if %q -> !t {
    %y = arith.muli %x, %x : !t
    %z = arith.muli %y, %y : !t
    scf.yield %z : !t
  } else {
    scf.yield %x : !t
  }
  %sum = arith.addi %first, %second : !t
  return %sum : !t
}
