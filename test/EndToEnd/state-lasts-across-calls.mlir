// RUN: %run-case %s

// These are the results of the second call. The old state is read after the store.
// INPUTS: i1=1 4xi32=1,2,3,4
// RESULTS: 4xi32=11,22,33,44 4xi32=12,24,36,48
// INPUTS: i1=0 4xi32=1,2,3,4
// RESULTS: 4xi32=10,20,30,40 4xi32=10,20,30,40
!t = tensor<4xi32>
ml_program.global private mutable @total(dense<[10, 20, 30, 40]> : !t) : !t
func.func @main(%p: i1, %x: !t) -> (!t, !t) {
  %old = ml_program.global_load @total : !t
  scf.if %p {
    %sum = arith.addi %old, %x : !t
    ml_program.global_store @total = %sum : !t
  }
  %new = ml_program.global_load @total : !t
  return %old, %new : !t, !t
}
