// RUN: not monograph-compile %s -o %t.mgx 2>&1 | FileCheck %s

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  // CHECK: [[@LINE+1]]:{{.*}}the dialect 'tosa' is not supported; lower it first
  %r = tosa.abs %x : (tensor<3xf32>) -> tensor<3xf32>
  return %r : tensor<3xf32>
}
