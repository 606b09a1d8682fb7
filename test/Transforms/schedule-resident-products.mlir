// RUN: monograph-opt %s -split-input-file --monograph-lower='from=buffered to=scheduled target=sm_90 cond=grid' \
// RUN:   | FileCheck %s

!flag = memref<i1>
!rows = memref<100x500xf32>
!weights = memref<500x100xf32>
!product = memref<100x100xf32>

// A warp reads neighbouring weights, though the other factor is as large.
// CHECK-LABEL: mg.kernel @by_column
// CHECK: #mg.tiling<
// CHECK-NOT: row_wise
// CHECK: mg.grid
mg.kernel @by_column rows 100 replicated [false] {
^bb0(%x: tensor<100x500xf32>, %w: tensor<500x100xf32>):
  %y = mg.reduce add [500] -> tensor<100x100xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<100x500xf32>
    %b = mg.load %w affine_map<(m, n, k) -> (k, n)> : tensor<500x100xf32>
    %term = arith.mulf %a, %b : f32
    mg.yield %term : f32
  }
  mg.yield %y : tensor<100x100xf32>
}

func.func @main(%p: !flag, %x: !rows, %w: !weights, %y: !product {mg.result}) {
  mg.while %p : !flag {
    mg.launch { mg.run @by_column(%x, %w) -> (%y) : (!rows, !weights) -> !product }
    mg.yield %p : !flag
  }
  return
}

// -----

!flag = memref<i1>
!rows = memref<40x256xf32>
!weights = memref<528x256xf32>
!product = memref<40x528xf32>

// Beside the most that fusion replicates, a block takes its rows in one turn.
// CHECK-LABEL: mg.kernel @replicates
// CHECK: #mg.grid<blocks = 132,
mg.kernel @replicates rows 21120 replicated [true, false] {
^bb0(%x: tensor<40x256xf32>, %w: tensor<528x256xf32>):
  %negated = mg.map [40, 256] -> tensor<40x256xf32> {
    %v = mg.load %x affine_map<(m, k) -> (m, k)> : tensor<40x256xf32>
    %n = arith.negf %v : f32
    mg.yield %n : f32
  }
  %y = mg.reduce add [256] -> tensor<40x528xf32> {
    %a = mg.load %negated affine_map<(m, n, k) -> (m, k)> : tensor<40x256xf32>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<528x256xf32>
    %term = arith.mulf %a, %b : f32
    mg.yield %term : f32
  }
  mg.yield %y : tensor<40x528xf32>
}

func.func @main(%p: !flag, %x: !rows, %w: !weights, %y: !product {mg.result}) {
  mg.while %p : !flag {
    mg.launch { mg.run @replicates(%x, %w) -> (%y) : (!rows, !weights) -> !product }
    mg.yield %p : !flag
  }
  return
}
