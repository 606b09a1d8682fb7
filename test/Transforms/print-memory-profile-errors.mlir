// RUN: monograph-opt %s --split-input-file --mg-print-memory-profile --verify-diagnostics
// RUN: echo | not monograph-opt --mg-print-memory-profile=start=-1 2>&1 | FileCheck %s

// CHECK: expected a start from 0 to 2^61 bytes, but got -1

func.func @dynamic(%x: tensor<4xf32>) {
  %view = tensor.cast %x : tensor<4xf32> to tensor<?xf32>
  // expected-error @below {{cannot count the bytes of 'tensor<?xf32>'}}
  %y = math.exp %view : tensor<?xf32>
  return
}

// -----

// expected-error @below {{under 2^61 bytes in all}}
func.func @overflow(%x: tensor<4294967296x4294967296xf32>) {
  return
}

// -----

// expected-error @below {{calls itself, so its memory has no bound}}
func.func @recursive() {
  call @recursive() : () -> ()
  return
}

// -----

// expected-error @below {{has no body, so its memory is not known}}
func.func private @external()

func.func @calls_out() {
  call @external() : () -> ()
  return
}

// -----

// expected-error @below {{has unstructured control flow}}
func.func @blocks() {
  return
^unreachable:
  return
}
