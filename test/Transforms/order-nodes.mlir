// RUN: monograph-opt %s --mg-order-nodes | FileCheck %s

!vector = memref<8xf32>

mg.kernel @step rows 8 replicated [false] {
^bb0(%x: tensor<8xf32>):
  %y = mg.map [8] -> tensor<8xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<8xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<8xf32>
}

// CHECK-LABEL: func @diamond(
// CHECK: %[[TOP:.*]] = mg.launch {
// CHECK: %[[LEFT:.*]] = mg.launch after(%[[TOP]]) {
// CHECK: %[[RIGHT:.*]] = mg.launch after(%[[TOP]]) {
// CHECK: mg.launch after(%[[LEFT]], %[[RIGHT]]) {
func.func @diamond(%x: !vector, %a: !vector, %b: !vector, %c: !vector) {
  mg.launch { mg.run @step(%x) -> (%a) : (!vector) -> !vector }
  mg.launch { mg.run @step(%a) -> (%b) : (!vector) -> !vector }
  mg.launch { mg.run @step(%a) -> (%c) : (!vector) -> !vector }
  mg.launch { mg.run @step(%x) -> (%a) : (!vector) -> !vector }
  return
}

// CHECK-LABEL: func @shared_bytes(
// CHECK: %[[LOW:.*]] = mg.launch {
// CHECK: %[[HIGH:.*]] = mg.launch {
// CHECK: mg.launch {
// CHECK: mg.launch after(%[[LOW]], %[[HIGH]]) {
func.func @shared_bytes(%x: !vector) {
  %low = mg.alloc at 0 : !vector
  %high = mg.alloc at 32 : !vector
  %elsewhere = mg.alloc in @kv at 0 : !vector
  %between = mg.alloc at 16 : !vector
  mg.launch { mg.run @step(%x) -> (%low) : (!vector) -> !vector }
  mg.launch { mg.run @step(%x) -> (%high) : (!vector) -> !vector }
  mg.launch { mg.run @step(%x) -> (%elsewhere) : (!vector) -> !vector }
  mg.launch { mg.run @step(%x) -> (%between) : (!vector) -> !vector }
  return
}

// CHECK-LABEL: func @bodies_count_as_their_node(
// CHECK: %[[SIGNAL:.*]] = mg.launch {
// CHECK: %[[WRITE:.*]] = mg.launch {
// CHECK: %[[IF:.*]] = mg.if_node %{{.*}} after(%[[SIGNAL]], %[[WRITE]]) {
// CHECK:   %[[FIRST:.*]] = mg.launch {
// CHECK:   mg.launch after(%[[FIRST]]) {
// CHECK: mg.launch after(%[[IF]]) {
func.func @bodies_count_as_their_node(%p: memref<i1>, %a: !vector, %b: !vector) {
  %handle = mg.handle
  mg.launch { mg.signal %p equals 1 to %handle : memref<i1>, !mg.handle }
  mg.launch { mg.run @step(%a) -> (%a) : (!vector) -> !vector }
  mg.if_node %handle {
    mg.launch { mg.run @step(%a) -> (%b) : (!vector) -> !vector }
    mg.launch { mg.run @step(%b) -> (%b) : (!vector) -> !vector }
  }
  mg.launch { mg.run @step(%b) -> (%b) : (!vector) -> !vector }
  return
}

// Faults keep their order, and loops see them, but do not wait for each other.
// CHECK-LABEL: func @faults(
// CHECK: %[[FIRST:.*]] = mg.launch {
// CHECK: %[[SECOND:.*]] = mg.launch after(%[[FIRST]]) {
// CHECK-COUNT-2: mg.launch after(%[[SECOND]]) {
func.func @faults(%a: !vector, %b: !vector, %p: memref<i1>, %m: memref<i64>,
                  %n: memref<i64>, %f: memref<i32>, %g: memref<i32>) {
  mg.launch { mg.run @step(%a) -> (%a) {can_fault} : (!vector) -> !vector }
  mg.launch { mg.run @step(%b) -> (%b) {can_fault} : (!vector) -> !vector }
  mg.launch { mg.loop_signal first %p count %m to %f : memref<i1>, memref<i64>, memref<i32> }
  mg.launch { mg.loop_signal first %p count %n to %g : memref<i1>, memref<i64>, memref<i32> }
  return
}
