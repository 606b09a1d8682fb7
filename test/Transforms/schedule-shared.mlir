// RUN: monograph-opt %s --monograph-lower='from=buffered to=scheduled target=sm_90 cond=cluster' -o %t
// RUN: FileCheck %s < %t
// RUN: monograph-opt %t --mg-schedule --mg-verify-plan | diff - %t
// RUN: monograph-compile %t --from=scheduled --emit=ptx -o - | FileCheck %s --check-prefix=CLUSTER
// RUN: monograph-compile %s --from=buffered --target=sm_90 --cond=grid --emit=ptx -o - | FileCheck %s --check-prefix=GRID
// RUN: monograph-opt %s --monograph-lower='from=buffered target=sm_80 cond=cluster' | FileCheck %s --check-prefix=OLD
// RUN: monograph-compile %s --from=buffered --target=sm_90 --multiprocessors=114 --cond=cluster --to=graph -o - | FileCheck %s --check-prefix=SMALLER

// CLUSTER: .minnctapersm 1
// CLUSTER: .reqnctapercluster 16, 1, 1
// CLUSTER: barrier.cluster.arrive
// CLUSTER-NEXT: barrier.cluster.wait
// CLUSTER: mapa
// CLUSTER: st.relaxed.cluster.shared::cluster.b64
// CLUSTER: ld.relaxed.cluster.shared.b64
// GRID: fence.acq_rel.gpu
// GRID: atom.{{.*}}add
// GRID: ld.acquire.gpu
// A packet must travel in one piece.
// GRID: st.relaxed.gpu.global.b64
// GRID: ld.relaxed.gpu.global.b64
// SMALLER: resident in a cluster of 8 blocks
// OLD: lowering = "resident in one block"

!flag = memref<i1>
!state = memref<65536xf32>
!sums = memref<64xf32>

mg.kernel @scale rows 65536 replicated [false] {
^bb0(%x: tensor<65536xf32>, %w: tensor<65536xf32>):
  %y = mg.map [65536] -> tensor<65536xf32> {
    %v = mg.load %x affine_map<(d0) -> (d0)> : tensor<65536xf32>
    %f = mg.load %w affine_map<(d0) -> (d0)> : tensor<65536xf32>
    %p = arith.mulf %v, %f : f32
    mg.yield %p : f32
  }
  mg.yield %y : tensor<65536xf32>
}

mg.kernel @sum rows 64 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %s = mg.reduce add [1024] -> tensor<64xf32> {
    %v = mg.load %x affine_map<(d0, d1) -> (d0 * 1024 + d1)> : tensor<65536xf32>
    mg.yield %v : f32
  }
  mg.yield %s : tensor<64xf32>
}

mg.kernel @test rows 1 replicated [false] {
^bb0(%s: tensor<64xf32>):
  %p = mg.map [] -> tensor<i1> {
    %v = mg.load %s affine_map<() -> (63)> : tensor<64xf32>
    %one = arith.constant 1.0 : f32
    %large = arith.cmpf ogt, %v, %one : f32
    mg.yield %large : i1
  }
  mg.yield %p : tensor<i1>
}

mg.kernel @blur rows 65536 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %y = mg.map [65536] -> tensor<65536xf32> {
    %before = mg.load %x affine_map<(d0) -> (d0 - 7)> : tensor<65536xf32>
    %after = mg.load %x affine_map<(d0) -> (d0 + 1)> : tensor<65536xf32>
    %s = arith.addf %before, %after : f32
    mg.yield %s : f32
  }
  mg.yield %y : tensor<65536xf32>
}

mg.kernel @reverse rows 65536 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %y = mg.map [65536] -> tensor<65536xf32> {
    %v = mg.load %x affine_map<(d0) -> (65535 - d0)> : tensor<65536xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<65536xf32>
}

// Each block owns a slice of the state and of the weights, is sent all the sums,
// and works out the predicate for itself.
// CHECK-LABEL: func @main(
// CHECK: mg.resident cluster blocks 16 threads
// CHECK-NEXT: mg.hold %{{[0-9]+}} at {{[0-9]+}} : memref<i1>
// CHECK-NEXT: mg.hold %arg2 at {{[0-9]+}} slice 4096 :
// CHECK-NEXT: mg.hold %arg1 at {{[0-9]+}} slice 4096 :
// CHECK: mg.while_node
// CHECK: mg.hold {{.*}} slice 4 mail {{[0-9]+}} : memref<64xf32>
// CHECK-NOT: mg.exchanges
func.func @main(%x: !state, %w: !state, %y: !state {mg.result}) {
  %p = mg.alloc : !flag
  %first = mg.alloc : !sums
  mg.launch { mg.run @scale(%x, %w) -> (%y) : (!state, !state) -> !state }
  mg.launch { mg.run @sum(%y) -> (%first) : (!state) -> !sums }
  mg.launch { mg.run @test(%first) -> (%p) : (!sums) -> !flag }
  mg.while %p : !flag {
    %sums = mg.alloc : !sums
    mg.launch { mg.run @scale(%y, %w) -> (%y) : (!state, !state) -> !state }
    mg.launch { mg.run @sum(%y) -> (%sums) : (!state) -> !sums }
    mg.launch { mg.run @test(%sums) -> (%p) : (!sums) -> !flag }
    mg.yield %p : !flag
  }
  return
}

