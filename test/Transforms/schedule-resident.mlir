// RUN: monograph-opt %s --monograph-lower='from=buffered to=scheduled target=sm_90' -o %t
// RUN: FileCheck %s < %t
// RUN: monograph-opt %t --mg-schedule --mg-verify-plan | diff - %t

!flag = memref<i1>
!row = memref<64xf32>

mg.kernel @halve rows 64 replicated [false] {
^bb0(%x: tensor<64xf32>):
  %y = mg.map [64] -> tensor<64xf32> {
    %v = mg.load %x affine_map<(d0) -> (63 - d0)> : tensor<64xf32>
    %half = arith.constant 0.5 : f32
    %h = arith.mulf %v, %half : f32
    mg.yield %h : f32
  }
  mg.yield %y : tensor<64xf32>
}

mg.kernel @test rows 1 replicated [false] {
^bb0(%x: tensor<64xf32>):
  %p = mg.map [] -> tensor<i1> {
    %v = mg.load %x affine_map<() -> (0)> : tensor<64xf32>
    %one = arith.constant 1.0 : f32
    %large = arith.cmpf ogt, %v, %one : f32
    mg.yield %large : i1
  }
  mg.yield %p : tensor<i1>
}

// The node's own buffer comes first. The host may be watching the input.
// CHECK-LABEL: func @main(
// CHECK: mg.resident threads 32 keeps 784 after
// CHECK-NEXT: mg.hold %arg2 at 272
// CHECK-NOT: mg.hold
// CHECK: mg.while_node
// CHECK-NEXT: %[[OWN:.*]] = mg.alloc
// CHECK-NEXT: mg.hold %[[OWN]] at 16
// CHECK-NOT: mg.early
// CHECK: return
func.func @main(%x: !row, %p: !flag {mg.mutated}, %y: !row {mg.result}) {
  mg.launch { mg.run @halve(%x) -> (%y) : (!row) -> !row }
  mg.while %p : !flag {
    %own = mg.alloc : !row
    mg.launch { mg.run @halve(%y) -> (%own) : (!row) -> !row }
    mg.launch { mg.run @halve(%own) -> (%y) : (!row) -> !row }
    mg.launch { mg.run @test(%y) -> (%p) : (!row) -> !flag }
    mg.yield %p : !flag
  }
  return
}
