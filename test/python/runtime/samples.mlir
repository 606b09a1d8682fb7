// Small entries for the runtime's tests.
!v = tensor<4xf32>
!m = tensor<2x3x4xf32>
!big = tensor<64x64xf32>

mg.mempool @kv
ml_program.global private mutable @total(dense<[10.0, 20.0, 30.0, 40.0]> : !v) : !v
ml_program.global private mutable @calls(dense<0> : tensor<3xi8>) : tensor<3xi8>

func.func @main(%x: !v {mg.name = "x"}, %y: !v {mg.name = "y"}) -> !v {
  %sum = arith.addf %x, %y : !v
  return %sum : !v
}

func.func @double(%x: !m) -> !m {
  %y = arith.addf %x, %x : !m
  return %y : !m
}

func.func @transpose(%x: !big) -> !big {
  %empty = tensor.empty() : !big
  %y = linalg.transpose ins(%x : !big) outs(%empty : !big) permutation = [1, 0]
  return %y : !big
}

func.func @add_to(%x: !v, %y: !v) -> (!v {mg.overwrites = 0}) {
  %sum = arith.addf %x, %y : !v
  return %sum : !v
}

func.func @scalars(%a: i1, %b: i8, %c: i64, %d: bf16, %e: f64) -> (i1, i8, i64, bf16, f64) {
  return %a, %b, %c, %d, %e : i1, i8, i64, bf16, f64
}

func.func @empty(%x: tensor<0x2xf32>, %y: !v) -> (tensor<0x2xf32>, !v) {
  return %x, %y : tensor<0x2xf32>, !v
}

func.func @accumulate(%x: !v) -> !v {
  %old = ml_program.global_load @total : !v
  %new = arith.addf %old, %x : !v
  ml_program.global_store @total = %new : !v
  %one = arith.constant dense<1> : tensor<3xi8>
  %before = ml_program.global_load @calls : tensor<3xi8>
  %after = arith.addi %before, %one : tensor<3xi8>
  ml_program.global_store @calls = %after : tensor<3xi8>
  return %new : !v
}

func.func @pick(%x: !v, %i: index) -> f32 {
  %element = tensor.extract %x[%i] : !v loc("model.py":12:3)
  return %element : f32
}

// Each trip transposes and adds 1, so it needs the arena and a loop of nodes.
func.func @spin(%x: !big, %trips: i64) -> !big {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %ones = arith.constant dense<1.0> : !big
  %r = scf.for %i = %zero to %trips step %one iter_args(%a = %x) -> !big : i64 {
    %empty = tensor.empty() : !big
    %t = linalg.transpose ins(%a : !big) outs(%empty : !big) permutation = [1, 0]
    %b = arith.addf %t, %ones : !big
    scf.yield %b : !big
  } loc("model.py":34:5)
  return %r : !big
}

func.func @pooled(%x: !v) -> (!v, !v) {
  mg.mempool.begin @kv
  %square = arith.mulf %x, %x : !v
  mg.mempool.end @kv
  %twice = arith.addf %x, %x : !v
  return %square, %twice : !v, !v
}

func.func @draw() -> tensor<8xf32> {
  %noise = mg.random uniform : tensor<8xf32>
  return %noise : tensor<8xf32>
}
