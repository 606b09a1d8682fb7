// RUN: not monograph-compile %s -o %t.mgx --target=sm_70 2>&1 | FileCheck %s --check-prefix=OLD
// OLD: unknown target 'sm_70'; expected cpu, x86-64, x86-64-v3 or one of sm_80,

// RUN: not monograph-compile %s -o - --emit=ptx 2>&1 | FileCheck %s --check-prefix=PTX
// PTX: PTX needs a GPU target

// RUN: echo 'module {}' | not monograph-compile - -o %t.mgx 2>&1 | FileCheck %s --check-prefix=EMPTY
// EMPTY: expected a public function

func.func @main(%x: f32) -> f32 {
  return %x : f32
}
