// RUN: %run-case %s

// Halves a vector until it has at most `most` elements.
// INPUTS: 8xi32=1,2,3,4,5,6,7,8 i64=2
// RESULTS: 2xi32=1,5
// INPUTS: 0xi32= i64=0
// RESULTS: 0xi32=
// INPUTS: 3xi32=1,2,3 i64=0
// RESULTS: 0xi32=
// INPUTS: 9xi32=1 i64=2
// FAULT: input 0 .'x'. of @main: dimension 0 is 9, past its bound of 8
!t = tensor<?xi32>
func.func @main(%x: !t {mg.bounds = [8], mg.name = "x"}, %most: index) -> !t {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %r = scf.while (%a = %x) : (!t) -> !t {
    %size = tensor.dim %a, %c0 : !t
    %more = arith.cmpi sgt, %size, %most : index
    scf.condition(%more) %a : !t
  } do {
  ^bb0(%a: !t):
    %size = tensor.dim %a, %c0 : !t
    %half = arith.divui %size, %c2 : index
    %next = tensor.extract_slice %a[0] [%half] [2] : !t to !t
    scf.yield %next : !t
  }
  return %r : !t
}
