// RUN: monograph-opt %s --mg-set-target=name=sm_90 --mg-make-resident='always scope=grid' --mg-lower-cond --mg-alternate-buffers | FileCheck %s
// RUN: monograph-opt %s --monograph-lower='from=buffered to=scheduled target=sm_90 cond=grid' -o %t
// RUN: FileCheck %s --check-prefix=SCHEDULED < %t
// RUN: monograph-compile %t --from=scheduled --emit=ptx -o - | FileCheck %s --check-prefix=PTX
// RUN: sed 's/mail = true/mail = false/' %t | not monograph-opt --mg-verify-plan 2>&1 | FileCheck %s --check-prefix=PLAIN
// RUN: monograph-opt %s --monograph-lower='from=buffered to=graph target=sm_90 cond=resident' | FileCheck %s --check-prefix=LEFT
// RUN: sed 's/65536/512/g; s/65535/511/; s/1024/8/g' %s | monograph-opt --monograph-lower='from=buffered to=graph target=sm_90 cond=grid' | FileCheck %s --check-prefix=LEFT
// RUN: sed '$a mg.mempool @small budget 1048576' %s | monograph-opt --monograph-lower='from=buffered to=graph target=sm_90 cond=grid' | FileCheck %s --check-prefix=LEFT

// PTX: fence.acq_rel.gpu
// PTX: st.relaxed.gpu.global.b64
// PTX: ld.acquire.gpu.global.b64
// PLAIN: error: 'mg.run' op reads memory that another block may be writing
// One block, a carry that is on chip and a module with a budget are left alone.
// LEFT: mg.resident
// LEFT-NOT: mg.if_node

!flag = memref<i1>
!state = memref<65536xf32>
!sums = memref<64xf32>

mg.kernel @reverse rows 65536 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %y = mg.map [65536] -> tensor<65536xf32> {
    %v = mg.load %x affine_map<(d0) -> (65535 - d0)> : tensor<65536xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<65536xf32>
}

mg.kernel @copy rows 65536 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %y = mg.map [65536] -> tensor<65536xf32> {
    %v = mg.load %x affine_map<(d0) -> (d0)> : tensor<65536xf32>
    mg.yield %v : f32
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

// What read the carry after the copy now reads the copy's source.
// CHECK-LABEL: func @main(
// CHECK-SAME:    %[[GO:.*]]: memref<i1>, %[[A:.*]]: memref<65536xf32>
// CHECK:         mg.loop_signal first %[[GO]] count %[[TRIPS:.*]] to %[[MORE:.*]] :
// CHECK-NEXT:    mg.signal %[[GO]] equals 1 to %[[ODD:.*]] :
// CHECK:         %[[B:.*]] = mg.alloc : memref<65536xf32>
// CHECK-NEXT:    mg.while_node %[[MORE]]
// CHECK:           mg.run @reverse(%[[A]]) -> (%[[B]])
// CHECK-NOT:       @copy
// CHECK:           mg.run @sum(%[[B]])
// CHECK:           mg.loop_signal %[[TEST:.*]] count %[[TRIPS]] to %[[AGAIN:.*]] :
// CHECK-NEXT:      mg.signal %[[TEST]] equals 0 to %[[ODD]] :
// CHECK:           mg.if_node %[[AGAIN]]
// CHECK:             mg.run @reverse(%[[B]]) -> (%[[A]])
// CHECK-NOT:         @copy
// CHECK:             mg.run @sum(%[[A]])
// CHECK:             mg.run @test(%{{.*}}) -> (%[[TEST]])
// CHECK:           mg.loop_signal %[[TEST]] count %[[TRIPS]] to %[[MORE]] :
// CHECK:         mg.if_node %[[ODD]]
// CHECK:           mg.run @copy(%[[B]]) -> (%[[A]])

// The mail for the test is then the only time that the blocks meet in a trip.
// SCHEDULED-LABEL: func @main(
// SCHEDULED-NOT:     start = true
// SCHEDULED-COUNT-2: #mg.exchanges<mail = true>
// SCHEDULED-NOT:     start = true
// SCHEDULED:         return
func.func @main(%go: !flag, %x: !state {mg.result}) {
  mg.while %go : !flag {
    %y = mg.alloc : !state
    %sums = mg.alloc : !sums
    %more = mg.alloc : !flag
    mg.launch { mg.run @reverse(%x) -> (%y) : (!state) -> !state }
    mg.launch { mg.run @copy(%y) -> (%x) {copy = "a carry"} : (!state) -> !state }
    mg.launch { mg.run @sum(%x) -> (%sums) : (!state) -> !sums }
    mg.launch { mg.run @test(%sums) -> (%more) : (!sums) -> !flag }
    mg.yield %more : !flag
  }
  return
}

// The host may watch an input while it changes.
// CHECK-LABEL: func @mutated(
// CHECK-NOT:     mg.if_node
func.func @mutated(%go: !flag, %x: !state {mg.mutated}) {
  mg.while %go : !flag {
    %y = mg.alloc : !state
    mg.launch { mg.run @reverse(%x) -> (%y) : (!state) -> !state }
    mg.launch { mg.run @copy(%y) -> (%x) {copy = "a carry"} : (!state) -> !state }
    mg.yield %go : !flag
  }
  return
}

// CHECK-LABEL: func @source_is_overwritten(
// CHECK-NOT:     mg.if_node
func.func @source_is_overwritten(%go: !flag, %x: !state {mg.result}) {
  mg.while %go : !flag {
    %y = mg.alloc : !state
    mg.launch { mg.run @reverse(%x) -> (%y) : (!state) -> !state }
    mg.launch { mg.run @copy(%y) -> (%x) {copy = "a carry"} : (!state) -> !state }
    mg.launch { mg.run @reverse(%x) -> (%y) : (!state) -> !state }
    mg.yield %go : !flag
  }
  return
}

// CHECK-LABEL: func @carry_is_written_twice(
// CHECK-NOT:     mg.if_node
func.func @carry_is_written_twice(%go: !flag, %x: !state {mg.result}) {
  mg.while %go : !flag {
    %y = mg.alloc : !state
    mg.launch { mg.run @reverse(%x) -> (%y) : (!state) -> !state }
    mg.launch { mg.run @copy(%y) -> (%x) {copy = "a carry"} : (!state) -> !state }
    mg.launch { mg.run @reverse(%y) -> (%x) : (!state) -> !state }
    mg.yield %go : !flag
  }
  return
}
