// RUN: %run-case %s

// The first arm clears, in place, the flag that chose it. The second arm must still not run.
// INPUTS: i1=1 4xi32=1,2,3,4
// RESULTS: i1=0 4xi32=2,4,6,8
// INPUTS: i1=0 4xi32=1,2,3,4
// RESULTS: i1=0 4xi32=1,4,9,16
!t = tensor<4xi32>
func.func @main(%flag: tensor<i1>, %x: !t) -> (tensor<i1>, !t) {
  %false = arith.constant false
  %p = tensor.extract %flag[] : tensor<i1>
  %r:2 = scf.if %p -> (tensor<i1>, !t) {
    %cleared = tensor.insert %false into %flag[] : tensor<i1>
    %y = arith.addi %x, %x : !t
    scf.yield %cleared, %y : tensor<i1>, !t
  } else {
    %y = arith.muli %x, %x : !t
    scf.yield %flag, %y : tensor<i1>, !t
  }
  return %r#0, %r#1 : tensor<i1>, !t
}
