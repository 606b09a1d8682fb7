// RUN: monograph-opt %s --mg-lower-cond --allow-unregistered-dialect --split-input-file --verify-diagnostics

func.func @foreign(%p: memref<i1>, %x: memref<4xf32>, %y: memref<4xf32>) {
  mg.cond %p : memref<i1> {
    // expected-error @below {{is not an mg op on buffers; write the program on tensors}}
    "other.copy"(%x, %y) : (memref<4xf32>, memref<4xf32>) -> ()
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
