// A scalar loop that is known to end soon cannot fault, so it may be moved out
// of a loop that never runs. A longer one can, so it stays inside.

// RUN: sed s/TRIPS/2000000/ %s | monograph-compile - -o %t.mgx
// RUN: monograph-run %t.mgx --trip-limit=100 --input=i64=0 --input=i64=1 | FileCheck %s --check-prefix=NONE
// RUN: monograph-run %t.mgx --trip-limit=100 --input=i64=1 --input=i64=1 | FileCheck %s --check-prefix=ONE
// RUN: sed s/TRIPS/20000000/ %s | monograph-compile - -o %t.mgx
// RUN: monograph-run %t.mgx --trip-limit=100 --input=i64=0 --input=i64=1 | FileCheck %s --check-prefix=NONE
// RUN: not monograph-run %t.mgx --trip-limit=100 --input=i64=1 --input=i64=1 2>&1 | FileCheck %s --check-prefix=LIMIT

// NONE: 2xi64=0,0
// ONE: 2xi64=2000001,2000001
// LIMIT: the loop did not end within the trip limit of 100

func.func @main(%trips: i64, %seed: i64) -> tensor<2xi64> {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %end = arith.constant TRIPS : i64
  %zeros = arith.constant dense<0> : tensor<2xi64>
  %r = scf.for %t = %zero to %trips step %one iter_args(%a = %zeros) -> tensor<2xi64> : i64 {
    %sum = scf.for %i = %zero to %end step %one iter_args(%b = %seed) -> i64 : i64 {
      %c = arith.addi %b, %seed : i64
      scf.yield %c : i64
    }
    %all = tensor.splat %sum : tensor<2xi64>
    %next = arith.addi %a, %all : tensor<2xi64>
    scf.yield %next : tensor<2xi64>
  }
  return %r : tensor<2xi64>
}
