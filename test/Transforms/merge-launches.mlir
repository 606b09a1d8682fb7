// RUN: monograph-opt %s --mg-merge-launches | FileCheck %s

!small = memref<4xf32>
!large = memref<65536xf32>

mg.kernel @step rows 4 replicated [false] {
^bb0(%x: tensor<4xf32>):
  %y = mg.map [4] -> tensor<4xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<4xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<4xf32>
}

mg.kernel @fill rows 65536 replicated [false] {
  %y = mg.map [65536] -> tensor<65536xf32> {
    %zero = arith.constant 0.0 : f32
    mg.yield %zero : f32
  }
  mg.yield %y : tensor<65536xf32>
}

mg.kernel @long rows 4 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %y = mg.reduce add [8, 65536] -> tensor<4xf32> {
    %v = mg.load %x affine_map<(i, j, k) -> (k)> : tensor<65536xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<4xf32>
}

// CHECK-LABEL: func @hazards(
// CHECK-NEXT: %[[T:.*]] = mg.alloc
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%arg0) -> (%arg1)
// CHECK-NEXT:   mg.run @step(%arg0) -> (%[[T]])
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%arg1) -> (%arg2)
// CHECK-NEXT:   mg.run @step(%[[T]]) -> (%arg0)
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%[[T]]) -> (%arg2)
func.func @hazards(%a: !small, %b: !small, %c: !small) {
  mg.launch { mg.run @step(%a) -> (%b) : (!small) -> !small }
  mg.launch { mg.run @step(%b) -> (%c) : (!small) -> !small }
  %t = mg.alloc : !small
  mg.launch { mg.run @step(%a) -> (%t) : (!small) -> !small }
  mg.launch { mg.run @step(%t) -> (%a) : (!small) -> !small }
  mg.launch { mg.run @step(%t) -> (%c) : (!small) -> !small }
  return
}

// CHECK-LABEL: func @reader_of_a_copy_joins_it(
// CHECK: mg.launch
// CHECK-NEXT:   mg.run @step(%arg0) -> (%[[OLD:.*]]) {copy
// CHECK-NEXT:   mg.run @step(%arg0) -> (%arg1)
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%[[OLD]]) -> (%arg0)
func.func @reader_of_a_copy_joins_it(%a: !small, %b: !small) {
  %old = mg.alloc : !small
  mg.launch { mg.run @step(%a) -> (%old) {copy = "why"} : (!small) -> !small }
  mg.launch { mg.run @step(%old) -> (%a) : (!small) -> !small }
  mg.launch { mg.run @step(%old) -> (%b) : (!small) -> !small }
  return
}

// CHECK-LABEL: func @copy_that_nobody_reads_goes(
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%arg0) -> (%arg1)
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @copy_that_nobody_reads_goes(%a: !small, %b: !small) {
  %old = mg.alloc : !small
  mg.launch { mg.run @step(%a) -> (%old) {copy = "why"} : (!small) -> !small }
  mg.launch { mg.run @step(%old) -> (%b) : (!small) -> !small }
  return
}

// A run passes a loop that it does not depend on, unless it can fault.
// CHECK-LABEL: func @control_flow(
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%arg1) -> (%arg1)
// CHECK-NEXT:   mg.run @step(%arg3) -> (%arg3)
// CHECK-NEXT: }
// CHECK-NEXT: mg.while
// CHECK-NEXT:   mg.launch
// CHECK-NEXT:     mg.run @step(%arg1) -> (%arg1)
// CHECK-NEXT:     mg.run @step(%arg2) -> (%arg2)
// CHECK: mg.launch
// CHECK-NEXT:   mg.run @step(%arg4) -> (%arg4) {can_fault}
// CHECK-NEXT:   mg.run @step(%arg2) -> (%arg2)
func.func @control_flow(%p: memref<i1>, %a: !small, %b: !small, %c: !small, %d: !small) {
  mg.launch { mg.run @step(%a) -> (%a) : (!small) -> !small }
  mg.while %p : memref<i1> {
    mg.launch { mg.run @step(%a) -> (%a) : (!small) -> !small }
    mg.launch { mg.run @step(%b) -> (%b) : (!small) -> !small }
    mg.yield %p : memref<i1>
  }
  mg.launch { mg.run @step(%d) -> (%d) {can_fault} : (!small) -> !small }
  mg.launch { mg.run @step(%b) -> (%b) : (!small) -> !small }
  mg.launch { mg.run @step(%c) -> (%c) : (!small) -> !small }
  return
}

// The third fill waits for the first two buffers to die.
// CHECK-LABEL: func @peak_does_not_grow(
// CHECK: mg.launch
// CHECK-NEXT:   mg.run @fill
// CHECK-NEXT:   mg.run @fill
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @long
// CHECK-NEXT:   mg.run @long
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @fill
func.func @peak_does_not_grow(%a: !small, %b: !small) {
  %0 = mg.alloc : !large
  %1 = mg.alloc : !large
  %2 = mg.alloc : !large
  mg.launch { mg.run @fill() -> (%0) : () -> !large }
  mg.launch { mg.run @fill() -> (%1) : () -> !large }
  mg.launch { mg.run @long(%0) -> (%a) : (!large) -> !small }
  mg.launch { mg.run @long(%1) -> (%b) : (!large) -> !small }
  mg.launch { mg.run @fill() -> (%2) : () -> !large }
  return
}

// CHECK-LABEL: func @long_run_stays_beside_a_chain(
// CHECK-COUNT-3: mg.launch
func.func @long_run_stays_beside_a_chain(%a: !small, %b: !small, %x: !large) {
  mg.launch { mg.run @step(%a) -> (%a) : (!small) -> !small }
  mg.launch { mg.run @step(%a) -> (%a) : (!small) -> !small }
  mg.launch { mg.run @long(%x) -> (%b) : (!large) -> !small }
  return
}

ml_program.global private mutable @state : tensor<4xf32>

// CHECK-LABEL: func @one_global_under_two_names(
// CHECK-COUNT-2: mg.launch
func.func @one_global_under_two_names(%a: !small, %b: !small) {
  %first = mg.global_buffer @state : !small
  %second = mg.global_buffer @state : !small
  mg.launch { mg.run @step(%a) -> (%first) : (!small) -> !small }
  mg.launch { mg.run @step(%second) -> (%b) : (!small) -> !small }
  return
}
