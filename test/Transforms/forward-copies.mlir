// RUN: monograph-opt %s --mg-forward-copies | FileCheck %s

!small = memref<4xf32>
!large = memref<65536xf32>
#product = #mg.matmul<sizes = [1, 2, 2, 2], lhs_layout = [0, 0, 2, 1], rhs_layout = [0, 0, 2, 1]>

mg.kernel @step rows 4 replicated [false] {
^bb0(%x: tensor<4xf32>):
  %y = mg.map [4] -> tensor<4xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<4xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<4xf32>
}

mg.kernel @long rows 65536 replicated [false] {
^bb0(%x: tensor<65536xf32>):
  %y = mg.map [65536] -> tensor<65536xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<65536xf32>
    mg.yield %v : f32
  }
  mg.yield %y : tensor<65536xf32>
}

// CHECK-LABEL: func @readers_take_the_source_until_it_changes(
// CHECK-NEXT: %[[OLD:.*]] = mg.alloc
// CHECK-NEXT: mg.call_node #mg.matmul<{{[^>]*}}> (%arg0, %arg0) -> (%arg1)
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%arg0) -> (%arg1)
// CHECK-NEXT:   mg.run @step(%arg0) -> (%[[OLD]]) {copy = "why"}
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%[[OLD]]) -> (%arg0)
// CHECK-NEXT: }
// CHECK-NEXT: mg.launch
// CHECK-NEXT:   mg.run @step(%[[OLD]]) -> (%arg1)
func.func @readers_take_the_source_until_it_changes(%a: !small, %b: !small) {
  %old = mg.alloc : !small
  mg.launch { mg.run @step(%a) -> (%old) {copy = "why"} : (!small) -> !small }
  mg.call_node #product (%old, %old) -> (%b) : (!small, !small) -> !small
  mg.launch { mg.run @step(%old) -> (%b) : (!small) -> !small }
  mg.launch { mg.run @step(%old) -> (%a) : (!small) -> !small }
  mg.launch { mg.run @step(%old) -> (%b) : (!small) -> !small }
  return
}

// CHECK-LABEL: func @updated_copy_is_no_longer_its_source(
// CHECK: mg.run @step(%arg0) -> (%arg1) {copy
// CHECK: mg.run @step(%arg1) -> (%arg1)
// CHECK: mg.run @step(%arg1) -> (%arg2)
func.func @updated_copy_is_no_longer_its_source(%a: !small, %b: !small, %c: !small) {
  mg.launch { mg.run @step(%a) -> (%b) {copy = "why"} : (!small) -> !small }
  mg.launch { mg.run @step(%b) -> (%b) : (!small) -> !small }
  mg.launch { mg.run @step(%b) -> (%c) : (!small) -> !small }
  return
}

// CHECK-LABEL: func @large_source_lives_no_longer(
// CHECK: mg.run @long(%arg0) -> (%arg1) {copy
// CHECK: mg.run @long(%arg1) -> (%arg2)
func.func @large_source_lives_no_longer(%a: !large, %b: !large, %c: !large) {
  mg.launch { mg.run @long(%a) -> (%b) {copy = "why"} : (!large) -> !large }
  mg.launch { mg.run @long(%b) -> (%c) : (!large) -> !large }
  return
}
