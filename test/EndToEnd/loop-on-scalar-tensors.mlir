// RUN: %run-case %s

// INPUTS: i32=6 3xi32=10,20,30
// RESULTS: 1xi32=1 i32=169
// INPUTS: i32=1 3xi32=10,20,30
// RESULTS: 1xi32=1 i32=0
// INPUTS: i32=4 3xi32=10,0,30
// FAULT: division by zero

// Follows the Collatz sequence, and adds what a switch on each term gives.
!s = tensor<i32>
func.func @main(%start: !s, %table: tensor<3xi32>) -> (tensor<1xi32>, !s) {
  %zero = arith.constant dense<0> : !s
  %one = arith.constant dense<1> : !s
  %three = arith.constant dense<3> : !s
  %hundred = arith.constant dense<100> : !s
  %go = arith.cmpi ne, %start, %one : !s
  %r:2 = mg.while %go : tensor<i1> carry(%start, %zero : !s, !s) {
  ^bb0(%n: !s, %sum: !s):
    %arm = arith.andi %n, %three : !s
    %term = mg.switch %arm : !s -> !s {
      %entry = tensor.extract_slice %table[1] [1] [1] : tensor<3xi32> to !s
      %quotient = arith.divsi %hundred, %entry : !s
      mg.yield %quotient : !s
    }, {
      mg.yield %hundred : !s
    }, {
      mg.yield %n : !s
    }, {
      %entry = tensor.extract_slice %table[2] [1] [1] : tensor<3xi32> to !s
      %more = arith.addi %entry, %sum : !s
      mg.yield %more : !s
    }
    %odd = arith.trunci %n : !s to tensor<i1>
    %half = arith.shrsi %n, %one : !s
    %triple = arith.muli %n, %three : !s
    %up = arith.addi %triple, %one : !s
    %next = arith.select %odd, %up, %half : tensor<i1>, !s
    %total = arith.addi %sum, %term : !s
    %more = arith.cmpi ne, %next, %one : !s
    mg.yield %more, %next, %total : tensor<i1>, !s, !s
  }
  %last = mg.reshape %r#0 : !s -> tensor<1xi32>
  return %last, %r#1 : tensor<1xi32>, !s
}
