// RUN: monograph-opt %s --mg-bound-shapes --split-input-file --verify-diagnostics
// RUN: not monograph-opt %s --mg-form-kernels --split-input-file 2>&1 | FileCheck %s

// CHECK: error: 'mg-form-kernels' needs static shapes; first run 'mg-bound-shapes'

// expected-error @+1 {{dimension 1 of argument 0 has no bound; list the most}}
func.func @unbounded(%x: tensor<2x?xf32>) -> tensor<2x?xf32> {
  return %x : tensor<2x?xf32>
}

// -----

// expected-error @+1 {{expected 'mg.bounds' to list each extent of 'tensor<2x?xf32>'}}
func.func @too_few_bounds(%x: tensor<2x?xf32> {mg.bounds = [4]}) {
  return
}

// -----

// expected-error @+1 {{with a number from 0 to 1073741824 for a '?', but it is [-1]}}
func.func @negative_bound(%x: tensor<?xf32> {mg.bounds = [-1]}) {
  return
}

// -----

func.func @from_data(%size: index) -> tensor<?xf32> {
  // expected-error @+1 {{dimension 0 has no bound of at most 1073741824; check its size}}
  %r = tensor.empty(%size) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

// A check in one arm says nothing of the size outside it.
func.func @checked_in_an_arm(%size: index, %p: i1) -> tensor<?xf32> {
  scf.if %p {
    %most = arith.constant 4 : index
    %fits = arith.cmpi ule, %size, %most : index
    cf.assert %fits, "too long"
  }
  // expected-error @+1 {{has no bound}}
  %r = tensor.empty(%size) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @grows_forever(%x: tensor<?xf32> {mg.bounds = [4]}, %trips: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @+1 {{has no bound}}
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%list = %x) -> tensor<?xf32> {
    %next = tensor.concat dim(0) %list, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %r : tensor<?xf32>
}

// -----

// expected-error @+1 {{at its bounds this has more than 1099511627776 elements}}
func.func @too_large(%x: tensor<?x?xf32> {mg.bounds = [1000000000, 1000000000]}) {
  return
}

// -----

func.func @resource_of_any_size() -> tensor<?xi32> {
  // expected-error @+1 {{expected a resource of a static shape}}
  %c = arith.constant dense_resource<elided> : tensor<?xi32>
  return %c : tensor<?xi32>
}
