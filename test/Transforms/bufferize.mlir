// RUN: monograph-opt %s --mg-bufferize | FileCheck %s --implicit-check-not='{copy'

!vector = tensor<8xf32>
!flag = tensor<i1>

mg.mempool @kv
mg.mempool @other
ml_program.global private @weight(dense<1.0> : !vector) : !vector
ml_program.global private mutable @state : !vector
ml_program.global private mutable @twin : !vector

mg.kernel @negate rows 8 replicated [false] {
^bb0(%x: !vector):
  %y = mg.map [8] -> !vector {
    %v = mg.load %x affine_map<(i) -> (i)> : !vector
    %n = arith.negf %v : f32
    mg.yield %n : f32
  }
  mg.yield %y : !vector
}

mg.kernel @reverse rows 8 replicated [false] {
^bb0(%x: !vector):
  %y = mg.map [8] -> !vector {
    %v = mg.load %x affine_map<(i) -> (7 - i)> : !vector
    mg.yield %v : f32
  }
  mg.yield %y : !vector
}

mg.kernel @clear_first rows 1 replicated [false] {
^bb0(%x: !vector):
  %y = mg.scatter [] into %x : !vector {
    %zero = arith.constant 0.0 : f32
    %first = arith.constant 0 : index
    mg.yield %zero, %first : f32, index
  }
  mg.yield %y : !vector
}

mg.kernel @test rows 1 replicated [false] {
^bb0(%x: !vector):
  %p = mg.map [] -> !flag {
    %v = mg.load %x affine_map<() -> (3)> : !vector
    %bit = arith.fptoui %v : f32 to i1
    mg.yield %bit : i1
  }
  mg.yield %p : !flag
}

// CHECK-LABEL: func @signature(
// CHECK-SAME: %[[X:.*]]: memref<2x4xf32> {mg.name = "x"},
// CHECK-SAME: %[[Y:.*]]: memref<8xf32> {mg.mutated},
// CHECK-SAME: %[[R:.*]]: memref<4x2xf32> {mg.pool = @kv, mg.result}) {
// CHECK-NOT: mg.alloc
// CHECK: mg.run @negate(%[[X]]) -> (%[[R]])
// CHECK: mg.run @negate(%[[Y]]) -> (%[[Y]])
func.func @signature(%x: tensor<2x4xf32> {mg.name = "x"}, %y: !vector)
    -> (!vector {mg.overwrites = 1}, tensor<4x2xf32>) {
  %flat = mg.reshape %x : tensor<2x4xf32> -> !vector
  %a = mg.dispatch @negate(%flat) {pools = [@kv]} : (!vector) -> !vector
  %r = mg.reshape %a : !vector -> tensor<4x2xf32>
  %b = mg.dispatch @negate(%y) : (!vector) -> !vector
  return %b, %r : !vector, tensor<4x2xf32>
}

// CHECK: mg.kernel @copy_8f32 rows 8
// CHECK-LABEL: func @results_have_their_own_memory(
// CHECK: %[[W:.*]] = mg.global_buffer constant @weight
// CHECK: mg.run @negate(%[[W]]) -> (%arg2)
// CHECK: mg.run @copy_8f32(%arg0) -> (%arg4) {copy = "a result needs memory of its own"}
// CHECK: mg.run @copy_8f32(%arg2) -> (%arg3) {copy
func.func @results_have_their_own_memory(%x: !vector, %none: tensor<0xf32>)
    -> (!vector, !vector, !vector, tensor<0xf32>) {
  %w = ml_program.global_load_const @weight : !vector
  %a = mg.dispatch @negate(%w) : (!vector) -> !vector
  return %a, %a, %x, %none : !vector, !vector, !vector, tensor<0xf32>
}

// CHECK-LABEL: func @arms_share_their_result(
// CHECK-NEXT: mg.cond %arg0
// CHECK-NEXT: %[[T:.*]] = mg.alloc
// CHECK: mg.run @negate(%arg1) -> (%[[T]])
// CHECK: mg.run @reverse(%[[T]]) -> (%arg2)
// CHECK: else
// CHECK: mg.run @negate(%arg1) -> (%arg2)
func.func @arms_share_their_result(%p: !flag, %x: !vector) -> !vector {
  %r = mg.cond %p : !flag -> !vector {
    %t = mg.dispatch @negate(%x) : (!vector) -> !vector
    %a = mg.dispatch @reverse(%t) : (!vector) -> !vector
    mg.yield %a : !vector
  } else {
    %b = mg.dispatch @negate(%x) : (!vector) -> !vector
    mg.yield %b : !vector
  }
  return %r : !vector
}