// A block that reads just past its slice is sent that much.
// CHECK-LABEL: func @near(
// CHECK: mg.hold %arg2 at {{[0-9]+}} slice 4096 halo 8 mail
// CHECK-NOT: mg.exchanges
func.func @near(%x: !state, %w: !state, %y: !state {mg.result}) {
  %p = mg.alloc : !flag
  %first = mg.alloc : !sums
  mg.launch { mg.run @scale(%x, %w) -> (%y) : (!state, !state) -> !state }
  mg.launch { mg.run @sum(%y) -> (%first) : (!state) -> !sums }
  mg.launch { mg.run @test(%first) -> (%p) : (!sums) -> !flag }
  mg.while %p : !flag {
    %moved = mg.alloc : !state
    %sums = mg.alloc : !sums
    mg.launch { mg.run @blur(%y) -> (%moved) : (!state) -> !state }
    mg.launch { mg.run @scale(%moved, %w) -> (%y) : (!state, !state) -> !state }
    mg.launch { mg.run @sum(%moved) -> (%sums) : (!state) -> !sums }
    mg.launch { mg.run @test(%sums) -> (%p) : (!sums) -> !flag }
    mg.yield %p : !flag
  }
  return
}

// What is read from afar stays in device memory. The blocks meet before they
// overwrite it, and the mail after that serves for the next trip's read.
// CHECK-LABEL: func @far(
// CHECK-NOT: mg.hold %arg2
// CHECK: mg.run @reverse
// CHECK-NEXT: }{{$}}
// CHECK: mg.run @scale
// CHECK-NEXT: mg.exchanges = #mg.exchanges<start = true>
// CHECK: mg.run @sum
// CHECK-NEXT: mg.exchanges = #mg.exchanges<mail = true>
func.func @far(%x: !state, %w: !state, %y: !state {mg.result}) {
  %p = mg.alloc : !flag
  %first = mg.alloc : !sums
  mg.launch { mg.run @scale(%x, %w) -> (%y) : (!state, !state) -> !state }
  mg.launch { mg.run @sum(%y) -> (%first) : (!state) -> !sums }
  mg.launch { mg.run @test(%first) -> (%p) : (!sums) -> !flag }
  mg.while %p : !flag {
    %moved = mg.alloc : !state
    %sums = mg.alloc : !sums
    mg.launch { mg.run @reverse(%y) -> (%moved) : (!state) -> !state }
    mg.launch { mg.run @scale(%moved, %w) -> (%y) : (!state, !state) -> !state }
    mg.launch { mg.run @sum(%moved) -> (%sums) : (!state) -> !sums }
    mg.launch { mg.run @test(%sums) -> (%p) : (!sums) -> !flag }
    mg.yield %p : !flag
  }
  return
}

// Mail from every block shows that all have finished reading. A store to device
// memory goes first, as the next exchange must wait for it.
// CHECK-LABEL: func @far_after_mail(
// CHECK: mg.run @reverse
// CHECK-NEXT: mg.exchanges = #mg.exchanges<start = true>
// CHECK-NOT: mg.exchanges
// CHECK: mg.run @scale
// CHECK-NEXT: mg.run @test
// CHECK-NOT: mg.exchanges
func.func @far_after_mail(%x: !state, %w: !state, %y: !state {mg.result}) {
  %p = mg.alloc : !flag
  %first = mg.alloc : !sums
  mg.launch { mg.run @scale(%x, %w) -> (%y) : (!state, !state) -> !state }
  mg.launch { mg.run @sum(%y) -> (%first) : (!state) -> !sums }
  mg.launch { mg.run @test(%first) -> (%p) : (!sums) -> !flag }
  mg.while %p : !flag {
    %moved = mg.alloc : !state
    %sums = mg.alloc : !sums
    mg.launch { mg.run @reverse(%y) -> (%moved) : (!state) -> !state }
    mg.launch { mg.run @sum(%moved) -> (%sums) : (!state) -> !sums }
    mg.launch {
      mg.run @test(%sums) -> (%p) : (!sums) -> !flag
      mg.run @scale(%moved, %w) -> (%y) : (!state, !state) -> !state
    }
    mg.yield %p : !flag
  }
  return
}
