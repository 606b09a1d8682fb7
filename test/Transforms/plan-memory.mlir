// RUN: monograph-opt %s --mg-lower-cond=cond=native --mg-plan-memory | FileCheck %s
// RUN: monograph-opt %s --mg-lower-cond=cond=paired --mg-plan-memory --mg-plan-memory \
// RUN:   --mg-order-nodes --mg-verify-plan | FileCheck %s

!kib = memref<256xf32>
!flag = memref<i1>

mg.mempool @kv budget 1024

mg.kernel @step rows 256 replicated [false] {
^bb0(%x: tensor<256xf32>):
  %y = mg.map [256] -> tensor<256xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<256xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<256xf32>
}

// CHECK-LABEL: func @chain(
// CHECK-SAME: mg.arenas = {default = array<i64: 2048, 2048>, kv = array<i64: 1024, 1024>}
// CHECK-NEXT: %[[A:.*]] = mg.alloc at [[#OFFSET:]] :
// CHECK: mg.run @step(%arg0) -> (%[[A]])
// CHECK: %[[B:.*]] = mg.alloc at [[#1024 - OFFSET]] :
// CHECK: mg.run @step(%[[A]]) -> (%[[B]])
// CHECK: mg.dealloc %[[A]]
// CHECK-NEXT: mg.alloc at [[#OFFSET]] :
// CHECK: mg.dealloc %[[B]]
// CHECK-NEXT: %[[UNREAD:.*]] = mg.alloc in @kv at 0 :
// CHECK: mg.dealloc %[[UNREAD]]
// CHECK-NOT: mg.alloc
func.func @chain(%x: !kib) {
  %a = mg.alloc : !kib
  %b = mg.alloc : !kib
  %c = mg.alloc : !kib
  %unread = mg.alloc in @kv : !kib
  %unused = mg.alloc : !kib
  mg.launch { mg.run @step(%x) -> (%a) : (!kib) -> !kib }
  mg.launch { mg.run @step(%a) -> (%b) : (!kib) -> !kib }
  mg.launch { mg.run @step(%b) -> (%c) : (!kib) -> !kib }
  mg.launch { mg.run @step(%c) -> (%unread) : (!kib) -> !kib }
  return
}

// CHECK-LABEL: func @runs_of_one_launch_are_concurrent(
// CHECK-SAME: default = array<i64: 2048, 2048>
func.func @runs_of_one_launch_are_concurrent(%x: !kib) {
  %a = mg.alloc : !kib
  %b = mg.alloc : !kib
  mg.launch {
    mg.run @step(%x) -> (%a) : (!kib) -> !kib
    mg.run @step(%x) -> (%b) : (!kib) -> !kib
  }
  return
}

// In each arm one buffer dies before the next is born.
// CHECK-LABEL: func @arms_share(
// CHECK-SAME: default = array<i64: 1024, 1024>
func.func @arms_share(%p: !flag, %x: !kib {mg.mutated}) {
  %before = mg.alloc : !kib
  %after = mg.alloc : !kib
  mg.launch { mg.run @step(%x) -> (%before) : (!kib) -> !kib }
  mg.cond %p : !flag {
    %local = mg.alloc : !kib
    mg.launch { mg.run @step(%x) -> (%local) : (!kib) -> !kib }
    mg.launch { mg.run @step(%local) -> (%x) : (!kib) -> !kib }
    mg.launch { mg.run @step(%x) -> (%after) : (!kib) -> !kib }
  } else {
    mg.launch { mg.run @step(%before) -> (%x) : (!kib) -> !kib }
    mg.launch { mg.run @step(%x) -> (%after) : (!kib) -> !kib }
  }
  mg.launch { mg.run @step(%after) -> (%x) : (!kib) -> !kib }
  return
}

// The next trip reads the outer buffer again. The counter takes 8 bytes.
// CHECK-LABEL: func @back_edge(
// CHECK-SAME: default = array<i64: 2056, 2056>
func.func @back_edge(%p: !flag, %x: !kib {mg.mutated}) {
  %outer = mg.alloc : !kib
  mg.launch { mg.run @step(%x) -> (%outer) : (!kib) -> !kib }
  mg.while %p : !flag {
    %first = mg.alloc : !kib
    %second = mg.alloc : !kib
    mg.launch { mg.run @step(%outer) -> (%x) : (!kib) -> !kib }
    mg.launch { mg.run @step(%x) -> (%first) : (!kib) -> !kib }
    mg.launch { mg.run @step(%x) -> (%second) : (!kib) -> !kib }
    mg.yield %p : !flag
  }
  return
}

// CHECK-LABEL: func @library_alignment(
// CHECK-SAME: default = array<i64: 272, 32>
func.func @library_alignment(%x: memref<2x2xf32>) {
  %y = mg.alloc : memref<2x2xf32>
  %work = mg.alloc : memref<16xi8>
  mg.gemm_node [1, 2, 2, 2] %x [0, 0, 2, 1], %x [0, 0, 2, 1] -> %y workspace(%work : memref<16xi8>)
      : memref<2x2xf32>, memref<2x2xf32>, memref<2x2xf32>
  return
}
