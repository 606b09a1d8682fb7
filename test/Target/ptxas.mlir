// Every GPU that we name takes the PTX, which uses libdevice and sets a handle.
// REQUIRES: cuda-toolkit
// RUN: echo sm_80 sm_86 sm_87 sm_88 sm_89 sm_90 sm_100 sm_103 sm_110 sm_120 sm_121 \
// RUN:   | xargs -n1 sh -c 'monograph-compile %s -o %t.mgx --cond=native --target=$0'

// The square root is the exact one.
// RUN: monograph-compile %s -o - --target=sm_90 --emit=ptx | FileCheck %s
// CHECK:     sqrt.rn.f32
// CHECK-NOT: sqrt.approx

!t = tensor<4096xf32>
func.func @main(%x: !t, %p: i1) -> !t {
  %r = mg.cond %p : i1 -> !t {
    %e = math.exp %x : !t
    %s = math.sqrt %e : !t
    mg.yield %s : !t
  } else {
    mg.yield %x : !t
  }
  return %r : !t
}
