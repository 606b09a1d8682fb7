// RUN: monograph-opt %s --mg-forward-copies --verify-diagnostics

func.func @tensors(%p: tensor<i1>) {
  // expected-error @below {{is not an mg op on buffers; write the program on tensors, and run 'monograph-lower{to=buffered}'}}
  mg.cond %p : tensor<i1> {
  }
  return
}
