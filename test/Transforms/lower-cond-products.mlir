// RUN: monograph-opt %s --mg-set-target=name=sm_90 --mg-lower-cond=cond=auto | FileCheck %s
// RUN: monograph-opt %s --mg-set-target=name=cpu --mg-lower-cond=cond=auto | FileCheck %s --check-prefix=CPU

// CPU-NOT: unrolled

!flag = memref<i1>
!matrix = memref<2x2xf32>
!large = memref<2048x2048xf32>

// A product that only its trip sees may run in a copy that is guarded off.
// CHECK-LABEL:   func @private(
// CHECK-SAME:      lowering = "WHILE node, unrolled 8 times"
// CHECK-COUNT-8:   mg.gemm_node
func.func @private(%p: !flag, %x: !matrix) {
  mg.while %p : !flag {
    %y = mg.alloc : !matrix
    mg.gemm_node [1, 2, 2, 2] %x [0, 0, 2, 1], %x [0, 0, 2, 1] -> %y : !matrix, !matrix, !matrix
    mg.yield %p : !flag
  }
  return
}

// CHECK-LABEL: func @writes_a_carry(
// CHECK-SAME:    lowering = "WHILE node", reason = "holds a node that cannot test a guard"
func.func @writes_a_carry(%p: !flag, %x: !matrix) {
  %y = mg.alloc : !matrix
  mg.while %p : !flag {
    mg.gemm_node [1, 2, 2, 2] %x [0, 0, 2, 1], %x [0, 0, 2, 1] -> %y : !matrix, !matrix, !matrix
    mg.yield %p : !flag
  }
  return
}

// CHECK-LABEL: func @too_slow_to_waste(
// CHECK-SAME:    lowering = "WHILE node", reason = "434.2 {{.*}} to skip a trip
func.func @too_slow_to_waste(%p: !flag, %x: !large) {
  mg.while %p : !flag {
    %y = mg.alloc : !large
    mg.gemm_node [1, 2048, 2048, 2048] %x [0, 0, 2048, 1], %x [0, 0, 2048, 1] -> %y : !large, !large, !large
    mg.yield %p : !flag
  }
  return
}

// CHECK-LABEL: func @in_an_arm(
// CHECK-SAME:    lowering = "IF node", reason = "holds a node that cannot test a guard"
func.func @in_an_arm(%p: !flag, %x: !matrix) {
  mg.cond %p : !flag {
    %y = mg.alloc : !matrix
    mg.gemm_node [1, 2, 2, 2] %x [0, 0, 2, 1], %x [0, 0, 2, 1] -> %y : !matrix, !matrix, !matrix
  }
  return
}
