// RUN: monograph-opt %s --split-input-file --verify-diagnostics

!t = tensor<1x2x8x8xf16>
func.func @keys_past_the_end(%q: !t) {
  // expected-error @+1 {{cannot find 'f16' of sizes [1, 2, 8, 8] and layout [8, 0, 64, 8]}}
  %o = mg.library_call #mg.fused_attention<sizes = [1, 2, 2, 8, 8, 8, 8], scale = 0.5 : f64,
      query_layout = [0, 0, 64, 8], key_layout = [8, 0, 64, 8], value_layout = [0, 0, 64, 8]>
      (%q, %q, %q) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x2x8x8xf16>
func.func @no_lengths(%q: !t) {
  // expected-error @+1 {{expected 5 inputs and one result}}
  %o = mg.library_call #mg.fused_attention<sizes = [1, 2, 2, 8, 8, 8, 8], scale = 0.5 : f64,
      query_layout = [0, 0, 64, 8], key_layout = [0, 0, 64, 8], value_layout = [0, 0, 64, 8],
      lengths = true> (%q, %q, %q) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<2x2x3x3xf32>
func.func @too_many_windows(%x: !t) {
  // expected-error @+1 {{cannot match the shapes of the input, the filter and the result}}
  %y = mg.library_call #mg.fused_convolution<input = [2, 2, 3, 3], filter = [2, 2, 3, 3],
      result = [2, 2, 3, 3], strides = [1, 1], padding = [0, 0], dilations = [1, 1]>
      (%x, %x) : (!t, !t) -> !t
  return
}

// -----

!t = tensor<4x4xf32>
func.func @short_residual(%x: !t, %row: tensor<4xf32>) {
  // expected-error @+1 {{expected a residual that is like the result}}
  %y = mg.library_call #mg.matmul<sizes = [1, 4, 4, 4], lhs_layout = [0, 0, 4, 1],
      rhs_layout = [0, 0, 4, 1], residual = true> (%x, %x, %row) : (!t, !t, tensor<4xf32>) -> !t
  return
}

// -----

!t = tensor<4x4xf32>
func.func @one_factor(%x: !t) {
  // expected-error @+1 {{expected two factors, at most one bias, and one result}}
  %y = mg.library_call #mg.matmul<sizes = [1, 4, 4, 4], lhs_layout = [0, 0, 4, 1],
      rhs_layout = [0, 0, 4, 1]> (%x) : (!t) -> !t
  return
}

// -----

!t = tensor<1x2x8x8xf16>
func.func @broken_group(%q: !t) {
  // expected-error @+1 {{whole groups of heads}}
  %o = mg.library_call #mg.fused_attention<sizes = [1, 3, 2, 8, 8, 8, 8], scale = 0.5 : f64,
      query_layout = [0, 0, 64, 8], key_layout = [0, 0, 64, 8], value_layout = [0, 0, 64, 8]>
      (%q, %q, %q) : (!t, !t, !t) -> !t
  return
}

// -----

!t = tensor<1x2x8x8xf16>
func.func @short_result(%q: !t) {
  // expected-error @+1 {{cannot give 'tensor<8xf16>' from sizes}}
  %o = mg.library_call #mg.fused_attention<sizes = [1, 2, 2, 8, 8, 8, 8], scale = 0.5 : f64,
      query_layout = [0, 0, 64, 8], key_layout = [0, 0, 64, 8], value_layout = [0, 0, 64, 8]>
      (%q, %q, %q) : (!t, !t, !t) -> tensor<8xf16>
  return
}

// -----

!t = tensor<1x2x8x8xf16>
func.func @wide_lengths(%q: !t, %n: tensor<1xi64>) {
  // expected-error @+1 {{expected 1 lengths of i32, but got 'tensor<1xi64>'}}
  %o = mg.library_call #mg.fused_attention<sizes = [1, 2, 2, 8, 8, 8, 8], scale = 0.5 : f64,
      query_layout = [0, 0, 64, 8], key_layout = [0, 0, 64, 8], value_layout = [0, 0, 64, 8],
      lengths = true> (%q, %q, %q, %n, %n) : (!t, !t, !t, tensor<1xi64>, tensor<1xi64>) -> !t
  return
}

// -----

!t = tensor<2x2x3x3xf32>
func.func @no_filter(%x: !t) {
  // expected-error @+1 {{expected an input, a filter, at most one bias, and one result}}
  %y = mg.library_call #mg.fused_convolution<input = [2, 2, 3, 3], filter = [2, 2, 3, 3],
      result = [2, 2, 3, 3], strides = [1, 1], padding = [1, 1], dilations = [1, 1]>
      (%x) : (!t) -> !t
  return
}

// -----

!t = tensor<2x2x3x3xf32>
func.func @one_stride(%x: !t) {
  // expected-error @+1 {{expected two or three strides, paddings and dilations}}
  %y = mg.library_call #mg.fused_convolution<input = [2, 2, 3, 3], filter = [2, 2, 3, 3],
      result = [2, 2, 3, 3], strides = [1], padding = [1, 1], dilations = [1, 1]>
      (%x, %x) : (!t, !t) -> !t
  return
}

// -----

!t = tensor<2x2x3x3xf64>
func.func @doubles(%x: !t) {
  // expected-error @+1 {{expected f16, bf16 or f32 throughout}}
  %y = mg.library_call #mg.fused_convolution<input = [2, 2, 3, 3], filter = [2, 2, 3, 3],
      result = [2, 2, 3, 3], strides = [1, 1], padding = [1, 1], dilations = [1, 1]>
      (%x, %x) : (!t, !t) -> !t
  return
}
