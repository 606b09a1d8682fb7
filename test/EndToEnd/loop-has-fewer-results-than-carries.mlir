// RUN: %run-case %s

// The loop's test does work of its own and forwards one value from two carries.
// INPUTS: i32=20 4xi32=1,2,3,4
// RESULTS: 4xi32=30,60,90,120
// INPUTS: i32=0 4xi32=1,2,3,4
// RESULTS: 4xi32=2,4,6,8
!t = tensor<4xi32>
func.func @main(%limit: i32, %x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %r = scf.while (%a = %x, %b = %x) : (!t, !t) -> !t {
    %sum = arith.addi %a, %b : !t
    %first = tensor.extract %sum[%c0] : !t
    %more = arith.cmpi slt, %first, %limit : i32
    scf.condition(%more) %sum : !t
  } do {
  ^bb0(%sum: !t):
    %grown = arith.addi %sum, %x : !t
    scf.yield %grown, %grown : !t, !t
  }
  return %r : !t
}
