// RUN: monograph-opt %s --mg-plan-memory --split-input-file --verify-diagnostics

// expected-error @below {{pool 'default' has a budget of 1500 bytes, but its arena in 'over_budget' needs 3072, and 3072 are live at the peak}}
mg.mempool @default budget 1500

func.func @over_budget(%x: memref<16x16xf32>) {
  %early = mg.alloc : memref<16x16xf32>
  // expected-note @below {{1024 bytes are live at the peak, as 'memref<16x16xf32>'}}
  %y = mg.alloc : memref<16x16xf32>
  // expected-note @below {{2048 bytes are live at the peak, as 'memref<2048xi8>'}}
  %work = mg.alloc : memref<2048xi8>
  mg.gemm_node [1, 16, 16, 16] %x [0, 0, 16, 1], %x [0, 0, 16, 1] -> %early
      : memref<16x16xf32>, memref<16x16xf32>, memref<16x16xf32>
  mg.gemm_node [1, 16, 16, 16] %x [0, 0, 16, 1], %x [0, 0, 16, 1] -> %y workspace(%work : memref<2048xi8>)
      : memref<16x16xf32>, memref<16x16xf32>, memref<16x16xf32>
  return
}

// -----

func.func @unknown_pool() {
  // expected-error @below {{names an unknown pool; declare it in the module with 'mg.mempool @kv'}}
  %b = mg.alloc in @kv : memref<i1>
  return
}

// -----

func.func @not_lowered(%p: memref<i1>) {
  // expected-error @below {{is not a node; first run 'mg-lower-cond'}}
  mg.cond %p : memref<i1> {
  }
  return
}

// -----

func.func @escapes() -> memref<i1> {
  %b = mg.alloc : memref<i1>
  // expected-error @below {{cannot take a buffer in an arena, as only nodes, runs and signals can}}
  return %b : memref<i1>
}

// -----

func.func @use_after_dealloc() {
  // expected-note @below {{the lifetime starts here}}
  %flag = mg.alloc : memref<i32>
  // expected-note @below {{and ends here}}
  mg.dealloc %flag : memref<i32>
  // expected-error @below {{uses a buffer after the end of its lifetime}}
  mg.launch guard(%flag : memref<i32>) {}
  return
}
