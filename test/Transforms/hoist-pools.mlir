// RUN: monograph-opt %s --mg-hoist-pools | FileCheck %s --implicit-check-not=mempool.
// RUN: monograph-opt %s --canonicalize --cse | FileCheck %s --check-prefix=KEPT

mg.mempool @outer device 0
mg.mempool @inner

!t = tensor<4xf32>

// CHECK-LABEL: func @innermost_wins
// CHECK-NEXT: math.exp %{{.*}} {mg.pool = @outer}
// CHECK-NEXT: math.sin %{{.*}} {mg.pool = @inner}
// CHECK-NEXT: math.cos %{{.*}} {mg.pool = @outer}
// CHECK-NEXT: math.log %{{[0-9]+}} :
func.func @innermost_wins(%x: !t) -> !t {
  mg.mempool.begin @outer device 0
  %a = math.exp %x : !t
  mg.mempool.begin @inner
  %b = math.sin %a : !t
  mg.mempool.end @inner
  %c = math.cos %b : !t
  mg.mempool.end @outer
  %d = math.log %c : !t
  return %d : !t
}

// CHECK-LABEL: func @around_and_inside_a_branch
// CHECK: math.exp %{{.*}} {mg.pool = @outer}
// CHECK: math.sin %{{.*}} {mg.pool = @inner}
func.func @around_and_inside_a_branch(%p: i1, %x: !t) -> !t {
  mg.mempool.begin @outer
  %r = scf.if %p -> !t {
    %a = math.exp %x : !t
    scf.yield %a : !t
  } else {
    mg.mempool.begin @inner
    %b = math.sin %x : !t
    mg.mempool.end @inner
    scf.yield %b : !t
  }
  mg.mempool.end @outer
  return %r : !t
}

// CHECK-LABEL: func @only_what_may_allocate
// CHECK-NEXT: math.exp %{{[a-z0-9]+}} : f32
// CHECK-NEXT: mg.reshape %{{[a-z0-9]+}} :
// CHECK-NEXT: call @empty_regions() {mg.pool = @outer}
// CHECK-NEXT: math.sin %{{.*}} {mg.pool = @inner}
func.func @only_what_may_allocate(%s: f32, %x: !t) {
  mg.mempool.begin @outer
  %scalar = math.exp %s : f32
  %alias = mg.reshape %x : !t -> tensor<2x2xf32>
  call @empty_regions() : () -> ()
  %annotated = math.sin %x {mg.pool = @inner} : !t
  mg.mempool.end @outer
  return
}

// KEPT-LABEL: func @empty_regions
// KEPT-NEXT: mg.mempool.begin @inner
// KEPT-NEXT: mg.mempool.end @inner
// KEPT-NEXT: mg.mempool.begin @inner
// KEPT-NEXT: mg.mempool.end @inner
func.func @empty_regions() {
  mg.mempool.begin @inner
  mg.mempool.end @inner
  mg.mempool.begin @inner
  mg.mempool.end @inner
  return
}

// CHECK-LABEL: func @filled_later
// CHECK:         linalg.exp {mg.pool = @outer}
// CHECK:         math.exp {{.*}} {mg.pool = @default}
func.func @filled_later(%x: tensor<4xf32>) -> tensor<4xf32> {
  mg.mempool.begin @outer
  %empty = tensor.empty() : tensor<4xf32>
  mg.mempool.end @outer
  %filled = linalg.exp ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  mg.mempool.begin @default
  %last = math.exp %filled : tensor<4xf32>
  mg.mempool.end @default
  return %last : tensor<4xf32>
}
