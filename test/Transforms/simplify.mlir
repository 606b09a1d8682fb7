// RUN: monograph-opt %s --mg-convert-to-stages --mg-simplify | FileCheck %s

mg.mempool @kv
ml_program.global private mutable @state(dense<0> : tensor<4xi32>) : tensor<4xi32>

!t = tensor<4xi32>

// CHECK-LABEL: func @equal_stages_merge
// CHECK-NEXT: %[[SUM:.*]] = mg.map
// CHECK: %[[POOLED:.*]] = mg.map
// CHECK: } {mg.pool = @kv}
// CHECK-NEXT: return %[[SUM]], %[[SUM]], %[[POOLED]]
func.func @equal_stages_merge(%x: !t) -> (!t, !t, !t) {
  %a = arith.addi %x, %x : !t
  %b = arith.addi %x, %x : !t
  %c = arith.addi %x, %x {mg.pool = @kv} : !t
  return %a, %b, %c : !t, !t, !t
}

// A check in an arm does not stand for a later one outside it.
// CHECK-LABEL: func @checks_merge_by_dominance
// CHECK-NEXT: mg.cond
// CHECK: mg.check
// CHECK: } else {
// CHECK: mg.check
// CHECK-NOT: mg.check
// CHECK-NOT: mg.cond
// CHECK: return
func.func @checks_merge_by_dominance(%p: i1, %q: i1) {
  mg.cond %p : i1 {
    mg.check %q, "no"
  }
  mg.check %q, "no"
  mg.cond %p : i1 {
    mg.check %q, "no"
  }
  return
}

// CHECK-LABEL: func @copies_become_aliases
// CHECK-NEXT: %[[ALIAS:.*]] = mg.reshape %arg0 : tensor<1x4xi32> -> tensor<4x1xi32>
// CHECK-NEXT: %[[MOVED:.*]] = mg.map
// CHECK: } {mg.pool = @kv}
// CHECK-NEXT: return %[[ALIAS]], %arg0, %[[MOVED]]
func.func @copies_become_aliases(%x: tensor<1x4xi32>)
    -> (tensor<4x1xi32>, tensor<1x4xi32>, tensor<1x4xi32>) {
  %e = tensor.empty() : tensor<4x1xi32>
  %a = linalg.transpose ins(%x : tensor<1x4xi32>) outs(%e : tensor<4x1xi32>) permutation = [1, 0]
  %b = mg.reshape %a : tensor<4x1xi32> -> tensor<1x4xi32>
  %c = linalg.copy {mg.pool = @kv} ins(%x : tensor<1x4xi32>) outs(%x : tensor<1x4xi32>)
      -> tensor<1x4xi32>
  return %a, %b, %c : tensor<4x1xi32>, tensor<1x4xi32>, tensor<1x4xi32>
}

// CHECK-LABEL: func @constants_choose_arms
// CHECK-NEXT: return %arg1, %arg1, %arg0
func.func @constants_choose_arms(%x: !t, %y: !t) -> (!t, !t, !t) {
  %false = arith.constant false
  %negative = arith.constant -1 : i32
  %a = mg.cond %false : i1 -> !t { mg.yield %x : !t } else { mg.yield %y : !t }
  %b = mg.switch %negative : i32 -> !t { mg.yield %x : !t }, { mg.yield %y : !t }
  %c = mg.while %false : i1 carry(%x : !t) {
  ^bb0(%old: !t):
    %new = arith.addi %old, %y : !t
    mg.yield %false, %new : i1, !t
  }
  return %a, %b, %c : !t, !t, !t
}

// CHECK-LABEL: func @results_that_need_no_branch
// CHECK-NEXT: %[[R:.*]] = mg.cond %arg0 : tensor<i1> -> tensor<4xi32> {
// CHECK: return %arg1, %[[R]], %[[R]]
func.func @results_that_need_no_branch(%p: i1, %x: !t, %y: !t) -> (!t, !t, !t) {
  %r:4 = scf.if %p -> (!t, !t, !t, !t) {
    scf.yield %x, %x, %x, %y : !t, !t, !t, !t
  } else {
    scf.yield %x, %y, %y, %x : !t, !t, !t, !t
  }
  return %r#0, %r#1, %r#2 : !t, !t, !t
}

// The quotient is safe to compute early, but its check stays in the arm.
// CHECK-LABEL: func @scalars_become_selects
// CHECK: arith.divui
// CHECK: arith.select
// CHECK: mg.cond %arg0 : tensor<i1> -> tensor<4xi32> {
// CHECK: mg.check
func.func @scalars_become_selects(%p: i1, %n: i32, %d: i32, %x: !t) -> (i32, !t) {
  %r:2 = scf.if %p -> (i32, !t) {
    %q = arith.divui %n, %d : i32
    %y = arith.addi %x, %x : !t
    scf.yield %q, %y : i32, !t
  } else {
    scf.yield %n, %x : i32, !t
  }
  return %r#0, %r#1 : i32, !t
}

