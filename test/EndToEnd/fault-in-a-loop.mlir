// RUN: %run-case %s

// The loop would never end, but the read past the end of %x stops it.
// INPUTS: i32=3 4xi32=1,2,3,4
// RESULTS: i64=2
// INPUTS: i32=9 4xi32=1,2,3,4
// FAULT: \.mlir:13:.*index 4 is out of range for dimension 0 of size 4
!t = tensor<4xi32>
func.func @main(%wanted: i32, %x: !t) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.while (%i = %c0, %a = %x) : (index, !t) -> (index, !t) {
    %v = tensor.extract %a[%i] : !t
    %more = arith.cmpi ne, %v, %wanted : i32
    scf.condition(%more) %i, %a : index, !t
  } do {
  ^bb0(%i: index, %a: !t):
    %next = arith.addi %i, %c1 : index
    %b = arith.maxsi %a, %x : !t
    scf.yield %next, %b : index, !t
  }
  return %r#0 : index
}
