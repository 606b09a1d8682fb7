// RUN: monograph-opt %s --mg-lower-cond --split-input-file --verify-diagnostics

func.func @tensors(%p: i1, %x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{is not an mg op on buffers; first run 'monograph-lower{to=buffered}'}}
  %r = mg.cond %p : i1 -> tensor<4xf32> {
    mg.yield %x : tensor<4xf32>
  } else {
    mg.yield %x : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}

// -----

func.func @scf(%p: i1) {
  // expected-error @below {{is not an mg op on buffers}}
  scf.if %p {
  }
  return
}

// -----

func.func @guarded(%p: memref<i1>, %flag: memref<i32>) {
  mg.cond %p : memref<i1> {
    // expected-error @below {{is already lowered; 'mg-lower-cond' expects no handles, signals, guards or edges}}
    mg.launch guard(%flag : memref<i32>) {}
  }
  return
}
