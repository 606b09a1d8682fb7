// RUN: monograph-opt %s --mg-convert-to-stages --mlir-print-local-scope | FileCheck %s

mg.mempool @kv

// CHECK: ml_program.global private mutable @count(dense<7> : tensor<i32>) : tensor<i32>
ml_program.global private mutable @count(7 : i32) : i32
ml_program.global private @weight(#ml_program.extern) : tensor<4xi32>

!t = tensor<4xi32>

// CHECK-LABEL: func @scalars
// CHECK-SAME: (%arg0: tensor<f32> {mg.name = "x"}) -> (tensor<f32>, tensor<f32>)
// CHECK-NEXT: mg.map [] -> tensor<f32> {
// CHECK-DAG: arith.constant 2.0
// CHECK-DAG: mg.load %arg0
// CHECK: arith.mulf
func.func @scalars(%x: f32 {mg.name = "x"}) -> (f32, f32) {
  %two = arith.constant 2.0 : f32
  %y = arith.mulf %x, %two : f32
  return %y, %two : f32, f32
}

// CHECK-LABEL: func @constants
// CHECK-NEXT: mg.map [4]
// CHECK: ml_program.global_load_const @mg.constant0
// CHECK-NEXT: ml_program.global_load_const @mg.constant0
// CHECK-NEXT: ml_program.global_load_const @weight
func.func @constants() -> (!t, !t, !t, !t) {
  %splat = arith.constant dense<1> : !t
  %a = arith.constant dense<[1, 2, 3, 4]> : !t
  %b = arith.constant dense<[1, 2, 3, 4]> : !t
  %w = ml_program.global_load @weight : !t
  return %splat, %a, %b, %w : !t, !t, !t, !t
}

// CHECK-LABEL: func @half_precision_product
// CHECK: mg.reduce add [3] -> tensor<2x4xf32> {
// CHECK: %[[A:.*]] = arith.extf
// CHECK: %[[B:.*]] = arith.extf
// CHECK: arith.mulf %[[A]], %[[B]] : f32
// CHECK: } {mg.pool = @kv}
// CHECK-NEXT: mg.map [2, 4] -> tensor<2x4xf16> {
// CHECK: arith.addf
// CHECK-NEXT: arith.truncf
// CHECK: } {mg.pool = @kv}
func.func @half_precision_product(%a: tensor<2x3xf16>, %b: tensor<3x4xf16>, %c: tensor<2x4xf16>)
    -> tensor<2x4xf16> {
  %r = linalg.matmul {mg.pool = @kv} ins(%a, %b : tensor<2x3xf16>, tensor<3x4xf16>)
      outs(%c : tensor<2x4xf16>) -> tensor<2x4xf16>
  return %r : tensor<2x4xf16>
}

// CHECK-LABEL: func @sum_from_zero
// CHECK: %[[SUM:.*]] = mg.reduce add [4] -> tensor<i32>
// CHECK-NOT: mg.map
// CHECK: return %[[SUM]]
func.func @sum_from_zero(%x: !t) -> tensor<i32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %r = linalg.reduce { arith.addi } ins(%x : !t) outs(%zero : tensor<i32>) dimensions = [0]
  return %r : tensor<i32>
}

// The check of the row spans no columns, and that of the column is dropped.
// CHECK-LABEL: func @checks_are_split_off
// CHECK-NEXT: mg.map [5] {
// CHECK: mg.check %{{.*}}, "index {} is out of range for dimension 0 of size 9", %
// CHECK-NOT: mg.check
// CHECK: mg.map [5, 64] -> tensor<5x64xf32> {
// CHECK-NOT: mg.check
// CHECK: mg.load %arg0 affine_map<(d0, d1)[s0] -> (s0, d1)>
// CHECK-NEXT: mg.yield
func.func @checks_are_split_off(%table: tensor<9x64xf32>, %rows: tensor<5xindex>)
    -> tensor<5x64xf32> {
  %r = tensor.generate {
  ^bb0(%i: index, %j: index):
    %row = tensor.extract %rows[%i] : tensor<5xindex>
    %v = tensor.extract %table[%row, %j] : tensor<9x64xf32>
    tensor.yield %v : f32
  } : tensor<5x64xf32>
  return %r : tensor<5x64xf32>
}

// CHECK-LABEL: func @constant_divisor
// CHECK-NOT: mg.check
// CHECK-NOT: arith.select
// CHECK: return
func.func @constant_divisor(%x: !t) -> !t {
  %three = arith.constant dense<3> : !t
  %r = arith.divsi %x, %three : !t
  return %r : !t
}

