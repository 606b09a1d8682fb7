// RUN: monograph-opt %s --mg-set-target=name=sm_86 | FileCheck %s
// CHECK: #mg.target<architecture = "sm_86", multiprocessors = 84, shared_bytes = 101376>

// The module's own sizes stay as long as its architecture does.
// RUN: monograph-opt %s --mg-set-target=name=sm_90 | FileCheck %s --check-prefix=KEPT
// KEPT: #mg.target<architecture = "sm_90", multiprocessors = 114, shared_bytes = 232448

// RUN: monograph-compile %s -o - --to=input --target=sm_90 --multiprocessors=16 --shared-bytes=65536 \
// RUN:   | FileCheck %s --check-prefix=GIVEN
// GIVEN: multiprocessors = 16, shared_bytes = 65536

// RUN: not monograph-opt %s --mg-set-target=name=sm_70 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: unknown target 'sm_70'; expected cpu

// RUN: monograph-compile %s -o - --to=scheduled \
// RUN:   | not monograph-compile - -o %t.mgx --from=scheduled --target=sm_80 2>&1 \
// RUN:   | FileCheck %s --check-prefix=LATE
// LATE: error: the module is scheduled for sm_90, so it cannot be compiled for sm_80

module attributes {mg.target = #mg.target<architecture = "sm_90", multiprocessors = 114, shared_bytes = 232448>} {
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %y = arith.negf %x : tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
