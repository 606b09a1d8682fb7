// RUN: monograph-opt %s --mg-bufferize | FileCheck %s --implicit-check-not='{copy'

// Each function overwrites its argument with what one kernel makes of it, so a
// copy stays exactly when the kernel cannot work in place.

!matrix = tensor<4x8xf32>
!sums = tensor<4xf32>

mg.kernel @subtract_row_sums rows 4 replicated [false, false] {
^bb0(%x: !matrix):
  %sums = mg.reduce add [8] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !matrix
    mg.yield %v : f32
  }
  %y = mg.map [32] -> tensor<32xf32> {
    %v = mg.load %x affine_map<(n) -> (n floordiv 8, n mod 8)> : !matrix
    %sum = mg.load %sums affine_map<(n) -> (n floordiv 8)> : !sums
    %d = arith.subf %v, %sum : f32
    mg.yield %d : f32
  }
  mg.yield %y : tensor<32xf32>
}
// CHECK-LABEL: func @earlier_stage_reads_its_own_row(
// CHECK: mg.run @subtract_row_sums(%arg0) -> (%arg0)
func.func @earlier_stage_reads_its_own_row(%x: !matrix) -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @subtract_row_sums(%x) : (!matrix) -> !matrix
  return %y : !matrix
}

mg.kernel @opposite_row_sums rows 4 replicated [false, false] {
^bb0(%x: !matrix):
  %sums = mg.reduce add [8] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (3 - i, j)> : !matrix
    mg.yield %v : f32
  }
  %y = mg.map [4, 8] -> !matrix {
    %sum = mg.load %sums affine_map<(i, j) -> (i)> : !sums
    mg.yield %sum : f32
  }
  mg.yield %y : !matrix
}
// CHECK-LABEL: func @earlier_stage_reads_another_row(
// CHECK: {copy
func.func @earlier_stage_reads_another_row(%x: !matrix) -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @opposite_row_sums(%x) : (!matrix) -> !matrix
  return %y : !matrix
}

mg.kernel @one_block rows 1 replicated [false, false] {
^bb0(%x: !matrix):
  %sums = mg.reduce add [8] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (3 - i, j)> : !matrix
    mg.yield %v : f32
  }
  %y = mg.map [4, 8] -> !matrix {
    %sum = mg.load %sums affine_map<(i, j) -> (i)> : !sums
    mg.yield %sum : f32
  }
  mg.yield %y : !matrix
}
// CHECK-LABEL: func @one_block_reads_any_row(
// CHECK: mg.run @one_block(%arg0) -> (%arg0)
func.func @one_block_reads_any_row(%x: !matrix) -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @one_block(%x) : (!matrix) -> !matrix
  return %y : !matrix
}

mg.kernel @replicated_sums rows 4 replicated [true, false] {
^bb0(%x: !matrix):
  %sums = mg.reduce add [8] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !matrix
    mg.yield %v : f32
  }
  %y = mg.map [4, 8] -> !matrix {
    %sum = mg.load %sums affine_map<(i, j) -> (0)> : !sums
    mg.yield %sum : f32
  }
  mg.yield %y : !matrix
}
// CHECK-LABEL: func @every_block_reads_all(
// CHECK: {copy
func.func @every_block_reads_all(%x: !matrix) -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @replicated_sums(%x) : (!matrix) -> !matrix
  return %y : !matrix
}

mg.kernel @sums_last rows 4 replicated [false, false] {
^bb0(%x: !matrix):
  %y = mg.map [4, 8] -> !matrix {
    %zero = arith.constant 0.0 : f32
    mg.yield %zero : f32
  }
  %sums = mg.reduce add [8] -> !sums {
    %v = mg.load %x affine_map<(i, j) -> (i, j)> : !matrix
    mg.yield %v : f32
  }
  mg.yield %y, %sums : !matrix, !sums
}
// CHECK-LABEL: func @later_stage_reads(
// CHECK: {copy
func.func @later_stage_reads(%x: !matrix) -> (!matrix {mg.overwrites = 0}, !sums) {
  %y:2 = mg.dispatch @sums_last(%x) : (!matrix) -> (!matrix, !sums)
  return %y#0, %y#1 : !matrix, !sums
}

mg.kernel @negate_row rows 8 replicated [false] {
^bb0(%x: !matrix, %at: tensor<index>):
  %y = mg.scatter [8] into %x : !matrix {
    %i = mg.load %at affine_map<(j) -> ()> : tensor<index>
    %j = mg.index affine_map<(j) -> (j)>
    %v = mg.load %x affine_map<(j)[i] -> (i, j)>[%i] : !matrix
    %n = arith.negf %v : f32
    mg.yield %n, %i, %j : f32, index, index
  }
  mg.yield %y : !matrix
}
// CHECK-LABEL: func @slice_is_updated_where_it_is(
// CHECK: mg.run @negate_row(%arg0, %arg1, %arg0) -> (%arg0)
func.func @slice_is_updated_where_it_is(%x: !matrix, %at: tensor<index>)
    -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @negate_row(%x, %at) : (!matrix, tensor<index>) -> !matrix
  return %y : !matrix
}

