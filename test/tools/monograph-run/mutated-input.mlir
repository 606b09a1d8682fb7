// RUN: monograph-compile %s -o %t.mgx
// RUN: monograph-run %t.mgx --input=2xi32=1,2 --input=2xi32=10,20 | FileCheck %s --match-full-lines
// RUN: rm -rf %t && monograph-run %t.mgx --input=2xi32=1,2 --input=2xi32=10,20 --output-dir=%t
// RUN: ls %t | FileCheck %s --check-prefix=FILES

// CHECK: 2xi32=10,40
// CHECK-NEXT: 2xi32=11,22
// FILES: 0.npy
// FILES-NEXT: input1.npy

func.func @main(%x: tensor<2xi32>, %y: tensor<2xi32>)
    -> (tensor<2xi32> {mg.overwrites = 1}, tensor<2xi32>) {
  %sum = arith.addi %x, %y : tensor<2xi32>
  %product = arith.muli %x, %y : tensor<2xi32>
  return %sum, %product : tensor<2xi32>, tensor<2xi32>
}
