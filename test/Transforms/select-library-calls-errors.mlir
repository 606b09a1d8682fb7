// RUN: monograph-opt %s --mg-select-library-calls --split-input-file --verify-diagnostics

func.func @odd_depth(%x: tensor<16x9xf32>, %w: tensor<16x9xf32>) -> tensor<16x16xf32> {
  // expected-error @below {{cannot run as 'tiles': tiles need one product}}
  %y = mg.reduce add [9] -> tensor<16x16xf32> {
    %u = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<16x9xf32>
    %v = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<16x9xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  } {mg.product = #mg.product<lowering = tiles>}
  return %y : tensor<16x16xf32>
}

// -----

func.func @vector(%x: tensor<1x8xf32>, %w: tensor<16x8xf32>) -> tensor<1x16xf32> {
  // expected-error @below {{cannot run as 'library': it is not a product of two matrices}}
  %y = mg.reduce add [8] -> tensor<1x16xf32> {
    %u = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<1x8xf32>
    %v = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<16x8xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  } {mg.product = #mg.product<lowering = library>}
  return %y : tensor<1x16xf32>
}
