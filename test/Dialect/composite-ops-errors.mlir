// RUN: monograph-opt %s --split-input-file --verify-diagnostics

func.func @more_than_there_are(%x: tensor<4xf32>) {
  // expected-error @below {{expected results like 'tensor<4xf32>', or shorter along dimension 0}}
  %values, %indices = mg.sort %x dim 0 : tensor<4xf32> -> tensor<5xf32>, tensor<5xi64>
  return
}

// -----

func.func @unsigned_floats(%x: tensor<4xf32>) {
  // expected-error @below {{cannot sort floats as unsigned}}
  %values, %indices = mg.sort unsigned %x dim 0 : tensor<4xf32> -> tensor<4xf32>, tensor<4xi64>
  return
}

// -----

func.func @no_such_dimension(%x: tensor<4xf32>) {
  // expected-error @below {{expected a dimension of 'tensor<4xf32>', but got -1}}
  %y = mg.scan add %x dim -1 : tensor<4xf32>
  return
}

// -----

func.func @channels_differ(%x: tensor<1x3x8xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @below {{cannot match the batches and channels}}
  %y = mg.convolution %x, %w strides [1] padding [0] dilations [1] groups 1
      : (tensor<1x3x8xf32>, tensor<4x2x3xf32>) -> tensor<1x4x6xf32>
  return
}

// -----

func.func @cholesky_not_square(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{expected square matrices, but got 'tensor<2x3xf32>'}}
  %l, %info = mg.cholesky %a : tensor<2x3xf32> -> tensor<i32>
  return
}

// -----

func.func @lu_with_too_many_pivots(%a: tensor<5x3x2xf32>) {
  // expected-error @+1 {{expected the shape [5, 2], but got 'tensor<5x3xi32>'}}
  %lu, %pivots, %info = mg.lu %a : tensor<5x3x2xf32> -> tensor<5x3xi32>, tensor<5xi32>
  return
}

// -----

func.func @solve_for_other_rows(%a: tensor<2x2xf32>, %b: tensor<3x1xf32>) {
  // expected-error @+1 {{expected the shape [2, 1], but got 'tensor<3x1xf32>'}}
  %x = mg.triangular_solve %a, %b : tensor<2x2xf32>, tensor<3x1xf32>
  return
}

// -----

func.func @two_strides(%x: tensor<1x2x8xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @below {{expected 2 paddings and dilations, and tensors of rank 4}}
  %y = mg.convolution %x, %w strides [1, 1] padding [0] dilations [1] groups 1
      : (tensor<1x2x8xf32>, tensor<4x2x3xf32>) -> tensor<1x4x6xf32>
  return
}

// -----

func.func @narrower_result(%x: tensor<1x2x8xf32>, %w: tensor<4x2x3xf32>) {
  // expected-error @below {{cannot give 'tensor<1x4x6xf16>' from 'tensor<1x2x8xf32>'}}
  %y = mg.convolution %x, %w strides [1] padding [0] dilations [1] groups 1
      : (tensor<1x2x8xf32>, tensor<4x2x3xf32>) -> tensor<1x4x6xf16>
  return
}

// -----

!rows = tensor<2x0xf32>
func.func @no_scores(%x: !rows, %k: tensor<i64>, %p: tensor<f32>) {
  // expected-error @below {{expected rows of 1 to 2147483647 scores}}
  %y = mg.sample %x, %x top_k %k top_p %p : !rows -> tensor<2xi64>
  return
}

// -----

!rows = tensor<2x5xf32>
func.func @too_many_tokens(%x: !rows, %k: tensor<i64>, %p: tensor<f32>) {
  // expected-error @below {{expected a result for each of 2 rows}}
  %y = mg.sample %x, %x top_k %k top_p %p : !rows -> tensor<3xi64>
  return
}
