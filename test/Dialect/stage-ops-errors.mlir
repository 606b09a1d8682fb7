// RUN: monograph-opt %s --split-input-file --verify-diagnostics

func.func @yields_another_type() {
  // expected-error @+1 {{expected the body to yield ('f32'), but it yields ('i32')}}
  %r = mg.map [4] -> tensor<4xf32> {
    %zero = arith.constant 0 : i32
    mg.yield %zero : i32
  }
  return
}

// -----

func.func @has_another_shape() {
  // expected-error @+1 {{expected results of shape [4], but one is 'tensor<5xi32>'}}
  %r = mg.map [4] -> tensor<5xi32> {
    %zero = arith.constant 0 : i32
    mg.yield %zero : i32
  }
  return
}

// -----

func.func @negative_extent() {
  // expected-error @+1 {{expected no negative extent}}
  mg.map [-1] {
  }
  return
}

// -----

func.func @wrong_combiner() {
  // expected-error @+1 {{cannot combine 'f32' with 'xor'}}
  %r = mg.reduce xor [4] -> tensor<f32> {
    %zero = arith.constant 0.0 : f32
    mg.yield %zero : f32
  }
  return
}

// -----

func.func @scatter_whose_order_would_show(%x: tensor<f32>) {
  // expected-error @+1 {{expected 'accumulate by' max, min, umax or umin}}
  %y = mg.scatter accumulate by mul [4] into %x : tensor<f32> {
    %two = arith.constant 2.0 : f32
    mg.yield %two : f32
  }
  return
}

// -----

func.func @scatter_with_the_wrong_extreme(%x: tensor<f32>) {
  // expected-error @+1 {{cannot combine 'f32' with 'umax'}}
  %y = mg.scatter accumulate by umax [4] into %x : tensor<f32> {
    %two = arith.constant 2.0 : f32
    mg.yield %two : f32
  }
  return
}

// -----

func.func @load_outside_a_stage(%x: tensor<f32>) {
  // expected-error @+1 {{expected to be in mg.map, mg.reduce or mg.scatter}}
  %v = mg.load %x affine_map<() -> ()> : tensor<f32>
  return
}

// -----

func.func @map_of_another_rank(%x: tensor<4xf32>) {
  mg.map [4, 4] {
    // expected-error @+1 {{expected a map with 2 dimensions, 0 symbols and 1 results}}
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<4xf32>
  }
  return
}

// -----

func.func @not_affine(%at: tensor<index>) {
  mg.map [4] {
    %s = mg.load %at affine_map<(i) -> ()> : tensor<index>
    // expected-error @+1 {{expected constant factors and positive constant divisors}}
    %i = mg.index affine_map<(i)[s] -> (i * s)>[%s]
  }
  return
}

// -----

// expected-error @+1 {{expected 0 entries in 'replicated', but got 1}}
mg.kernel @flags rows 1 replicated [true] {
}

// -----

// expected-error @+1 {{expected its 3 rows to divide the 4 outputs of a stage}}
mg.kernel @uneven rows 3 replicated [false] {
  // expected-note @+1 {{the stage is here}}
  mg.map [4] {
  }
}

// -----

// expected-note @+1 {{the kernel takes () and yields ()}}
mg.kernel @empty rows 1 replicated [] {
}

func.func @too_many_operands(%x: tensor<4xf32>) {
  // expected-error @+1 {{does not match its kernel}}
  mg.dispatch @empty(%x) : (tensor<4xf32>) -> ()
  return
}
