// RUN: monograph-opt %s --monograph-lower=to=staged --mg-fuse-control-flow | FileCheck %s

!s = tensor<i32>
!v = tensor<4xi32>

// CHECK-LABEL: func @loop_with_a_branch
// CHECK-SAME:    construct = "while", location = {{[^ ]*}}, lowering = "inside a kernel"
// CHECK-SAME:    construct = "cond", location = {{[^ ]*}}, lowering = "inside a kernel"
// CHECK-NOT:     mg.while
// CHECK:         mg.map []
// CHECK:           scf.while
// CHECK:             scf.if
// CHECK:               mg.check
// CHECK-NOT:     mg.cond
func.func @loop_with_a_branch(%go: i1, %x: !s, %y: !s) -> !s {
  %r = mg.while %go : i1 carry(%x : !s) {
  ^bb0(%a: !s):
    %large = arith.cmpi sgt, %a, %y : !s
    %next = mg.cond %large : tensor<i1> -> !s {
      %quotient = arith.divsi %a, %y : !s
      mg.yield %quotient : !s
    } else {
      mg.yield %a : !s
    }
    mg.yield %large, %next : tensor<i1>, !s
  }
  return %r : !s
}

// CHECK-LABEL: func @vector
// CHECK-NOT:     mg.decisions
// CHECK:         mg.while
func.func @vector(%go: i1, %x: !v) -> !v {
  %r = mg.while %go : i1 carry(%x : !v) {
  ^bb0(%a: !v):
    %next = arith.addi %a, %a : !v
    mg.yield %go, %next : i1, !v
  }
  return %r : !v
}

mg.mempool @kv

// CHECK-LABEL: func @in_a_pool
// CHECK:         mg.while
func.func @in_a_pool(%go: i1, %x: !s) -> !s {
  %r = mg.while %go : i1 carry(%x : !s) {
  ^bb0(%a: !s):
    %next = arith.addi %a, %a {mg.pool = @kv} : !s
    mg.yield %go, %next : i1, !s
  }
  return %r : !s
}
