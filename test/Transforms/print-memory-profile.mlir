// RUN: monograph-opt %s --split-input-file --mg-print-memory-profile -o /dev/null | FileCheck %s
// RUN: monograph-opt %s --split-input-file --mg-print-memory-profile=start=7 -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=START

!t = tensor<25xf32>

// The peak is during an op, when its operands and its result are all live.
// CHECK-LABEL: @chain: a peak of 400 bytes, besides 0 of weights and 0 of state
// CHECK-NEXT: before peak after op
// CHECK-NEXT: 100 200 200 math.exp at model.py:1:2
// CHECK-NEXT: 200 300 200 math.sin
// CHECK-NEXT: 200 300 300 math.cos
// CHECK-NEXT: 300 400 300 arith.addf
// CHECK-NEXT: 300 300 300 func.return
// CHECK-NEXT: input of 100 bytes from argument 0 of func.func
// CHECK-NEXT:   last used by math.exp
// CHECK-NEXT: temporary of 100 bytes from math.exp at model.py:1:2, live at the peak
// CHECK-NEXT:   used by math.sin
// CHECK-NEXT:   used by math.cos
// CHECK-NEXT:   last used by arith.addf
// CHECK-NEXT: temporary of 100 bytes from math.sin at unused{{$}}
// CHECK-NEXT: result of 100 bytes from math.cos at inner.py:3:4, live at the peak
// START-LABEL: @chain: a peak of 407 bytes
// START: 107 207 207 math.exp
func.func @chain(%x: !t) -> (!t, !t) {
  %a = math.exp %x : !t loc("exp"("model.py":1:2))
  %unused = math.sin %a : !t loc("unused")
  %b = math.cos %a : !t loc(callsite(fused["cos", "inner.py":3:4] at "outer.py":5:6))
  %c = arith.addf %a, %b : !t
  return %b, %c : !t, !t
}

// -----

// The owner is freed once, at its own size, after the last view of a view.
// CHECK-LABEL: @views: a peak of 880 bytes
// CHECK:      400 800 800 math.exp
// CHECK-NEXT: 800 800 800 tensor.expand_shape
// CHECK-NEXT: 800 800 800 tensor.extract_slice
// CHECK-NEXT: 800 800 800 tensor.extract_slice
// CHECK-NEXT: 800 840 840 math.sin
// CHECK-NEXT: 840 840 840 tensor.collapse_shape
// CHECK-NEXT: 840 840 840 tensor.cast
// CHECK-NEXT: 840 840 840 tensor.cast
// CHECK-NEXT: 840 840 840 mg.reshape
// CHECK-NEXT: 840 880 480 math.cos
// CHECK:      temporary of 400 bytes from math.exp
// CHECK:        last used by math.cos
// CHECK-NEXT: result of 40 bytes from math.sin
func.func @views(%x: tensor<100xf32>) -> (tensor<1x10xf32>, tensor<2x5xf32>) {
  %a = math.exp %x : tensor<100xf32>
  %square = tensor.expand_shape %a [[0, 1]] output_shape [10, 10] : tensor<100xf32> into tensor<10x10xf32>
  %first = tensor.extract_slice %square[0, 0] [1, 10] [1, 1] : tensor<10x10xf32> to tensor<1x10xf32>
  %last = tensor.extract_slice %square[9, 0] [1, 10] [1, 1] : tensor<10x10xf32> to tensor<1x10xf32>
  %b = math.sin %first : tensor<1x10xf32>
  %flat = tensor.collapse_shape %last [[0, 1]] : tensor<1x10xf32> into tensor<10xf32>
  %dynamic = tensor.cast %flat : tensor<10xf32> to tensor<?xf32>
  %static = tensor.cast %dynamic : tensor<?xf32> to tensor<10xf32>
  %folded = mg.reshape %static : tensor<10xf32> -> tensor<2x5xf32>
  %c = math.cos %folded : tensor<2x5xf32>
  return %b, %c : tensor<1x10xf32>, tensor<2x5xf32>
}

// -----

!t = tensor<5x5xf32>

