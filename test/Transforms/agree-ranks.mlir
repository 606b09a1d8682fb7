// RUN: monograph-opt %s --monograph-lower='to=graph target=cpu' | FileCheck %s
// RUN: monograph-opt %s --monograph-lower='to=scheduled target=sm_90' | FileCheck %s --check-prefix=GPU

!row = tensor<4xf32>
!flag = tensor<i1>

// CHECK-LABEL: func @loop(
// CHECK: mg.loop_signal first {{.*}} to %[[OWN:[0-9]+]] :
// CHECK: mg.signal %[[OWN]] to %[[LEAST:[0-9]+]] :
// CHECK: op = "monograph::agree"{{.*}} group = "world"{{.*}}> (%[[LEAST]]) -> (%[[LEAST]])
// CHECK: mg.run @check_ranks{{.*}}(%[[OWN]], %[[LEAST]])
// CHECK-NEXT: mg.signal %[[LEAST]] to %[[HANDLE:[0-9]+]] :
// CHECK: mg.while_node %[[HANDLE]]
// CHECK:   op = "step"
// CHECK:   mg.loop_signal
// CHECK:   op = "monograph::agree"
// CHECK:   mg.signal {{.*}} to %[[HANDLE]] :
// CHECK: mg.loop_signal first bounded
// CHECK: op = "monograph::agree"
// CHECK: mg.run @check_ranks
// GPU-LABEL: func @loop(
// GPU-SAME: lowering = "driven from the host"
// GPU: op = "monograph::agree"{{.*}} on_host = true
func.func @loop(%p: !flag, %x: !row) -> !row {
  %y = mg.while %p : !flag carry(%x : !row) {
  ^bb0(%carry: !row):
    %next, %again = mg.outside "step" (%carry) {group = "world", on_host} : (!row) -> (!row, !flag)
    mg.yield %again, %next : !flag, !row
  }
  return %y : !row
}

// Only the branch that holds a collective needs the ranks, and only its group.
// CHECK-LABEL: func @branches(
// CHECK-NOT: monograph::agree
// CHECK: op = "local"
// CHECK: op = "monograph::agree"{{.*}} group = "rows"
// CHECK-NOT: group = "columns"
// CHECK: mg.if_node
// CHECK: op = "sum"
// CHECK: op = "gather"
// CHECK: op = "monograph::agree"{{.*}} group = "rows"
// CHECK: op = "monograph::agree"{{.*}} group = "columns"
func.func @branches(%p: !flag, %q: !flag) {
  mg.cond %p : !flag {
    mg.outside "local" () {ordered} : () -> ()
  }
  mg.cond %q : !flag {
    mg.outside "sum" () {group = "rows"} : () -> ()
  }
  mg.outside "gather" () {group = "columns"} : () -> ()
  return
}