// CHECK-LABEL: func @work_on_tensors_stays_in_its_arm
// CHECK-NEXT: mg.cond
func.func @work_on_tensors_stays_in_its_arm(%p: i1, %s: tensor<i32>, %x: !t) -> tensor<i32> {
  %r = scf.if %p -> tensor<i32> {
    %sum = linalg.dot ins(%x, %x : !t, !t) outs(%s : tensor<i32>) -> tensor<i32>
    scf.yield %sum : tensor<i32>
  } else {
    scf.yield %s : tensor<i32>
  }
  return %r : tensor<i32>
}

// Of the five carries one never changes, one repeats another and one is dead.
// CHECK-LABEL: func @carries
// CHECK: %[[R:.*]] = mg.while %arg0 : tensor<i1> carry(%arg1 : tensor<4xi32>)
// CHECK-NOT: arith.muli
// CHECK: return %arg2, %[[R]], %[[R]]
func.func @carries(%p: i1, %x: !t, %frames: !t) -> (!t, !t, !t) {
  %r:4 = mg.while %p : i1 carry(%frames, %x, %x, %x : !t, !t, !t, !t) {
  ^bb0(%same: !t, %a: !t, %twin: !t, %dead: !t):
    %next:2 = scf.if %p -> (!t, !t) {
      %sum = arith.addi %twin, %same : !t
      scf.yield %same, %sum : !t, !t
    } else {
      scf.yield %same, %a : !t, !t
    }
    %square = arith.muli %dead, %dead : !t
    mg.yield %p, %next#0, %next#1, %next#1, %square : i1, !t, !t, !t, !t
  }
  return %r#0, %r#1, %r#2 : !t, !t, !t
}

// What widens or can fault stays in the loop.
// CHECK-LABEL: func @invariants
// CHECK: arith.muli
// CHECK: mg.while
// CHECK: arith.extsi
// CHECK: mg.check
func.func @invariants(%p: i1, %x: !t, %narrow: tensor<4xi8>) -> !t {
  %r = mg.while %p : i1 carry(%x : !t) {
  ^bb0(%old: !t):
    %wide = arith.extsi %narrow : tensor<4xi8> to !t
    mg.check %p, "no"
    %square = arith.muli %x, %x : !t
    %sum = arith.addi %old, %square : !t
    %new = arith.addi %sum, %wide : !t
    mg.yield %p, %new : i1, !t
  }
  return %r : !t
}

// A long check is made once, if the loop runs and no other fault could come first.
// CHECK-LABEL: func @invariant_checks
// CHECK: %[[RUNS:.*]] = mg.load %arg0
// CHECK: arith.select %[[RUNS]]
// CHECK: mg.check {{.*}} "first"
// CHECK: mg.while
// CHECK: mg.check {{.*}} "varying"
// CHECK: mg.check {{.*}} "last"
func.func @invariant_checks(%p: tensor<i1>, %a: tensor<4096xi1>, %b: tensor<4096xi1>) {
  %r = mg.while %p : tensor<i1> carry(%a : tensor<4096xi1>) {
  ^bb0(%old: tensor<4096xi1>):
    mg.map [4096] {
      %ok = mg.load %a affine_map<(i) -> (i)> : tensor<4096xi1>
      mg.check %ok, "first"
    }
    mg.map [4096] {
      %ok = mg.load %old affine_map<(i) -> (i)> : tensor<4096xi1>
      mg.check %ok, "varying"
    }
    mg.map [4096] {
      %ok = mg.load %b affine_map<(i) -> (i)> : tensor<4096xi1>
      mg.check %ok, "last"
    }
    mg.yield %p, %b : tensor<i1>, tensor<4096xi1>
  }
  return
}

// CHECK-LABEL: func @state_that_is_put_back
// CHECK-NEXT: return
func.func @state_that_is_put_back(%p: i1) {
  scf.if %p {
    %old = ml_program.global_load @state : !t
    ml_program.global_store @state = %old : !t
  }
  return
}

// CHECK-LABEL: func @unused_result_of_a_stage
// CHECK-NEXT: mg.map [4] -> tensor<4xi32> {
// CHECK-NEXT: mg.load %arg0
// CHECK-NEXT: arith.addi
// CHECK-NEXT: mg.yield
func.func @unused_result_of_a_stage(%x: !t) -> !t {
  %y = arith.muli %x, %x : !t
  %r:2 = mg.map [4] -> !t, !t {
    %a = mg.load %x affine_map<(i) -> (i)> : !t
    %b = mg.load %y affine_map<(i) -> (i)> : !t
    %twice = arith.addi %a, %a : i32
    mg.yield %b, %twice : i32, i32
  }
  return %r#1 : !t
}
