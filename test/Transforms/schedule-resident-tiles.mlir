// RUN: monograph-opt %s --monograph-lower='from=buffered to=scheduled target=sm_90 cond=graph' \
// RUN:   | FileCheck %s --check-prefix=GRAPH
// RUN: monograph-opt %s --monograph-lower='from=buffered to=scheduled target=sm_90 cond=resident' -o %t
// RUN: FileCheck %s --implicit-check-not=streams < %t
// RUN: sed 's/tiling<lanes = 4>/tiling<lanes = 4, streams = true>/' %t \
// RUN:   | not monograph-opt --mg-verify-plan 2>&1 | FileCheck %s --check-prefix=BY-HAND

// A streaming load is for device memory alone, and here a factor is on chip.
// GRAPH: streams = true
// CHECK: tile_height = 32, tile_width = 32
// CHECK: mg.hold {{.*}} memref<2x32x384xbf16>
// BY-HAND: error: 'mg.run' op cannot stream a factor in a resident node

!flag = memref<i1>
!factor = memref<2x32x384xbf16>
!product = memref<2x32x32xf32>

mg.kernel @negate rows 24576 replicated [false] {
^bb0(%x: tensor<2x32x384xbf16>):
  %y = mg.map [2, 32, 384] -> tensor<2x32x384xbf16> {
    %v = mg.load %x affine_map<(b, m, k) -> (b, m, k)> : tensor<2x32x384xbf16>
    %negated = arith.negf %v : bf16
    mg.yield %negated : bf16
  }
  mg.yield %y : tensor<2x32x384xbf16>
}

mg.kernel @gram rows 2048 replicated [false] {
^bb0(%x: tensor<2x32x384xbf16>):
  %y = mg.reduce add [384] -> tensor<2x32x32xf32> {
    %a = mg.load %x affine_map<(b, m, n, k) -> (b, m, k)> : tensor<2x32x384xbf16>
    %b = mg.load %x affine_map<(b, m, n, k) -> (b, n, k)> : tensor<2x32x384xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  } {mg.product = #mg.product<lowering = tiles>}
  mg.yield %y : tensor<2x32x32xf32>
}

func.func @main(%p: !flag, %x: !factor, %y: !product {mg.result}) {
  mg.while %p : !flag {
    %negated = mg.alloc : !factor
    mg.launch { mg.run @negate(%x) -> (%negated) : (!factor) -> !factor }
    mg.launch { mg.run @gram(%negated) -> (%y) : (!factor) -> !product }
    mg.yield %p : !flag
  }
  return
}
