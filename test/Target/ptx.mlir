// RUN: split-file %s %t
// DEFINE: %{ptx} = monograph-compile --target=sm_90 --emit=ptx -o -
// RUN: %{ptx} %t/add.mlir | FileCheck %s --check-prefix=ADD
// RUN: %{ptx} %t/matvec.mlir | FileCheck %s --check-prefix=MATVEC
// RUN: %{ptx} %t/matmul.mlir | FileCheck %s --check-prefix=MATMUL
// RUN: %{ptx} %t/batch.mlir | FileCheck %s --check-prefix=BATCH
// RUN: %{ptx} %t/bytes.mlir | FileCheck %s --check-prefix=BYTES
// RUN: %{ptx} %t/loop.mlir --cond=native | FileCheck %s --check-prefix=LOOP
// RUN: %{ptx} %t/loop.mlir --cond=native | FileCheck %s --check-prefix=FAULT --implicit-check-not=.sys
// RUN: %{ptx} %t/loop.mlir --cond=grid | FileCheck %s --check-prefix=FAULT --implicit-check-not=.sys
// RUN: monograph-compile --target=sm_80 --emit=ptx -o - %t/matmul.mlir | FileCheck %s --check-prefix=SM80

// Accesses are 16 bytes wide, and a product is rounded before it is added.
// ADD:     .target sm_90
// ADD:     ld.global.{{v4.b32|v2.b64}}
// ADD-NOT: fma
// ADD:     st.global.{{v4.b32|v2.b64}}

// MATVEC:         griddepcontrol.launch_dependents
// MATVEC:         ld.global.v4.b32
// MATVEC:         griddepcontrol.wait
// MATVEC:         fma.rn.f32
// MATVEC:         shfl.sync.bfly

// MATMUL: mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32

// Two blocks share a multiprocessor, and stream the weights in a real loop.
// BATCH: .minnctapersm 2
// BATCH: ld.global.cs.v4.b32
// BATCH: .pragma "nounroll"

// One permutation sets a byte into a float.
// BYTES-NOT: cvt.rn.f32.s
// BYTES:     prmt.b32 {{.*}}, 1258291200, 0x7650U

// SM80:     .target sm_80
// SM80-NOT: griddepcontrol

// The body is one kernel, which computes the predicate and sets the handle.
// LOOP:     .entry
// LOOP:     cudaGraphSetConditional
// LOOP:     .entry
// LOOP:     add.rn.f32
// LOOP:     cudaGraphSetConditional
// LOOP-NOT: .entry

// A fault is recorded without a fence for the whole system, which would leak
// memory at each load.
// FAULT: atom.global.exch.b32
// FAULT: st.volatile.b64
// FAULT: st.volatile.b32

//--- add.mlir
!t = tensor<1048576xf32>
func.func @main(%x: !t, %y: !t) -> !t {
  %p = arith.mulf %x, %y : !t
  %s = arith.addf %p, %y : !t
  return %s : !t
}

//--- matvec.mlir
ml_program.global private @w(#ml_program.extern<tensor<2048x1024xbf16>>) : tensor<2048x1024xbf16>
func.func @main(%x: tensor<1024xbf16>) -> tensor<2048xbf16> {
  %w = ml_program.global_load_const @w : tensor<2048x1024xbf16>
  %zeros = arith.constant dense<0.0> : tensor<2048xbf16>
  %y = linalg.matvec ins(%w, %x : tensor<2048x1024xbf16>, tensor<1024xbf16>)
                     outs(%zeros : tensor<2048xbf16>) -> tensor<2048xbf16>
  return %y : tensor<2048xbf16>
}

//--- matmul.mlir
func.func @main(%x: tensor<8x256xbf16>, %w: tensor<512x256xbf16>) -> tensor<8x512xbf16> {
  %zeros = arith.constant dense<0.0> : tensor<8x512xbf16>
  %y = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                       affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %w : tensor<8x256xbf16>, tensor<512x256xbf16>)
      outs(%zeros : tensor<8x512xbf16>) -> tensor<8x512xbf16>
  return %y : tensor<8x512xbf16>
}

//--- batch.mlir
func.func @main(%x: tensor<32x2048xbf16>, %w: tensor<8192x2048xbf16>) -> tensor<32x8192xf32> {
  %y = mg.reduce add [2048] -> tensor<32x8192xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<32x2048xbf16>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<8192x2048xbf16>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.extf %b : bf16 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  }
  return %y : tensor<32x8192xf32>
}

//--- bytes.mlir
func.func @main(%x: tensor<1x4096xbf16>, %w: tensor<4096x4096xi8>) -> tensor<1x4096xf32> {
  %y = mg.reduce add [4096] -> tensor<1x4096xf32> {
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : tensor<1x4096xbf16>
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : tensor<4096x4096xi8>
    %wide_a = arith.extf %a : bf16 to f32
    %wide_b = arith.sitofp %b : i8 to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  }
  return %y : tensor<1x4096xf32>
}

//--- loop.mlir
!t = tensor<64xf32>
func.func @main(%x: !t, %limit: f32) -> !t {
  %c0 = arith.constant 0 : index
  %r = scf.while (%a = %x) : (!t) -> !t {
    %first = tensor.extract %a[%c0] : !t
    %more = arith.cmpf olt, %first, %limit : f32
    scf.condition(%more) %a : !t
  } do {
  ^bb0(%a: !t):
    %twice = arith.addf %a, %a : !t
    scf.yield %twice : !t
  }
  return %r : !t
}
