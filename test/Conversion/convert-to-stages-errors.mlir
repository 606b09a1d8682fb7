// RUN: monograph-opt %s --mg-convert-to-stages --split-input-file --verify-diagnostics \
// RUN:   --allow-unregistered-dialect

// Every problem is reported in one run, and each type once.
func.func @types(
    // expected-error @+1 {{the type 'tensor<?xf32>' is not supported; only values in a function may have '?'}}
    %dynamic: tensor<?xf32>,
    // expected-error @+1 {{give it a rank}}
    %unranked: tensor<*xf32>,
    // expected-error @+1 {{the type 'memref<4xf32>' is not supported; use a tensor}}
    %buffer: memref<4xf32>,
    // expected-error @+1 {{use f8E4M3FN, f8E5M2, f16, bf16, f32, f64, i1, i8, i16, i32, i64 or index}}
    %unsigned: tensor<4xui8>,
    // expected-error @+1 {{use a dense tensor without an encoding}}
    %encoded: tensor<4xf32, "sparse">,
    // expected-error @+1 {{the limit is 1099511627776 elements}}
    %huge: tensor<4294967296x4294967296xf32>,
    // expected-error @+1 {{the limit is 32 dimensions}}
    %deep: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>,
    %n: i64) {
  %same = math.exp %dynamic : tensor<?xf32>
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%buffer : memref<4xf32>)
  // expected-error @+1 {{the type 'i128' is not supported}}
  %wide = arith.extsi %n : i64 to i128
  return
}

// -----

mg.mempool @kv
func.func @ops(%n: index, %x: tensor<4xf32>, %wide: f64) {
  // expected-error @+1 {{'bufferization.dealloc_tensor' op is not supported; the input may use func}}
  bufferization.dealloc_tensor %x : tensor<4xf32>
  // expected-error @+1 {{is not supported; lower it first with mlir-opt's tosa-to-scf}}
  %tosa = "tosa.exp"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @+1 {{is not supported; run mg-inline-calls first}}
  call @ops(%n, %x, %wide) : (index, tensor<4xf32>, f64) -> ()
  // expected-error @+1 {{is not supported; run mg-hoist-pools first}}
  mg.mempool.begin @kv
  // expected-error @+1 {{is not supported; use scf.if, scf.index_switch, scf.for or scf.while}}
  scf.parallel (%i) = (%n) to (%n) step (%n) {
  }
  // expected-error @+1 {{expected a constant that numbers a dimension of 'tensor<4xf32>'}}
  %size = tensor.dim %x, %n : tensor<4xf32>
  // expected-error @+1 {{can only round 'to_nearest_even'}}
  %narrow = arith.truncf %wide downward : f64 to f32
  // expected-error @+1 {{expected a value written as a number, 'dense' or 'dense_resource'}}
  %sparse = arith.constant sparse<[[1]], [2]> : tensor<4xi32>
  // expected-error @+1 {{expected the resource 'elided' to hold 16 bytes, but it holds 0}}
  %elided = arith.constant dense_resource<elided> : tensor<4xi32>
  // expected-error @+1 {{visits more than 72057594037927936 points, which is the limit}}
  mg.map [4294967296, 4294967296] {
  }
  return
}

// -----

// expected-error @+1 {{expected a body of one block; write branches and loops with scf or mg ops}}
func.func @blocks() {
  cf.br ^next
^next:
  return
}

// -----

func.func @tensor_in_a_body(%x: tensor<4xf32>) {
  // expected-note @+1 {{the body starts here}}
  %r = tensor.generate {
  ^bb0(%i: index):
    // expected-error @+1 {{cannot be in the body of 'tensor.generate', which may only compute scalars}}
    %y = math.exp %x : tensor<4xf32>
    %v = tensor.extract %y[%i] : tensor<4xf32>
    tensor.yield %v : f32
  } : tensor<4xf32>
  return
}

// -----

#each = affine_map<(i) -> (i)>
func.func @running_sum(%x: tensor<4xf32>, %total: tensor<f32>) {
  // expected-error @+1 {{if they depend on one another, reduce the same loops; split the op}}
  %r:2 = linalg.generic {indexing_maps = [#each, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
      outs(%x, %total : tensor<4xf32>, tensor<f32>) {
  ^bb0(%term: f32, %old: f32):
    %new = arith.addf %old, %term : f32
    linalg.yield %new, %new : f32, f32
  } -> (tensor<4xf32>, tensor<f32>)
  return
}

// -----

func.func @linalg(%x: tensor<4xf32>, %filter: tensor<1x3x3x1xf32>, %tiles: tensor<4x4x1x1xf32>) {
  // expected-error @+1 {{is not supported; write it as linalg.generic}}
  %a = linalg.winograd_filter_transform fmr(F_2_3) ins(%filter : tensor<1x3x3x1xf32>)
      outs(%tiles : tensor<4x4x1x1xf32>) -> tensor<4x4x1x1xf32>
  // expected-error @+1 {{expected to write at least one tensor}}
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) {
  ^bb0(%v: f32):
    linalg.yield
  }
  // expected-error @+1 {{expected positive constant divisors in affine_map<(d0) -> (d0 floordiv -4 + 1)>}}
  %b = linalg.generic {iterator_types = ["parallel"],
      indexing_maps = [affine_map<(i) -> (i floordiv -4 + 1)>, affine_map<(i) -> (i)>]}
      ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) {
  ^bb0(%v: f32, %old: f32):
    linalg.yield %v : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @affine(%n: index) {
  // expected-error @+1 {{modulo by non-positive value is not supported}}
  %r = affine.apply affine_map<(i) -> (i mod 0)>(%n)
  return
}

// -----

// expected-error @+1 {{expected a value of type 'tensor<4xi32>', but it has type 'tensor<2xi32>'}}
ml_program.global private @short(dense<[1, 2]> : tensor<2xi32>) : tensor<4xi32>
// expected-error @+1 {{expected the generator to be a mutable 'tensor<2xi64>'}}
ml_program.global private mutable @generator : tensor<2xi32> {mg.generator}
// expected-error @+1 {{is not supported in the module, which may hold func.func}}
module {
}
// expected-error @+1 {{expected 'mg.overwrites' on result 0 to number an argument of type 'f32'}}
func.func @overwrites(%x: f32, %n: i32) -> (f32 {mg.overwrites = 1}) {
  return %x : f32
}

// -----

// expected-error @+1 {{expected a public function, such as 'func.func @main'}}
module {
}

// -----

func.func @softmax_of_integers(%x: tensor<4xi32>) -> tensor<4xi32> {
  // expected-error @+1 {{expected an input and an output of one float type}}
  %y = linalg.softmax dimension(0) ins(%x : tensor<4xi32>) outs(%x : tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
