// RUN: %run-case %s

// Sparse cases. Any other index takes the default, negative ones and those beyond 32 bits too.
// MLIR 22's own scf-to-cf lowering truncates the index to 32 bits and gets the last run wrong.
// INPUTS: i64=0 4xi32=1,2,3,4
// RESULTS: 4xi32=2,4,6,8
// INPUTS: i64=5 4xi32=1,2,3,4
// RESULTS: 4xi32=1,4,9,16
// INPUTS: i64=1 4xi32=1,2,3,4
// RESULTS: 4xi32=1,2,3,4
// INPUTS: i64=-1 4xi32=1,2,3,4
// RESULTS: 4xi32=1,2,3,4
// INPUTS: i64=4294967296 4xi32=1,2,3,4
// RESULTS: 4xi32=1,2,3,4
!t = tensor<4xi32>
func.func @main(%which: i64, %x: !t) -> !t {
  %i = arith.index_cast %which : i64 to index
  %r = scf.index_switch %i -> !t
  case 0 {
    %y = arith.addi %x, %x : !t
    scf.yield %y : !t
  }
  case 5 {
    %y = arith.muli %x, %x : !t
    scf.yield %y : !t
  }
  default {
    scf.yield %x : !t
  }
  return %r : !t
}