// The arm that passes its value through is free, and the one that cannot work
// in place pays.
// CHECK-LABEL: func @pass_through(
// CHECK: mg.run @negate(%arg1) -> (%arg2)
// CHECK: mg.switch %arg0
// CHECK: mg.run @reverse(%arg2) -> (%[[T:.*]]) :
// CHECK: mg.run @copy_8f32(%[[T]]) -> (%arg2) {copy = "an arm's result
// CHECK: }, {
// CHECK-NEXT: }, {
// CHECK: mg.run @clear_first(%arg2) -> (%arg2)
func.func @pass_through(%k: tensor<i32>, %x: !vector) -> !vector {
  %y = mg.dispatch @negate(%x) : (!vector) -> !vector
  %r = mg.switch %k : tensor<i32> -> !vector {
    %a = mg.dispatch @reverse(%y) : (!vector) -> !vector
    mg.yield %a : !vector
  }, {
    mg.yield %y : !vector
  }, {
    %b = mg.dispatch @clear_first(%y) : (!vector) -> !vector
    mg.yield %b : !vector
  }
  return %r : !vector
}

// CHECK-LABEL: func @first_pool_wins(
// CHECK: %[[R:.*]] = mg.alloc in @kv
// CHECK-COUNT-2: mg.run @negate(%arg1) -> (%[[R]])
func.func @first_pool_wins(%p: !flag, %x: !vector) -> !flag {
  %r = mg.cond %p : !flag -> !vector {
    %a = mg.dispatch @negate(%x) {pools = [@kv]} : (!vector) -> !vector
    mg.yield %a : !vector
  } else {
    %b = mg.dispatch @negate(%x) {pools = [@other]} : (!vector) -> !vector
    mg.yield %b : !vector
  }
  %q = mg.dispatch @test(%r) : (!vector) -> !flag
  return %q : !flag
}

// CHECK-LABEL: func @input_is_never_written(
// CHECK: mg.run @copy_8f32(%arg0) -> (%arg1) {copy = "the tensor that is updated
// CHECK: mg.run @clear_first(%arg1) -> (%arg1)
func.func @input_is_never_written(%x: !vector) -> !vector {
  %y = mg.dispatch @clear_first(%x) : (!vector) -> !vector
  return %y : !vector
}

// CHECK-LABEL: func @mutated_input_stays_in_its_buffer(
// CHECK: mg.while %arg0
// CHECK-NEXT: %[[MORE:.*]] = mg.alloc : memref<i1>
// CHECK: mg.run @test(%arg1) -> (%[[MORE]])
// CHECK: mg.cond %[[MORE]]
// CHECK: mg.run @clear_first(%arg1) -> (%arg1)
// CHECK: else {
// CHECK-NEXT: }
// CHECK: mg.run @negate(%arg1) -> (%arg1)
// CHECK: mg.yield %[[MORE]]
// CHECK: mg.run @copy_8f32(%arg1) -> (%arg2) {copy
func.func @mutated_input_stays_in_its_buffer(%p: !flag, %x: !vector)
    -> (!vector, !vector {mg.overwrites = 1}) {
  %r = mg.while %p : !flag carry(%x : !vector) {
  ^bb0(%a: !vector):
    %more = mg.dispatch @test(%a) : (!vector) -> !flag
    %b = mg.cond %more : !flag -> !vector {
      %cleared = mg.dispatch @clear_first(%a) : (!vector) -> !vector
      mg.yield %cleared : !vector
    } else {
      mg.yield %a : !vector
    }
    %c = mg.dispatch @negate(%b) : (!vector) -> !vector
    mg.yield %more, %c : !flag, !vector
  }
  return %r, %r : !vector, !vector
}

// CHECK-LABEL: func @carries_swap(
// CHECK: mg.run @copy_8f32(%arg1) -> (%[[A:.*]]) {copy = "a loop overwrites
// CHECK: mg.run @copy_8f32(%arg1) -> (%[[B:.*]]) {copy = "a loop overwrites
// CHECK: mg.while
// CHECK: mg.run @copy_8f32(%[[A]]) -> (%[[T:.*]]) {copy = "a carry's old value
// CHECK: mg.run @copy_8f32(%[[B]]) -> (%[[A]]) {copy
// CHECK: mg.run @copy_8f32(%[[T]]) -> (%[[B]]) {copy
func.func @carries_swap(%p: !flag, %x: !vector) -> (!vector, !vector) {
  %r:2 = mg.while %p : !flag carry(%x, %x : !vector, !vector) {
  ^bb0(%a: !vector, %b: !vector):
    mg.yield %p, %b, %a : !flag, !vector, !vector
  }
  return %r#0, %r#1 : !vector, !vector
}

// A tensor from outside a loop is needed on every trip.
// CHECK-LABEL: func @init_is_read_in_the_loop(
// CHECK: mg.run @negate(%arg1) -> (%[[Y:.*]]) :
// CHECK: mg.run @copy_8f32(%[[Y]]) -> (%arg2) {copy
// CHECK: mg.while
// CHECK: mg.run @negate(%[[Y]]) -> (%arg2)
func.func @init_is_read_in_the_loop(%p: !flag, %x: !vector) -> !vector {
  %y = mg.dispatch @negate(%x) : (!vector) -> !vector
  %r = mg.while %p : !flag carry(%y : !vector) {
  ^bb0(%a: !vector):
    %b = mg.dispatch @negate(%y) : (!vector) -> !vector
    mg.yield %p, %b : !flag, !vector
  }
  return %r : !vector
}

