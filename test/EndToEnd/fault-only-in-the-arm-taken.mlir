// RUN: %run-case %s

// Each arm can fault, even where its result is not used.
// INPUTS: i32=0 i64=2 4xi32=1,2,3,4
// RESULTS: 4xi32=1,1,1,1
// INPUTS: i32=0 i64=2 4xi32=1,2,0,4
// FAULT: \.mlir:25:.*integer division by zero
// INPUTS: i32=1 i64=2 4xi32=1,2,0,4
// RESULTS: 4xi32=1,2,1,2
// INPUTS: i32=1 i64=3 4xi32=1,2,0,4
// FAULT: \.mlir:29:.*offset 3 puts a slice of 2 out of range for dimension 0 of size 4
// INPUTS: i32=2 i64=-5000000000 4xi32=1,2,0,4
// FAULT: \.mlir:32:.*index -5000000000 is out of range
// INPUTS: i32=3 i64=1 4xi32=1,2,0,4
// FAULT: \.mlir:35:.*the position is not zero
// INPUTS: i32=4 i64=-1 4xi32=0,0,0,0
// RESULTS: 4xi32=0,0,0,0
!t = tensor<4xi32>
func.func @main(%arm: i32, %i: index, %x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %is_zero = arith.cmpi eq, %i, %c0 : index
  %head = tensor.extract_slice %x[0] [2] [1] : !t to tensor<2xi32>
  %unused = tensor.empty() : !t
  %r = mg.switch %arm : i32 -> !t {
    %y = linalg.div ins(%x, %x : !t, !t) outs(%unused : !t) -> !t
    mg.yield %y : !t
  }, {
    // The check covers the whole slice.
    %y = tensor.insert_slice %head into %x[%i] [2] [1] : tensor<2xi32> into !t
    mg.yield %y : !t
  }, {
    %y = tensor.insert %arm into %x[%i] : !t
    mg.yield %x : !t
  }, {
    cf.assert %is_zero, "the position is not zero"
    mg.yield %x : !t
  }, {
    mg.yield %x : !t
  }
  return %r : !t
}