// CHECK-LABEL: @in_place
// CHECK:      120 120 120 tensor.empty
// CHECK-NEXT: 120 220 220 linalg.fill
// CHECK-NEXT: 220 220 220 linalg.matmul
// CHECK-NEXT: 220 220 220 linalg.add
// CHECK-NEXT: 220 220 220 tensor.insert_slice
// A transpose cannot write over what it reads.
// CHECK-NEXT: 220 320 220 linalg.transpose
// The old tensor is still needed.
// CHECK-NEXT: 220 320 320 tensor.insert_slice
// An input belongs to the caller.
// CHECK-NEXT: 320 420 420 tensor.insert_slice
func.func @in_place(%x: !t, %row: tensor<5xf32>, %zero: f32) -> (!t, !t, !t) {
  %empty = tensor.empty() : !t
  %a = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %b = linalg.matmul ins(%x, %x : !t, !t) outs(%a : !t) -> !t
  %c = linalg.add ins(%b, %x : !t, !t) outs(%b : !t) -> !t
  %d = tensor.insert_slice %row into %c[0, 0] [1, 5] [1, 1] : tensor<5xf32> into !t
  %e = linalg.transpose ins(%d : !t) outs(%d : !t) permutation = [1, 0]
  %f = tensor.insert_slice %row into %e[1, 0] [1, 5] [1, 1] : tensor<5xf32> into !t
  %g = tensor.insert_slice %row into %x[2, 0] [1, 5] [1, 1] : tensor<5xf32> into !t
  return %e, %f, %g : !t, !t, !t
}

// CHECK-LABEL: @overwritten_input: a peak of 120 bytes
func.func @overwritten_input(%x: !t, %row: tensor<5xf32>) -> (!t {mg.overwrites = 0}) {
  %a = tensor.insert_slice %row into %x[2, 0] [1, 5] [1, 1] : tensor<5xf32> into !t
  return %a : !t
}

// CHECK-LABEL: @splat_result: a peak of 100 bytes, besides 0 of weights
// CHECK:      0 0 0 arith.constant
// CHECK-NEXT: 0 100 100 func.return
func.func @splat_result() -> !t {
  %zeros = arith.constant dense<0.0> : !t
  return %zeros : !t
}

// -----

!t = tensor<25xf32>
ml_program.global private @weight(dense<1.0> : !t) : !t
ml_program.global private mutable @cache(dense<0.0> : !t) : !t

// CHECK-LABEL: @replaces_state: a peak of 0 bytes, besides 108 of weights and 100 of state
// CHECK: state of 100 bytes
// CHECK-NEXT: used by tensor.insert_slice
// CHECK-NEXT: last used by ml_program.global_store
func.func @replaces_state() {
  %w = ml_program.global_load_const @weight : !t
  %again = ml_program.global_load @weight : !t
  %pair = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %old = ml_program.global_load @cache : !t
  %new = tensor.insert_slice %pair into %old[0] [2] [1] : tensor<2xf32> into !t
  ml_program.global_store @cache = %new : !t
  return
}

// CHECK-LABEL: @keeps_state: a peak of 100 bytes
func.func @keeps_state(%value: f32, %i: index) -> !t {
  %old = ml_program.global_load @cache : !t
  %new = tensor.insert %value into %old[%i] : !t
  return %new : !t
}

// -----

!t = tensor<25xf32>

// What only one arm needs is dead in the other, and the arms share a result.
// CHECK-LABEL: @branch: a peak of 400 bytes
// CHECK:      100 200 200 math.exp
// CHECK-NEXT: 200 300 200 mg.cond
// CHECK-NEXT: 100 200 200   math.sin
// CHECK-NEXT: 200 200 200   mg.yield
// CHECK-NEXT: 200 300 200   math.cos
// CHECK-NEXT: 200 200 200   mg.yield
// CHECK-NEXT: 200 300 300 math.tanh
// CHECK-NEXT: 300 400 200 arith.addf
func.func @branch(%p: i1, %x: !t) -> !t {
  %a = math.exp %x : !t
  %r = mg.cond %p : i1 -> !t {
    %b = math.sin %x : !t
    mg.yield %b : !t
  } else {
    %c = math.cos %a : !t
    mg.yield %c : !t
  }
  %d = math.tanh %r : !t
  %e = arith.addf %d, %r : !t
  return %e : !t
}

// CHECK-LABEL: @conditional_update: a peak of 200 bytes
func.func @conditional_update(%p: i1, %x: !t, %value: f32, %i: index) -> !t {
  %a = math.exp %x : !t
  %r = scf.if %p -> !t {
    %b = tensor.insert %value into %a[%i] : !t
    scf.yield %b : !t
  } else {
    scf.yield %a : !t
  }
  return %r : !t
}

