// RUN: monograph-opt %s --mg-lower-cond=cond=paired | FileCheck %s --check-prefixes=CHECK,PAIRED,NODES
// RUN: monograph-opt %s --mg-lower-cond=cond=native | FileCheck %s --check-prefixes=CHECK,NATIVE,NODES
// RUN: monograph-opt %s --mg-lower-cond=cond=auto | FileCheck %s --check-prefixes=CHECK,AUTO

!flag = memref<i1>
!matrix = memref<2x2xf32>

mg.kernel @flip rows 1 replicated [false] {
^bb0(%p: tensor<i1>):
  %q = mg.map [] -> tensor<i1> {
    %v = mg.load %p affine_map<() -> ()> : tensor<i1>
    %true = arith.constant true
    %not = arith.xori %v, %true : i1
    mg.yield %not : i1
  }
  mg.yield %q : tensor<i1>
}

mg.kernel @scatter rows 1 replicated [false] {
^bb0(%p: tensor<i1>):
  %q = mg.scatter [] into %p : tensor<i1> {
    %true = arith.constant true
    mg.yield %true : i1
  }
  mg.yield %q : tensor<i1>
}

// The first arm clears the predicate, so both signals must come before it.
// CHECK-LABEL: func @branch(
// AUTO-SAME: construct = "cond", location = #loc{{[0-9]*}}, lowering = "guard; guard", reason = "0.7
// CHECK: mg.run @flip(%arg0) -> (%arg0)
// CHECK-NEXT: mg.signal %arg0 equals 1 to %[[THEN:.*]] :
// PAIRED-NEXT: mg.signal %arg0 equals 0 to %[[ELSE:.*]] :
// PAIRED: mg.if_node %[[THEN]]
// PAIRED: mg.run @flip(%arg0) -> (%arg0)
// PAIRED: mg.if_node %[[ELSE]]
// PAIRED: mg.run @flip(%arg1) -> (%arg1)
// NATIVE-NEXT: }
// NATIVE-NEXT: mg.if_else_node %[[THEN]]
// NATIVE: mg.run @flip(%arg0) -> (%arg0)
// NATIVE: } else {
// NATIVE: mg.run @flip(%arg1) -> (%arg1)
// AUTO-NEXT: mg.signal %arg0 equals 0 to %[[ELSE:.*]] :
// AUTO: mg.launch guard(%[[THEN]] :
// AUTO-NEXT: mg.run @flip(%arg0) -> (%arg0)
// AUTO: mg.launch guard(%[[ELSE]] :
// AUTO-NEXT: mg.run @flip(%arg1) -> (%arg1)
func.func @branch(%p: !flag, %q: !flag) {
  mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
  mg.cond %p : !flag {
    mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
  } else {
    mg.launch { mg.run @flip(%q) -> (%q) : (!flag) -> !flag }
  }
  return
}

// CHECK-LABEL: func @empty_arm(
// CHECK: mg.launch {
// PAIRED: mg.if_node
// PAIRED-NEXT: mg.launch {
// PAIRED-NEXT: }
// PAIRED: mg.if_node
// NATIVE: mg.if_else_node
// AUTO-NEXT: mg.signal %arg0 equals 0 to %[[ELSE:.*]] :
// AUTO-NEXT: }
// AUTO-NEXT: mg.if_node %[[ELSE]]
// CHECK-NEXT: {{mg.gemm_node|else}}
func.func @empty_arm(%p: !flag, %x: !matrix, %y: !matrix) {
  mg.cond %p : !flag {
  } else {
    mg.gemm_node [1, 2, 2, 2] %x [0, 0, 2, 1], %x [0, 0, 2, 1] -> %y : !matrix, !matrix, !matrix
  }
  return
}

// CHECK-LABEL: func @switch(
// PAIRED: mg.signal %arg0 last 2 equals 0 to %[[FIRST:.*]] :
// PAIRED-NEXT: mg.signal %arg0 last 2 equals 1 to %[[SECOND:.*]] :
// PAIRED-NEXT: mg.signal %arg0 last 2 equals 2 to %[[THIRD:.*]] :
// PAIRED: mg.if_node %[[FIRST]]
// PAIRED: mg.if_node %[[SECOND]]
// PAIRED: mg.if_node %[[THIRD]]
// NATIVE: mg.signal %arg0 last 2 to %[[HANDLE:.*]] :
// NATIVE: mg.switch_node %[[HANDLE]]
// AUTO: mg.signal %arg0 last 2 equals 0 to %[[FIRST:.*]] :
// AUTO-NEXT: mg.signal %arg0 last 2 equals 2 to %[[THIRD:.*]] :
// AUTO: mg.launch guard(%[[FIRST]] :
// AUTO: mg.launch guard(%[[THIRD]] :
func.func @switch(%k: memref<i32>, %p: !flag) {
  mg.switch %k : memref<i32> {
    mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
  }, {
  }, {
    mg.launch { mg.run @scatter(%p) -> (%p) : (!flag) -> !flag }
  }
  return
}

