// RUN: %run-case %s

// The counter would wrap after the last trip. The loops count their trips: one on
// tensors, and one on scalars that compares as unsigned.
// INPUTS: i8=100 i8=127 i8=20
// RESULTS: 2xi32=2,2 i32=2
// INPUTS: i8=-128 i8=127 i8=127
// RESULTS: 2xi32=3,3 i32=0
// INPUTS: i8=0 i8=-1 i8=100
// RESULTS: 2xi32=0,0 i32=3
// INPUTS: i8=0 i8=5 i8=0
// FAULT: a loop's step is 0, but must be positive
!t = tensor<2xi32>
func.func @main(%lower: i8, %upper: i8, %step: i8) -> (!t, i32) {
  %zeros = arith.constant dense<0> : !t
  %ones = arith.constant dense<1> : !t
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %a = scf.for %i = %lower to %upper step %step iter_args(%count = %zeros) -> !t : i8 {
    %next = arith.addi %count, %ones : !t
    scf.yield %next : !t
  }
  %b = scf.for unsigned %i = %lower to %upper step %step iter_args(%count = %zero) -> i32 : i8 {
    %next = arith.addi %count, %one : i32
    scf.yield %next : i32
  }
  return %a, %b : !t, i32
}