// Either tensor may be the result, so both stay.
// CHECK-LABEL: @chooses
// CHECK:      300 300 300 scf.index_switch
// CHECK-NEXT: 200 200 200   scf.yield
// CHECK-NEXT: 200 200 200   scf.yield
// CHECK-NEXT: 300 400 200 math.tanh
func.func @chooses(%k: index, %x: !t) -> !t {
  %a = math.exp %x : !t
  %b = math.sin %x : !t
  %r = scf.index_switch %k -> !t
  case 0 { scf.yield %a : !t }
  default { scf.yield %b : !t }
  %c = math.tanh %r : !t
  return %c : !t
}

// -----

!t = tensor<25xf32>

// What a later trip needs stays, though its last use in the text has passed.
// CHECK-LABEL: @loop: a peak of 500 bytes
// CHECK:      300 500 200 scf.for
// CHECK-NEXT: 300 400 400   arith.addf
// CHECK-NEXT: 400 500 400   math.cos
// CHECK-NEXT: 400 400 300   math.tanh
// CHECK-NEXT: 300 300 300   scf.yield
// CHECK-NEXT: 200 200 200 func.return
func.func @loop(%x: !t, %n: index) -> !t {
  %invariant = math.exp %x : !t
  %init = math.sin %x : !t
  %r = scf.for %i = %n to %n step %n iter_args(%carry = %init) -> !t {
    %a = arith.addf %carry, %invariant : !t
    %b = math.cos %a : !t
    %next = math.tanh %b : !t
    scf.yield %next : !t
  }
  return %r : !t
}

// An input that is only passed round needs no memory of its own, but one that
// is updated does.
// CHECK-LABEL: @carried_inputs: a peak of 200 bytes
func.func @carried_inputs(%p: i1, %x: !t, %value: f32, %i: index) -> !t {
  %r:2 = scf.while (%a = %x, %b = %x) : (!t, !t) -> (!t, !t) {
    scf.condition(%p) %b, %a : !t, !t
  } do {
  ^bb0(%b: !t, %a: !t):
    %next = tensor.insert %value into %b[%i] : !t
    scf.yield %a, %next : !t, !t
  }
  return %r#0 : !t
}

// Only one carry can take over a first value.
// CHECK-LABEL: @one_init_twice: a peak of 300 bytes
func.func @one_init_twice(%p: i1, %x: !t, %value: f32, %i: index) -> (!t, !t) {
  %init = math.exp %x : !t
  %r:2 = mg.while %p : i1 carry(%init, %init : !t, !t) {
  ^bb0(%a: !t, %b: !t):
    %next = tensor.insert %value into %a[%i] : !t
    mg.yield %p, %next, %b : i1, !t, !t
  }
  return %r#0, %r#1 : !t, !t
}

// -----

!t = tensor<50xf32>
!half = tensor<25xf32>

func.func private @split(%x: !t) -> (!half, !half) {
  %a = math.exp %x : !t
  %low = tensor.extract_slice %a[0] [25] [1] : !t to !half
  %high = tensor.extract_slice %a[25] [25] [1] : !t to !half
  return %low, %high : !half, !half
}

// Each call is counted, and either half of a split keeps the whole alive.
// CHECK-NOT: @split:
// CHECK-LABEL: @calls: a peak of 700 bytes
// CHECK:      200 400 400 func.call
// CHECK-NEXT: 200 400 400   math.exp
// CHECK:      400 600 600 func.call
// CHECK-NEXT: 400 600 600   math.exp
// CHECK:      600 700 500 arith.addf
// CHECK-NEXT: 500 600 300 arith.mulf
func.func @calls(%x: !t) -> !half {
  %a:2 = call @split(%x) : (!t) -> (!half, !half)
  %b:2 = call @split(%x) : (!t) -> (!half, !half)
  %c = arith.addf %a#0, %b#0 : !half
  %d = arith.mulf %c, %a#1 : !half
  return %d : !half
}

// -----

!t = tensor<25xf32>

mg.kernel @clear rows 1 replicated [false] {
^bb0(%x: !t):
  %r = mg.scatter [1] into %x : !t {
    %zero = arith.constant 0.0 : f32
    %i = mg.index affine_map<(i) -> (i)>
    mg.yield %zero, %i : f32, index
  }
  mg.yield %r : !t
}

