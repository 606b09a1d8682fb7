// RUN: monograph-opt %s --mg-order-nodes --verify-diagnostics

func.func @not_lowered(%p: memref<i1>) {
  // expected-error @below {{is not a node; first run 'mg-lower-cond'}}
  mg.while %p : memref<i1> {
    mg.yield %p : memref<i1>
  }
  return
}
