// RUN: monograph-opt %s --split-input-file --verify-diagnostics

func.func @no_extreme(%x: tensor<4xf32>) {
  // expected-error @+1 {{expected 'max' or 'min', or for integers 'umax' or 'umin'}}
  %r = mg.arg_reduce umax %x dim 0 : tensor<4xf32> -> tensor<i64>
  return
}

// -----

func.func @no_elements(%x: tensor<0xf32>) {
  // expected-error @+1 {{expected 'tensor<0xf32>' to have elements along dimension 0}}
  %r = mg.arg_reduce max %x dim 0 : tensor<0xf32> -> tensor<i64>
  return
}

// -----

func.func @one_draw_a_row(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{expected a result of shape [2], but got 'tensor<3xi64>'}}
  %r = mg.random_categorical %x : tensor<2x3xf32> -> tensor<3xi64>
  return
}

// -----

func.func @normal_integers() {
  // expected-error @+1 {{cannot draw 'tensor<4xi32>' as 'normal'}}
  %r = mg.random normal : tensor<4xi32>
  return
}

// -----

!t = tensor<4x8xf32>
func.func @attention_rank(%x: !t) {
  // expected-error @+1 {{expected operands of rank 4}}
  %r = mg.attention %x, %x, %x scale 1.0 : (!t, !t, !t) -> !t
  return
}

// -----

!q = tensor<1x3x4x8xf32>
!k = tensor<1x2x4x8xf32>
func.func @attention_heads(%q: !q, %k: !k) {
  // expected-error @+1 {{cannot match queries 'tensor<1x3x4x8xf32>' with keys 'tensor<1x2x4x8xf32>'}}
  %r = mg.attention %q, %k, %k scale 1.0 : (!q, !k, !k) -> !q
  return
}

// -----

!t = tensor<1x2x4x8xf32>
!v = tensor<1x2x5x8xf32>
func.func @attention_values(%x: !t, %v: !v) {
  // expected-error @+1 {{cannot match keys 'tensor<1x2x4x8xf32>' with values 'tensor<1x2x5x8xf32>'}}
  %r = mg.attention %x, %x, %v scale 1.0 : (!t, !t, !v) -> !t
  return
}

// -----

!t = tensor<1x2x4x8xf32>
func.func @attention_result(%x: !t) {
  // expected-error @+1 {{expected a result of shape [1, 2, 4, 8], but got 'tensor<8xf32>'}}
  %r = mg.attention %x, %x, %x scale 1.0 : (!t, !t, !t) -> tensor<8xf32>
  return
}

// -----

!t = tensor<1x2x4x8xf32>
func.func @attention_mask(%x: !t) {
  // expected-error @+1 {{expected a mask that broadcasts to [1, 2, 4, 4]}}
  %r = mg.attention %x, %x, %x mask %x scale 1.0 : (!t, !t, !t, !t) -> !t
  return
}

// -----

!t = tensor<4x4xf32>
func.func @gemm_result(%x: !t) {
  // expected-error @+1 {{cannot give 'tensor<4x4xf32>' from sizes [1, 2, 4, 4]}}
  %r = mg.gemm [1, 2, 4, 4] %x [0, 0, 4, 1], %x [0, 0, 4, 1] : (!t, !t) -> !t
  return
}

// -----

!t = tensor<4x4xf32>
func.func @gemm_bias(%x: !t) {
  // expected-error @+1 {{expected a bias of 4 elements of the result's type}}
  %r = mg.gemm [1, 4, 4, 4] %x [0, 0, 4, 1], %x [0, 0, 4, 1] bias %x : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<4x4xf32>
func.func @gemm_layout(%x: !t) {
  // expected-error @+1 {{cannot find matrices of sizes [1, 4, 4] and layout [1, 0, 4, 1]}}
  %r = mg.gemm [1, 4, 4, 4] %x [1, 0, 4, 1], %x [0, 0, 4, 1] : (!t, !t) -> !t
  return
}

// -----

func.func @reshape_loses_elements(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{to have the same element count}}
  %y = mg.reshape %x : tensor<2x3xf32> -> tensor<5xf32>
  return
}

// -----

func.func @no_such_global() {
  // expected-error @+1 {{expected @absent to be an ml_program.global}}
  %x = mg.global_buffer @absent : memref<4xf32>
  return
}
