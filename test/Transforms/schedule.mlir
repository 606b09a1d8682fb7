// RUN: monograph-opt %s --monograph-lower='from=planned to=scheduled target=sm_90' \
// RUN:   | monograph-opt --mg-verify-level=level=scheduled | FileCheck %s
// RUN: monograph-opt %s --mg-schedule | FileCheck %s --check-prefix=HOST --implicit-check-not=mg.early

!rows = tensor<512x1024xf32>
!buffer = memref<512x1024xf32>

// HOST: mg.grid = #mg.grid<blocks = {{[0-9]+}}, threads = 1,

// CHECK-LABEL: mg.kernel @normalize
// CHECK: mg.barriers = #mg.barriers<>, mg.places = #mg.places<results = [0]
// CHECK-SAME: mg.tiling = #mg.tiling<lanes = 4, row_wise = true, team = {{32|64}}
// CHECK: mg.barriers = #mg.barriers<start = true>, mg.places = #mg.places<results = [-1]>
// CHECK: mg.grid = #mg.grid<blocks = 128, threads = 256, rows_per_block = 4, hoisted_bytes = 224, reason =
mg.kernel @normalize rows 512 replicated [false, false] {
^bb0(%x: !rows):
  %sums = mg.reduce add [1024] -> tensor<512xf32> {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !rows
    mg.yield %v : f32
  }
  %y = mg.map [512, 1024] -> !rows {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !rows
    %sum = mg.load %sums affine_map<(i, j) -> (i)> : tensor<512xf32>
    %part = arith.divf %v, %sum : f32
    mg.yield %part : f32
  }
  mg.yield %y : !rows
}

// What is written by hand is kept, and the rest is chosen to go with it.
// CHECK-LABEL: mg.kernel @tuned
// CHECK: mg.places = #mg.places<results = [64]>, mg.tiling = #mg.tiling<lanes = 2, row_wise = true, team = 8>
// CHECK: mg.grid = #mg.grid<blocks = 32, threads = 128, rows_per_block = 16, hoisted_bytes = 224, reason = "it was written by hand">
mg.kernel @tuned rows 512 replicated [false, false] {
^bb0(%x: !rows):
  %sums = mg.reduce add [1024] -> tensor<512xf32> {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !rows
    mg.yield %v : f32
  } {mg.tiling = #mg.tiling<lanes = 2, row_wise = true, team = 8>, mg.places = #mg.places<results = [64]>}
  %y = mg.map [512, 1024] -> !rows {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !rows
    %sum = mg.load %sums affine_map<(i, j) -> (i)> : tensor<512xf32>
    %part = arith.divf %v, %sum : f32
    mg.yield %part : f32
  }
  mg.yield %y : !rows
} {mg.grid = #mg.grid<threads = 128, rows_per_block = 16>}

// Only what no earlier kernel writes may be read early. A kernel that shares a
// launch takes its threads, in a copy if it has others elsewhere.
// CHECK-LABEL: func @main
// CHECK: mg.run @normalize(%arg0) -> (%arg1) {mg.early = array<i32: 0>, mg.prefetch}
// CHECK: mg.run @tuned(%arg1) -> (%arg2) :
// CHECK: mg.run @normalize_0(%arg0) -> (%arg3) {mg.early = array<i32: 0>, mg.prefetch}
func.func @main(%x: !buffer, %a: !buffer {mg.result}, %b: !buffer {mg.result}, %c: !buffer {mg.result})
    attributes {mg.arenas = {}} {
  %0 = mg.launch { mg.run @normalize(%x) -> (%a) : (!buffer) -> !buffer }
  mg.launch after(%0) {
    mg.run @tuned(%a) -> (%b) : (!buffer) -> !buffer
    mg.run @normalize(%x) -> (%c) : (!buffer) -> !buffer
  }
  return
}

// One row of wide tiles streams its weights, two blocks to a multiprocessor.
// CHECK-LABEL: mg.kernel @batch
// CHECK: mg.tiling = #mg.tiling<lanes = 4, streams = true>
// CHECK: mg.grid = #mg.grid<blocks = 512, threads = 256, tile_height = 32, tile_width = 32, hoisted_bytes = 64, blocks_per_multiprocessor = 2,
mg.kernel @batch rows 524288 replicated [false] {
^bb0(%x: tensor<32x2048xbf16>, %w: tensor<16384x2048xbf16>):
  %y = mg.reduce add [2048] -> tensor<32x16384xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<32x2048xbf16>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<16384x2048xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  }
  mg.yield %y : tensor<32x16384xf32>
}

!batch = memref<32x2048xbf16>
!weights = memref<16384x2048xbf16>
!product = memref<32x16384xf32>

// Its blocks come in several waves, so it prefetches nothing.
// CHECK-LABEL: func @waves
// CHECK: mg.run @batch({{.*}} {mg.early = array<i32: 0, 1>}
func.func @waves(%x: !batch, %w: !weights, %y: !product {mg.result}) attributes {mg.arenas = {}} {
  mg.launch { mg.run @batch(%x, %w) -> (%y) : (!batch, !weights) -> !product }
  return
}