// CHECK-LABEL: func @scalar_branch
// CHECK-NEXT: mg.map [] -> tensor<i32> {
// CHECK: scf.if
// CHECK: mg.check %{{.*}}, "integer division by zero"
// CHECK: %[[SAFE:.*]] = arith.select
// CHECK-NEXT: arith.divui %{{.*}}, %[[SAFE]]
func.func @scalar_branch(%p: i1, %n: i32, %d: i32) -> i32 {
  %r = scf.if %p -> i32 {
    %q = arith.divui %n, %d : i32
    scf.yield %q : i32
  } else {
    scf.yield %n : i32
  }
  return %r : i32
}

// CHECK-LABEL: func @divisor_that_is_never_zero
// CHECK-NOT: mg.check
// CHECK: return
func.func @divisor_that_is_never_zero(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = mg.map [4] -> tensor<4xi32> {
    %d = mg.load %x affine_map<(d0) -> (d0)> : tensor<4xi32>
    %zero = arith.constant 0 : i32
    %nine = arith.constant 9 : i32
    %is_zero = arith.cmpi eq, %d, %zero : i32
    %safe = arith.select %is_zero, %nine, %d : i32
    %q = arith.divsi %nine, %safe : i32
    mg.yield %q : i32
  }
  return %y : tensor<4xi32>
}

// Only scf.while obeys the trip limit.
// CHECK-LABEL: func @scalar_loops
// CHECK: scf.for
// CHECK: scf.while
func.func @scalar_loops(%n: index) -> (index, index) {
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %a = scf.for %i = %c1 to %c9 step %c1 iter_args(%sum = %n) -> index {
    %next = arith.addi %sum, %i : index
    scf.yield %next : index
  }
  %b = scf.for %i = %c1 to %n step %c1 iter_args(%sum = %n) -> index {
    %next = arith.addi %sum, %i : index
    scf.yield %next : index
  }
  return %a, %b : index, index
}

// A test that holds a loop is not copied, so nests of them do not double.
// CHECK-LABEL: func @loop_in_a_test
// CHECK-COUNT-2: mg.while
// CHECK-NOT: mg.while
// CHECK: return
func.func @loop_in_a_test(%p: i1, %x: !t) -> !t {
  %r = scf.while (%a = %x) : (!t) -> !t {
    %inner = scf.while (%b = %a) : (!t) -> !t {
      scf.condition(%p) %b : !t
    } do {
    ^bb0(%b: !t):
      scf.yield %x : !t
    }
    scf.condition(%p) %inner : !t
  } do {
  ^bb0(%a: !t):
    scf.yield %x : !t
  }
  return %r : !t
}

// CHECK-LABEL: func @state
// CHECK-NEXT: %[[OLD:.*]] = ml_program.global_load @count : tensor<i32>
// CHECK-NEXT: %[[NEW:.*]] = mg.while %arg0 : tensor<i1> carry(%[[OLD]] : tensor<i32>) {
// CHECK-NEXT: ^bb0(%[[CARRY:.*]]: tensor<i32>):
// CHECK-NEXT: %[[NEXT:.*]] = mg.cond %arg0 : tensor<i1> -> tensor<i32> {
// CHECK-NEXT: mg.yield %arg1
// CHECK-NEXT: } else {
// CHECK-NEXT: mg.yield %[[CARRY]]
// CHECK: mg.yield %arg0, %[[NEXT]]
// CHECK: ml_program.global_store @count = %[[NEW]]
// CHECK-NEXT: return %[[NEW]]
func.func @state(%p: i1, %n: i32) -> i32 {
  mg.while %p : i1 {
    mg.cond %p : i1 {
      ml_program.global_store @count = %n : i32
    }
    mg.yield %p : i1
  }
  %r = ml_program.global_load @count : i32
  return %r : i32
}

// CHECK-LABEL: func @draw
// CHECK-NEXT: ml_program.global_load @mg.generator
// CHECK-NEXT: %[[NEXT:.*]] = mg.map [2] -> tensor<2xi64>
// CHECK: }{{$}}
// CHECK-NEXT: mg.map [4] -> tensor<4xi32>
// CHECK: } {mg.pool = @kv}
// CHECK-NEXT: ml_program.global_store @mg.generator = %[[NEXT]]
func.func @draw() -> !t {
  %r = mg.random bits {mg.pool = @kv} : !t
  return %r : !t
}

// CHECK: ml_program.global private @mg.constant0(dense<[1, 2, 3, 4]> : tensor<4xi32>)
// CHECK: ml_program.global private mutable @mg.generator : tensor<2xi64> {mg.generator}
