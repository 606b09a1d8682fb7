// RUN: %run-case %s

// A branch in the loop's test is forwarded twice. MLIR 22's canonicalizer miscompiles this.
// INPUTS: i32=3
// RESULTS: i32=6
!t = tensor<4xi32>
func.func @main(%n: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %far = arith.constant 1000 : i32
  %r:3 = scf.while (%i = %zero, %sum = %zero) : (i32, i32) -> (i32, i32, i32) {
    %more = arith.cmpi slt, %i, %n : i32
    %next = scf.if %more -> i32 {
      %j = arith.addi %i, %one : i32
      scf.yield %j : i32
    } else {
      scf.yield %far : i32
    }
    scf.condition(%more) %next, %next, %sum : i32, i32, i32
  } do {
  ^bb0(%index: i32, %term: i32, %sum: i32):
    %total = arith.addi %sum, %term : i32
    scf.yield %index, %total : i32, i32
  }
  return %r#2 : i32
}
