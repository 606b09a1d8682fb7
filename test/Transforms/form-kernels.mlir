// RUN: monograph-opt %s --split-input-file --mg-form-kernels | FileCheck %s

// A row's sum stays in the block that uses it, and equal kernels are shared.
// CHECK-LABEL: func @rows
// CHECK-NEXT:    mg.dispatch @[[KERNEL:.*]](%arg0)
// CHECK-NEXT:    mg.dispatch @[[KERNEL]](%arg1)
// CHECK:       mg.kernel @[[KERNEL]] rows 512 replicated [false, false]
// CHECK-NOT:   mg.kernel
!matrix = tensor<512x64xf32>
func.func @rows(%x: !matrix, %y: !matrix) -> (!matrix, !matrix) {
  %a = mg.reduce add [64] -> tensor<512xf32> {
    %v = mg.load %x affine_map<(i, k) -> (i, k)> : !matrix
    mg.yield %v : f32
  }
  %b = mg.map [512, 64] -> !matrix {
    %v = mg.load %a affine_map<(i, j) -> (i)> : tensor<512xf32>
    mg.yield %v : f32
  }
  %c = mg.reduce add [64] -> tensor<512xf32> {
    %v = mg.load %y affine_map<(i, k) -> (i, k)> : !matrix
    mg.yield %v : f32
  }
  %d = mg.map [512, 64] -> !matrix {
    %v = mg.load %c affine_map<(i, j) -> (i)> : tensor<512xf32>
    mg.yield %v : f32
  }
  return %b, %d : !matrix, !matrix
}

// -----

// Every block repeats a small producer, but a large one gets its own kernel.
// CHECK-LABEL: func @prologue
// CHECK:       mg.kernel @{{.*}} rows 4096 replicated [true, false]
// CHECK:       mg.kernel @{{.*}} rows 1 replicated [false]
func.func @prologue(%x: tensor<512xf32>, %w: tensor<4096x512xf32>) -> tensor<f32> {
  %e = mg.map [512] -> tensor<512xf32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<512xf32>
    %e = math.exp %v : f32
    mg.yield %e : f32
  }
  %y = mg.reduce add [512] -> tensor<4096xf32> {
    %u = mg.load %e affine_map<(n, k) -> (k)> : tensor<512xf32>
    %v = mg.load %w affine_map<(n, k) -> (n, k)> : tensor<4096x512xf32>
    %p = arith.mulf %u, %v : f32
    mg.yield %p : f32
  }
  %max = mg.reduce max [4096] -> tensor<f32> {
    %v = mg.load %y affine_map<(i) -> (i)> : tensor<4096xf32>
    mg.yield %v : f32
  }
  return %max : tensor<f32>
}

// -----

// The sum and its last reader would form a cycle through the branch.
// CHECK-LABEL: func @detour
// CHECK-NEXT:    mg.dispatch
// CHECK-NEXT:    mg.cond
// CHECK:         mg.dispatch
func.func @detour(%x: tensor<4xf32>, %y: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {
  %sum = mg.reduce add [4] -> tensor<f32> {
    %v = mg.load %x affine_map<(i) -> (i)> : tensor<4xf32>
    mg.yield %v : f32
  }
  %chosen = mg.cond %p : tensor<i1> -> tensor<f32> {
    mg.yield %sum : tensor<f32>
  } else {
    mg.yield %y : tensor<f32>
  }
  %r = mg.map [] -> tensor<f32> {
    %a = mg.load %sum affine_map<() -> ()> : tensor<f32>
    %b = mg.load %chosen affine_map<() -> ()> : tensor<f32>
    %c = arith.mulf %a, %b : f32
    mg.yield %c : f32
  }
  return %r : tensor<f32>
}