mg.kernel @shift_row rows 7 replicated [false] {
^bb0(%x: !matrix):
  %y = mg.scatter [7] into %x : !matrix {
    %i = arith.constant 0 : index
    %j = mg.index affine_map<(j) -> (j + 1)>
    %v = mg.load %x affine_map<(j) -> (0, j)> : !matrix
    mg.yield %v, %i, %j : f32, index, index
  }
  mg.yield %y : !matrix
}
// CHECK-LABEL: func @slice_shifts_onto_itself(
// CHECK: mg.run @copy_32f32(%arg0) -> (%[[T:.*]]) {copy
// CHECK: mg.run @shift_row(%[[T]], %arg0) -> (%arg0)
func.func @slice_shifts_onto_itself(%x: !matrix) -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @shift_row(%x) : (!matrix) -> !matrix
  return %y : !matrix
}

mg.kernel @negate_chosen rows 8 replicated [false] {
^bb0(%x: !matrix, %at: tensor<8xindex>):
  %y = mg.scatter [8] into %x : !matrix {
    %i = arith.constant 0 : index
    %j = mg.load %at affine_map<(k) -> (k)> : tensor<8xindex>
    %v = mg.load %x affine_map<(k)[j] -> (0, j)>[%j] : !matrix
    %n = arith.negf %v : f32
    mg.yield %n, %i, %j : f32, index, index
  }
  mg.yield %y : !matrix
}
// CHECK-LABEL: func @places_may_repeat(
// CHECK: {copy
func.func @places_may_repeat(%x: !matrix, %at: tensor<8xindex>)
    -> (!matrix {mg.overwrites = 0}) {
  %y = mg.dispatch @negate_chosen(%x, %at) : (!matrix, tensor<8xindex>) -> !matrix
  return %y : !matrix
}

!large = tensor<65536xf32>
mg.kernel @negate rows 65536 replicated [false] {
^bb0(%x: !large):
  %y = mg.map [65536] -> !large {
    %v = mg.load %x affine_map<(i) -> (i)> : !large
    %n = arith.negf %v : f32
    mg.yield %n : f32
  }
  mg.yield %y : !large
}
// CHECK-LABEL: func @large_temporary_is_reused(
// CHECK: mg.run @negate(%arg0) -> (%[[T:.*]]) :
// CHECK: mg.run @negate(%[[T]]) -> (%[[T]])
// CHECK: mg.run @negate(%[[T]]) -> (%arg1)
func.func @large_temporary_is_reused(%x: !large) -> !large {
  %a = mg.dispatch @negate(%x) : (!large) -> !large
  %b = mg.dispatch @negate(%a) : (!large) -> !large
  %c = mg.dispatch @negate(%b) : (!large) -> !large
  return %c : !large
}

!scalar = tensor<f32>
mg.kernel @scale rows 4 replicated [false] {
^bb0(%x: !sums, %by: !scalar):
  %y = mg.map [4] -> !sums {
    %v = mg.load %x affine_map<(i) -> (i)> : !sums
    %s = mg.load %by affine_map<(i) -> ()> : !scalar
    %p = arith.mulf %v, %s : f32
    mg.yield %p : f32
  }
  mg.yield %y : !sums
}
mg.kernel @square rows 1 replicated [false] {
^bb0(%x: !scalar):
  %y = mg.map [] -> !scalar {
    %v = mg.load %x affine_map<() -> ()> : !scalar
    %p = arith.mulf %v, %v : f32
    mg.yield %p : f32
  }
  mg.yield %y : !scalar
}
// In place, the scalar's update would have to follow both kernels. With a
// snapshot, the copy and the update each ride along with one.
// CHECK-LABEL: func @snapshot_saves_a_node(
// CHECK: mg.while
// CHECK: mg.run @copy_1f32(%arg2) -> (%[[OLD:.*]]) {copy
// CHECK-COUNT-2: mg.run @scale(%{{.*}}, %[[OLD]])
// CHECK: mg.run @square(%[[OLD]]) -> (%arg2)
func.func @snapshot_saves_a_node(%p: tensor<i1>, %x: !sums, %s: !scalar)
    -> (!sums {mg.overwrites = 1}, !scalar {mg.overwrites = 2}) {
  %r:2 = mg.while %p : tensor<i1> carry(%x, %s : !sums, !scalar) {
  ^bb0(%a: !sums, %by: !scalar):
    %b = mg.dispatch @scale(%a, %by) : (!sums, !scalar) -> !sums
    %c = mg.dispatch @scale(%b, %by) : (!sums, !scalar) -> !sums
    %next = mg.dispatch @square(%by) : (!scalar) -> !scalar
    mg.yield %p, %c, %next : tensor<i1>, !sums, !scalar
  }
  return %r#0, %r#1 : !sums, !scalar
}
