// A pass that fails or crashes leaves its level's input and pipeline in a file.

// RUN: rm -f %t
// RUN: not monograph-compile %s -o %t.mgx --mlir-pass-pipeline-crash-reproducer=%t 2>&1 \
// RUN:   | FileCheck %s
// RUN: FileCheck %s --check-prefix=FILE < %t
// RUN: not monograph-opt %t --run-reproducer 2>&1 | FileCheck %s

// CHECK: error: pool 'default' has a budget of 0 bytes

// FILE: mg.launch
// FILE: pipeline: "builtin.module(mg-plan-memory

mg.mempool @default budget 0
func.func @main(%x: tensor<4xi32>, %y: tensor<4xi32>, %n: i32) -> tensor<4xi32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %r = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> tensor<4xi32> : i32 {
    %next = arith.muli %a, %y : tensor<4xi32>
    scf.yield %next : tensor<4xi32>
  }
  return %r : tensor<4xi32>
}
