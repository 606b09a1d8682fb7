// RUN: %run-case %s

// The body reads the destination's old value, so the destination is an input too.
// INPUTS: 4xi32=1,2,3,4
// RESULTS: 4xi32=11,22,33,44
!t = tensor<4xi32>
func.func @main(%x: !t) -> !t {
  %old = arith.constant dense<[10, 20, 30, 40]> : !t
  %r = linalg.map ins(%x : !t) outs(%old : !t) (%a: i32, %b: i32) {
    %sum = arith.addi %a, %b : i32
    linalg.yield %sum : i32
  }
  return %r : !t
}
