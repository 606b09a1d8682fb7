// RUN: not monograph-compile %s -o %t.mgx --target=sm_70 2>&1 | FileCheck %s --check-prefix=OLD
// OLD: unknown target 'sm_70'; expected cpu, x86-64, x86-64-v3 or one of sm_80,

// RUN: not monograph-compile %s -o %t.mgx --target=sm_90 --multiprocessors=-1 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FEW
// FEW: expected from 1 to {{[0-9]+}} multiprocessors, but got -1

// RUN: not monograph-compile %s -o %t.mgx --target=sm_90 --shared-bytes=100 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SMALL
// SMALL: expected at least {{[0-9]+}} bytes of shared memory, but got 100

// RUN: not monograph-compile %s -o %t.mgx --no-cudnn 2>&1 | FileCheck %s --check-prefix=ALONE
// ALONE: --multiprocessors, --shared-bytes and --no-cudnn go with --target

// RUN: not monograph-compile %s -o - --emit=ptx 2>&1 | FileCheck %s --check-prefix=PTX
// PTX: PTX needs a GPU target

// RUN: echo 'module {}' | not monograph-compile - -o %t.mgx 2>&1 | FileCheck %s --check-prefix=EMPTY
// EMPTY: expected a public function

func.func @main(%x: f32) -> f32 {
  return %x : f32
}
