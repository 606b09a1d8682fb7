// RUN: monograph-opt %s --mg-set-target=name=sm_90 --mg-make-resident | FileCheck %s --check-prefixes=CHECK,COST
// RUN: monograph-opt %s --mg-make-resident=always | FileCheck %s --check-prefixes=CHECK,ALWAYS
// RUN: monograph-opt %s --mg-set-target=name=cpu --mg-make-resident | FileCheck %s --check-prefix=NONE
// RUN: monograph-opt %s --monograph-lower='from=buffered target=sm_90 cond=graph' | FileCheck %s --check-prefix=NONE
// RUN: awk '$2 != "BUFFERS" { print; next } { for (n = 0; n < 512; ++n) print "%%b" n, \
// RUN:   "= mg.alloc : !flag mg.launch { mg.run @flip(%%p) -> (%%b" n ") : (!flag) -> !flag }" }' %s \
// RUN:   | monograph-opt --mg-set-target=name=sm_90 --mg-make-resident=scope=cluster | FileCheck %s --check-prefix=WIDE
// NONE-NOT: mg.resident

!flag = memref<i1>
!large = memref<16777216xf32>
!matrix = memref<64x64xf32>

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

mg.kernel @negate rows 16777216 replicated [false] {
^bb0(%x: tensor<16777216xf32>):
  %y = mg.map [16777216] -> tensor<16777216xf32> {
    %v = mg.load %x affine_map<(d0) -> (d0)> : tensor<16777216xf32>
    %n = arith.negf %v : f32
    mg.yield %n : f32
  }
  mg.yield %y : tensor<16777216xf32>
}

// The outermost loop takes its branches and loops with it.
// CHECK-LABEL: func @nest(
// CHECK-SAME: lowering = "resident in one block"
// CHECK: mg.resident
// CHECK-NEXT: mg.while
// CHECK-NOT: mg.resident
func.func @nest(%p: !flag {mg.mutated}, %q: !flag {mg.mutated}) {
  mg.while %p : !flag {
    mg.cond %q : !flag {
      mg.while %q : !flag {
        mg.launch { mg.run @flip(%q) -> (%q) : (!flag) -> !flag }
        mg.yield %q : !flag
      }
    }
    mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
    mg.yield %p : !flag
  }
  return
}

// CHECK-LABEL: func @heavy(
// COST-SAME: lowering = "not resident", reason = "{{[0-9.]+}} {{.*}}s a trip in one block, against
// WIDE: more blocks are ruled out, as it has too many buffers for one kernel
// ALWAYS: mg.resident
// CHECK: mg.while
// CHECK: mg.run @negate
// COST: mg.resident
// CHECK: mg.while
func.func @heavy(%p: !flag {mg.mutated}, %q: !flag {mg.mutated}, %x: !large {mg.mutated}) {
  mg.while %p : !flag {
    mg.launch { mg.run @negate(%x) -> (%x) : (!large) -> !large }
    // BUFFERS are added here, for WIDE.
    mg.while %q : !flag {
      mg.launch { mg.run @flip(%q) -> (%q) : (!flag) -> !flag }
      mg.yield %q : !flag
    }
    mg.yield %p : !flag
  }
  return
}

// CHECK-LABEL: func @library(
// CHECK-SAME: lowering = "not resident", reason = "it calls a library"
// CHECK-NOT: mg.resident
func.func @library(%p: !flag {mg.mutated}, %x: !matrix, %y: !matrix {mg.result}) {
  mg.while %p : !flag {
    mg.call_node #mg.matmul<sizes = [1, 64, 64, 64], lhs_layout = [0, 0, 64, 1], rhs_layout = [0, 0, 64, 1]>
        (%x, %x) -> (%y) : (!matrix, !matrix) -> !matrix
    mg.launch { mg.run @flip(%p) -> (%p) : (!flag) -> !flag }
    mg.yield %p : !flag
  }
  return
}