// A stage uses what its body loads.
// CHECK-LABEL: @stages
// CHECK:      100 200 200 mg.dispatch
// CHECK-NEXT: 200 200 200 mg.dispatch
// CHECK-NEXT: 200 300 200 mg.map
// CHECK-NEXT: 200 200 200 mg.scatter
func.func @stages(%x: !t) -> !t {
  %a = mg.dispatch @clear(%x) : (!t) -> !t
  %b = mg.dispatch @clear(%a) : (!t) -> !t
  %c = mg.map [25] -> !t {
    %v = mg.load %b affine_map<(i) -> (24 - i)> : !t
    mg.yield %v : f32
  }
  %d = mg.scatter [1] into %c : !t {
    %v = mg.load %x affine_map<(i) -> (i)> : !t
    %i = mg.index affine_map<(i) -> (i)>
    mg.yield %v, %i : f32, index
  }
  return %d : !t
}

// -----

!b = memref<5x5xf32>

// CHECK-LABEL: @buffers: a peak of 1300 bytes
// A workspace lives for its node alone.
// CHECK:      200 1300 300 mg.gemm_node
// CHECK-NEXT: 300 400 300 mg.if_else_node
// CHECK-NEXT: 200 300 300   mg.gemm_node
// CHECK-NEXT: 300 400 300   mg.gemm_node
// A buffer from outside may cross the back edge, and one from inside cannot.
// CHECK-NEXT: 300 400 200 mg.while_node
// CHECK-NEXT: 300 400 400   mg.gemm_node
// CHECK-NEXT: 400 400 300   mg.gemm_node
func.func @buffers(%x: !b, %y: !b {mg.result}) {
  %a = mg.alloc : !b
  %merged = mg.alloc : !b
  %workspace = mg.alloc : memref<1000xi8>
  %branch = mg.handle
  %loop = mg.handle
  mg.gemm_node [1, 5, 5, 5] %x [0, 0, 5, 1], %x [0, 0, 5, 1] -> %a
      workspace(%workspace : memref<1000xi8>) : !b, !b, !b
  mg.if_else_node %branch {
    mg.gemm_node [1, 5, 5, 5] %x [0, 0, 5, 1], %x [0, 0, 5, 1] -> %merged : !b, !b, !b
  } else {
    mg.gemm_node [1, 5, 5, 5] %a [0, 0, 5, 1], %x [0, 0, 5, 1] -> %merged : !b, !b, !b
  }
  mg.while_node %loop {
    %inner = mg.alloc : !b
    mg.gemm_node [1, 5, 5, 5] %merged [0, 0, 5, 1], %x [0, 0, 5, 1] -> %inner : !b, !b, !b
    mg.gemm_node [1, 5, 5, 5] %inner [0, 0, 5, 1], %x [0, 0, 5, 1] -> %y : !b, !b, !b
  }
  return
}

// -----

!b = memref<5x5xf32>

// Paired IF nodes are the arms of one branch, so each frees what both read.
// CHECK-LABEL: @paired: a peak of 301 bytes
// CHECK:      mg.if_node
// CHECK-NEXT: 301 301 201   mg.gemm_node
// CHECK-NEXT: mg.if_node
// CHECK-NEXT: 301 301 201   mg.gemm_node
func.func @paired(%p: memref<i1>, %x: !b, %y: !b {mg.result}) {
  %a = mg.alloc : !b
  %then = mg.handle
  %else = mg.handle
  mg.gemm_node [1, 5, 5, 5] %x [0, 0, 5, 1], %x [0, 0, 5, 1] -> %a : !b, !b, !b
  mg.launch {
    mg.signal %p equals 1 to %then : memref<i1>, !mg.handle
    mg.signal %p equals 0 to %else : memref<i1>, !mg.handle
  }
  mg.if_node %then {
    mg.gemm_node [1, 5, 5, 5] %a [0, 0, 5, 1], %x [0, 0, 5, 1] -> %y : !b, !b, !b
  }
  mg.if_node %else {
    mg.gemm_node [1, 5, 5, 5] %x [0, 0, 5, 1], %a [0, 0, 5, 1] -> %y : !b, !b, !b
  }
  return
}
