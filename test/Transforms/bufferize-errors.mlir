// RUN: monograph-opt %s --mg-bufferize --split-input-file --verify-diagnostics

// expected-error @below {{expected one block that takes static tensors; first run 'monograph-lower{to=fused}'}}
func.func @scalar_argument(%x: f32) {
  return
}

// -----

func.func @not_fused(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'arith.negf' op cannot be bufferized here}}
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

ml_program.global private mutable @state : tensor<i1>

func.func @store_in_an_arm(%p: tensor<i1>) {
  mg.cond %p : tensor<i1> {
    // expected-error @below {{cannot be bufferized here}}
    ml_program.global_store @state = %p : tensor<i1>
  }
  return
}

// -----

// expected-error @below {{expected result 1 to overwrite an argument of its type that no other result overwrites}}
func.func @overwritten_twice(%x: tensor<i1>)
    -> (tensor<i1> {mg.overwrites = 0}, tensor<i1> {mg.overwrites = 0}) {
  return %x, %x : tensor<i1>, tensor<i1>
}

// -----

mg.kernel @scatter_is_not_yielded rows 1 replicated [false] {
^bb0(%x: tensor<f32>):
  // expected-error @below {{expected to update an argument of its kernel, and only to be yielded}}
  %y = mg.scatter [] into %x : tensor<f32> {
    %zero = arith.constant 0.0 : f32
    mg.yield %zero : f32
  }
}
