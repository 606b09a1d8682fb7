// RUN: monograph-opt %s --mg-set-target=name=sm_90 --mg-fuse-attention | FileCheck %s --check-prefixes=CHECK,RAGGED
// RUN: monograph-opt %s --mg-set-target=name=sm_80 --mg-fuse-attention | FileCheck %s --check-prefixes=CHECK,PADDED

// CHECK-LABEL: func @large
// RAGGED:        mg.library_call #mg.fused_attention<sizes = [4, 8, 8, 128, 128, 64, 64]
// RAGGED-SAME:     ahead = 0, lengths = true, packed = 256>
// PADDED:        mg.library_call {{.*}} -> tensor<4x128x8x64xf16>
!large = tensor<1x8x256x64xf16>
func.func @large(%x: !large, %count: tensor<index>, %length: tensor<index>) -> !large {
  %r = mg.packed_attention causal %x, %x, %x count %count length %length bounds [4, 128] scale 0.125
      : !large, !large, !large -> !large
  return %r : !large
}

// CHECK-LABEL: func @small
// CHECK:         mg.attention {{.*}} -> tensor<16x8x1x64xf16>
!small = tensor<1x8x16x64xf16>
func.func @small(%x: !small, %count: tensor<index>, %length: tensor<index>) -> !small {
  %r = mg.packed_attention %x, %x, %x count %count length %length bounds [16, 16] scale 0.125
      : !small, !small, !small -> !small
  return %r : !small
}