// A predicate that an arm writes is signalled after that arm, and under the
// guard of the enclosing one.
// CHECK-LABEL: func @nested(
// NODES-COUNT-3: mg.if_node
// AUTO: mg.signal %arg0 equals 1 to %[[OUTER:.*]] :
// AUTO: mg.launch guard(%[[OUTER]] :
// AUTO-NEXT: mg.signal %arg1 equals 1 to %[[FIRST:.*]] :
// AUTO: mg.launch guard(%[[FIRST]] :
// AUTO-NEXT: mg.run @flip(%arg1) -> (%arg1)
// AUTO-NEXT: }
// AUTO: mg.launch guard(%[[OUTER]] :
// AUTO-NEXT: mg.signal %arg1 equals 1 to %[[SECOND:.*]] :
// AUTO: mg.launch guard(%[[SECOND]] :
func.func @nested(%p: !flag, %q: !flag) {
  mg.cond %p : !flag {
    mg.cond %q : !flag {
      mg.launch { mg.run @flip(%q) -> (%q) : (!flag) -> !flag }
    }
    mg.cond %q : !flag {
      mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
    }
  }
  return
}

// CHECK-LABEL: func @scatter_cannot_signal(
// CHECK: mg.run @scatter
// CHECK-NEXT: }
// CHECK: mg.launch
// CHECK-NEXT: mg.signal
func.func @scatter_cannot_signal(%p: !flag) {
  mg.launch { mg.run @scatter(%p) -> (%p) : (!flag) -> !flag }
  mg.cond %p : !flag {
    mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
  }
  return
}

// CHECK-LABEL: func @long_arm(
// CHECK: mg.if_node
// CHECK-NOT: guard
func.func @long_arm(%p: !flag) {
  mg.cond %p : !flag {
    mg.launch {}
    mg.launch {}
    mg.launch {}
    mg.launch {}
    mg.launch {}
    mg.launch {}
    mg.launch {}
    mg.launch {}
    mg.launch {}
  }
  return
}

// CHECK-LABEL: func @loop(
// AUTO-SAME: lowering = "WHILE node, unrolled 8 times"
// CHECK: mg.loop_signal first %arg0 count %[[TRIPS:.*]] to %[[HANDLE:.*]] :
// CHECK: mg.while_node %[[HANDLE]]
// CHECK: mg.launch {
// CHECK-NEXT: mg.run @flip(%arg0) -> (%[[MORE:.*]]) :
// NODES-NEXT: mg.loop_signal %[[MORE]] count %[[TRIPS]] to %[[HANDLE]] :
// AUTO-NEXT: mg.loop_signal %[[MORE]] count %[[TRIPS]] to %[[SECOND:.*]] : {{.*}} memref<i32>
// AUTO: mg.launch guard(%[[SECOND]] :
// AUTO-COUNT-6: mg.loop_signal {{.*}} memref<i32>
// AUTO: mg.loop_signal %{{.*}} count %[[TRIPS]] to %[[HANDLE]] :
// CHECK-NOT: mg.launch
func.func @loop(%p: !flag) {
  mg.while %p : !flag {
    %more = mg.alloc : !flag
    mg.launch { mg.run @flip(%p) -> (%more) : (!flag) -> !flag }
    mg.yield %more : !flag
  }
  return
}

// The inner loop's handle and counter are set each time that it is entered.
// CHECK-LABEL: func @nested_loops(
// AUTO-SAME: lowering = "WHILE node", reason = "holds a node that cannot test a guard"
// CHECK: mg.while_node
// CHECK: mg.loop_signal first %arg1 count %{{.*}} to %[[INNER:.*]] :
// CHECK: mg.while_node %[[INNER]]
func.func @nested_loops(%p: !flag, %q: !flag) {
  mg.while %p : !flag {
    mg.while %q : !flag {
      mg.yield %q : !flag
    }
    mg.yield %p : !flag
  }
  return
}
