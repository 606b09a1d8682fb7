// RUN: monograph-opt %s --mg-split-components --mg-simplify | FileCheck %s

!part = tensor<64xf32>
!stack = tensor<2x64xf32>

// CHECK-LABEL: func @stack_is_taken_apart(
// CHECK-NOT: tensor<2x64xf32>
// CHECK-NOT: arith.select
// CHECK: %[[FIRST:.*]] = mg.map [64]
// CHECK-NEXT: mg.load %arg0
// CHECK-NEXT: math.exp
// CHECK: %[[SECOND:.*]] = mg.map [64]
// CHECK-NEXT: mg.load %arg1
// CHECK-NEXT: math.exp
// CHECK: mg.load %[[FIRST]]
// CHECK-NEXT: mg.load %[[SECOND]]
// CHECK-NEXT: arith.subf
func.func @stack_is_taken_apart(%a: !part, %b: !part) -> !part {
  %stack = mg.map [2, 64] -> !stack {
    %x = mg.load %a affine_map<(c, i) -> (i)> : !part
    %y = mg.load %b affine_map<(c, i) -> (i)> : !part
    %c = mg.index affine_map<(c, i) -> (c)>
    %one = arith.constant 1 : index
    %isFirst = arith.cmpi slt, %c, %one : index
    %v = arith.select %isFirst, %x, %y : f32
    mg.yield %v : f32
  }
  %grown = mg.map [2, 64] -> !stack {
    %v = mg.load %stack affine_map<(c, i) -> (c, i)> : !stack
    %e = math.exp %v : f32
    mg.yield %e : f32
  }
  %gap = mg.map [64] -> !part {
    %x = mg.load %grown affine_map<(i) -> (0, i)> : !stack
    %y = mg.load %grown affine_map<(i) -> (1, i)> : !stack
    %d = arith.subf %x, %y : f32
    mg.yield %d : f32
  }
  return %gap : !part
}

// Inlining does as well here.
// CHECK-LABEL: func @nothing_was_stacked(
// CHECK: mg.map [2, 64]
func.func @nothing_was_stacked(%stack: !stack) -> !part {
  %grown = mg.map [2, 64] -> !stack {
    %v = mg.load %stack affine_map<(c, i) -> (c, i)> : !stack
    %e = math.exp %v : f32
    mg.yield %e : f32
  }
  %gap = mg.map [64] -> !part {
    %x = mg.load %grown affine_map<(i) -> (0, i)> : !stack
    %y = mg.load %grown affine_map<(i) -> (1, i)> : !stack
    %d = arith.subf %x, %y : f32
    mg.yield %d : f32
  }
  return %gap : !part
}

// CHECK-LABEL: func @carry_is_taken_apart(
// CHECK: mg.while {{.*}} : tensor<64xf32>, tensor<64xf32>)
// CHECK: mg.yield {{.*}} : tensor<i1>, tensor<64xf32>, tensor<64xf32>
// CHECK: mg.map [2, 64]
func.func @carry_is_taken_apart(%p: tensor<i1>, %start: !stack) -> !stack {
  %r = mg.while %p : tensor<i1> carry(%start : !stack) {
  ^bb0(%y: !stack):
    %next = mg.map [2, 64] -> !stack {
      %a = mg.load %y affine_map<(c, i) -> (0, i)> : !stack
      %b = mg.load %y affine_map<(c, i) -> (1, i)> : !stack
      %own = mg.load %y affine_map<(c, i) -> (c, i)> : !stack
      %v = math.fma %a, %b, %own : f32
      mg.yield %v : f32
    }
    mg.yield %p, %next : tensor<i1>, !stack
  }
  return %r : !stack
}