// The copy that stays is the one that can ride along with another kernel.
// CHECK-LABEL: func @copy_goes_last(
// CHECK: mg.while
// CHECK: mg.run @reverse(%arg1) -> (%[[T:.*]]) :
// CHECK: mg.run @test(%[[T]])
// CHECK: mg.run @copy_8f32(%[[T]]) -> (%arg1) {copy = "a carry's next value
func.func @copy_goes_last(%p: !flag, %x: !vector) -> (!vector {mg.overwrites = 1}) {
  %r = mg.while %p : !flag carry(%x : !vector) {
  ^bb0(%a: !vector):
    %b = mg.dispatch @reverse(%a) : (!vector) -> !vector
    %more = mg.dispatch @test(%b) : (!vector) -> !flag
    mg.yield %more, %b : !flag, !vector
  }
  return %r : !vector
}

// CHECK-LABEL: func @state_swaps(
// CHECK-DAG: %[[STATE:.*]] = mg.global_buffer @state
// CHECK-DAG: %[[TWIN:.*]] = mg.global_buffer @twin
// CHECK: mg.run @copy_8f32(%[[TWIN]]) -> (%[[T:.*]]) {copy = "the old value of state
// CHECK: mg.run @copy_8f32(%[[STATE]]) -> (%[[TWIN]]) {copy
// CHECK: mg.run @copy_8f32(%[[T]]) -> (%[[STATE]]) {copy
func.func @state_swaps() {
  %a = ml_program.global_load @state : !vector
  %b = ml_program.global_load @twin : !vector
  ml_program.global_store @state = %b : !vector
  ml_program.global_store @twin = %a : !vector
  return
}

// CHECK-LABEL: func @reader_moves_before_the_update(
// CHECK: %[[STATE:.*]] = mg.global_buffer @state
// CHECK: mg.run @reverse(%[[STATE]]) -> (%arg0)
// CHECK: mg.run @clear_first(%[[STATE]]) -> (%[[STATE]])
func.func @reader_moves_before_the_update() -> !vector {
  %old = ml_program.global_load @state : !vector
  %new = mg.dispatch @clear_first(%old) : (!vector) -> !vector
  %r = mg.dispatch @reverse(%old) : (!vector) -> !vector
  ml_program.global_store @state = %new : !vector
  return %r : !vector
}

// CHECK-LABEL: func @faults_keep_their_order(
// CHECK: mg.run @copy_8f32(%arg0) -> (%[[OLD:.*]]) {copy
// CHECK: mg.run @clear_first(%arg0) -> (%arg0) {can_fault}
// CHECK: mg.run @reverse(%[[OLD]]) -> (%arg1) {can_fault}
func.func @faults_keep_their_order(%x: !vector) -> (!vector {mg.overwrites = 0}, !vector) {
  %new = mg.dispatch @clear_first(%x) {can_fault} : (!vector) -> !vector
  %r = mg.dispatch @reverse(%x) {can_fault} : (!vector) -> !vector
  return %new, %r : !vector, !vector
}

// CHECK-LABEL: func @order_lowers_the_peak(
// CHECK: mg.run @negate
// CHECK: mg.run @test
// CHECK: mg.run @reverse
// CHECK: mg.run @test
func.func @order_lowers_the_peak(%x: !vector) -> (!flag, !flag) {
  %a = mg.dispatch @negate(%x) : (!vector) -> !vector
  %b = mg.dispatch @reverse(%x) : (!vector) -> !vector
  %p = mg.dispatch @test(%a) : (!vector) -> !flag
  %q = mg.dispatch @test(%b) : (!vector) -> !flag
  return %p, %q : !flag, !flag
}

// A product never works in place. One with a long reduction gets a workspace.
// CHECK-LABEL: func @products(
// CHECK: %[[WORK:.*]] = mg.alloc in @kv : memref<589824xi8>
// CHECK: mg.run @copy_16f32(%arg0) -> (%[[T:.*]]) {copy
// CHECK: mg.call_node #mg.matmul<sizes = [1, 4, 4, 4], {{.*}}> (%[[T]], %[[T]]) -> (%arg0) :
// CHECK: mg.call_node #mg.matmul<sizes = [1, 4, 4, 2048], {{.*}}> (%arg1, %arg1, %arg2) -> (%arg3) workspace(%[[WORK]] :
func.func @products(%x: tensor<4x4xf32>, %w: tensor<4x2048xf32>, %b: tensor<4xf32>)
    -> (tensor<4x4xf32> {mg.overwrites = 0}, tensor<4x4xf32>) {
  %y = mg.gemm [1, 4, 4, 4] %x [0, 0, 4, 1], %x [0, 0, 4, 1]
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %z = mg.gemm [1, 4, 4, 2048] %w [0, 0, 2048, 1], %w [0, 0, 1, 2048] bias %b {mg.pool = @kv}
      : (tensor<4x2048xf32>, tensor<4x2048xf32>, tensor<4xf32>) -> tensor<4x4xf32>
  return %y, %z : tensor<4x4xf32>, tensor<4x4xf32>
}
