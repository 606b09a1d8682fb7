// RUN: monograph-opt %s --mg-inline-calls --split-input-file --verify-diagnostics

func.func private @even() {
  // expected-error @+2 {{is recursive; write it as a loop}}
  // expected-note @+1 {{@even calls @odd here}}
  call @odd() : () -> ()
  return
}
func.func private @odd() {
  // expected-note @+1 {{@odd calls @even here}}
  call @even() : () -> ()
  return
}
func.func @main() {
  call @even() : () -> ()
  return
}

// -----

func.func private @elsewhere()
func.func @main() {
  // expected-error @+1 {{expected @elsewhere to have a body of one block}}
  call @elsewhere() : () -> ()
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{is not supported; call functions by name}}
  %f = constant @main : () -> ()
  return
}
