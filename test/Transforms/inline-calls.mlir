// RUN: monograph-opt %s --mg-inline-calls --mlir-print-debuginfo --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not='call @' --implicit-check-not=private

mg.mempool @caller
mg.mempool @own

!t = tensor<4xf32>

func.func private @leaf(%x: !t) -> !t {
  %y = math.exp %x : !t loc("leaf")
  return %y : !t
}

func.func private @swap(%x: !t, %y: !t) -> (!t, !t) {
  %a = call @leaf(%x) : (!t) -> !t loc("swap")
  %b = math.sin %a {mg.pool = @own} : !t
  return %y, %b : !t, !t
}

// CHECK-LABEL: func @main
// CHECK-SAME: (%[[X:[a-z0-9]+]]: {{.*}}, %[[Y:[a-z0-9]+]]: tensor
// CHECK-NEXT: %[[A:.*]] = math.exp %[[X]] {mg.pool = @caller}
// CHECK-SAME: loc(callsite("leaf" at callsite("swap" at "main")))
// CHECK-NEXT: %[[B:.*]] = math.sin %[[A]] {mg.pool = @own}
// CHECK-NEXT: return %[[Y]], %[[B]]
func.func @main(%x: !t, %y: !t) -> (!t, !t) {
  %r:2 = call @swap(%x, %y) {mg.pool = @caller} : (!t, !t) -> (!t, !t) loc("main")
  return %r#0, %r#1 : !t, !t
}

// CHECK-LABEL: func @calls_an_entry_in_an_arm
// CHECK-NEXT: scf.if
// CHECK-NEXT: math.exp
// CHECK-NEXT: math.sin
func.func @calls_an_entry_in_an_arm(%p: i1, %x: !t) {
  scf.if %p {
    %r:2 = func.call @main(%x, %x) : (!t, !t) -> (!t, !t)
  }
  return
}
